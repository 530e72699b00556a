//! An nginx module that turns one request into many, run side by side on the worker's event loop.

#[forbid(unsafe_code)]
mod client;
#[forbid(unsafe_code)]
mod engine;
#[forbid(unsafe_code)]
mod wire;

#[cfg(not(test))]
mod module;
#[cfg(not(test))]
mod nginx;
