//! Safe wrappers around nginx. They know nothing of fan-out.
//!
//! All of it runs on the worker's one thread, and none of it is `Send`.

pub mod conf;
pub mod driver;
pub mod log;
pub mod peer;
pub mod process;
pub mod request;
pub mod resolver;
pub mod response;
pub mod shm;
pub mod stream;
#[cfg_attr(not(ngx_feature = "threads"), path = "absent/thread.rs")]
pub mod thread;
pub mod timer;
#[cfg_attr(not(ngx_feature = "http_ssl"), path = "absent/tls.rs")]
pub mod tls;
pub mod upstream;

mod pool;
mod sockaddr;

mod shim {
    use nginx_sys::*;
    include!(concat!(env!("OUT_DIR"), "/shim.rs"));
}

use std::panic::{AssertUnwindSafe, catch_unwind};

use nginx_sys::ngx_int_t;

pub const OK: ngx_int_t = nginx_sys::NGX_OK as ngx_int_t;
pub const ERROR: ngx_int_t = nginx_sys::NGX_ERROR as ngx_int_t;
const AGAIN: ngx_int_t = nginx_sys::NGX_AGAIN as ngx_int_t;

/// nginx could not allocate, and has logged as much.
#[derive(Debug, thiserror::Error)]
#[error("out of memory")]
pub struct NoMemory;

impl From<NoMemory> for String {
    fn from(error: NoMemory) -> Self {
        error.to_string()
    }
}

/// Runs code that nginx called. A panic, which the hook has logged by then, comes back as `None`:
/// unwinding into C would abort the worker.
pub fn guard<T>(code: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(code)).ok()
}
