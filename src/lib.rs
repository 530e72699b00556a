//! An nginx module that turns one request into many, run side by side on the worker's event loop.

// A test binary has no nginx to link with, so it leaves out the two modules that use the rest.
#![cfg_attr(test, allow(dead_code, unused_imports))]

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
