//! Helpers for calls between Rust and C.

use std::panic::{AssertUnwindSafe, catch_unwind};

use nginx_sys::ngx_int_t;

pub mod shim {
    use nginx_sys::*;
    include!(concat!(env!("OUT_DIR"), "/shim.rs"));
}

pub const OK: ngx_int_t = nginx_sys::NGX_OK as ngx_int_t;
pub const ERROR: ngx_int_t = nginx_sys::NGX_ERROR as ngx_int_t;
pub const AGAIN: ngx_int_t = nginx_sys::NGX_AGAIN as ngx_int_t;

/// Runs code that nginx called. A panic, which the hook has logged by then, comes back as `None`:
/// unwinding into C would abort the worker.
pub fn guard<T>(code: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(code)).ok()
}

/// Turns the result of `guard` into the status that a callback returns to nginx.
pub fn status(ok: Option<bool>) -> ngx_int_t {
    if ok == Some(true) { OK } else { ERROR }
}

/// Turns the status of a call into nginx into a `Result`.
pub fn check<E>(status: ngx_int_t, error: impl FnOnce() -> E) -> Result<(), E> {
    if status == OK { Ok(()) } else { Err(error()) }
}
