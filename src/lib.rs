//! An nginx module that turns one request into many, run side by side on the worker's event loop.

// Tests and the fuzzer have no nginx to link with, so they leave out the two modules that use the rest.
#![cfg_attr(any(test, fuzzing), allow(dead_code, unused_imports))]
#![deny(unsafe_code)]

mod ascii;
mod attempt;
mod cache;
mod delivery;
mod engine;
#[cfg(any(test, fuzzing))]
mod fixtures;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod job;
mod json;
mod limit;
mod location;
mod log;
mod memory;
mod program;
mod proto;
mod request;
mod response;
mod runtime;
mod slices;
mod source;
mod spool;
mod telemetry;
mod throttle;
mod upstream;
mod weak_map;
mod zone;

#[cfg(not(any(test, fuzzing)))]
#[allow(unsafe_code)]
mod module;
#[cfg(not(any(test, fuzzing)))]
#[allow(unsafe_code)]
mod nginx;
