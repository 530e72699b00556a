//! Safe wrappers around nginx. They know nothing of fan-out.
//!
//! All of it runs on the worker's one thread, and none of it is `Send`.

pub mod body;
pub mod capacity;
pub mod commands;
pub mod conf;
pub mod driver;
pub mod log;
pub mod log_file;
pub mod notifier;
pub mod process;
pub mod request;
pub mod resolver;
pub mod response;
pub mod shm;
pub mod sockaddr;
pub mod socket;
#[cfg_attr(not(ngx_feature = "threads"), path = "absent/thread.rs")]
pub mod thread;
pub mod timer;
pub mod tls;
pub mod upstream;

mod error;
mod event;
mod ffi;
mod headers;
mod memory;

pub use error::{Error, NoMemory};
pub use ffi::{guard, status};
