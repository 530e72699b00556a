//! An nginx module that turns one request into many, run side by side on the worker's event loop.

// A test binary has no nginx to link with, so it leaves out the two modules that use the rest.
#![cfg_attr(test, allow(dead_code, unused_imports))]
#![deny(unsafe_code)]

mod engine;
#[cfg(test)]
mod fixtures;
mod format;
mod job;
mod json;
mod log;
mod proto;
mod request;
mod telemetry;
mod upstream;

#[cfg(not(test))]
#[allow(unsafe_code)]
mod module;
#[cfg(not(test))]
#[allow(unsafe_code)]
mod nginx;
