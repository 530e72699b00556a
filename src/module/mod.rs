//! The module as nginx sees it: directives, handlers and the worker's lifecycle.

mod adapters;
mod compute;
mod config;
mod definition;
mod directives;
mod handle;
mod handler;
mod log_file;
mod lookup;
mod snapshot;
mod spans;
mod variables;
mod worker;
