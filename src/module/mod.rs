//! The module as nginx sees it: directives, handlers and the worker's lifecycle.

mod caller;
mod compute;
mod config;
mod definition;
mod directives;
mod handle;
mod handler;
mod hosts;
mod log_file;
mod lookup;
mod sink;
mod snapshot;
mod spans;
mod spool;
mod variables;
mod worker;
