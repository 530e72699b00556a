//! Sends requests over HTTP/2, as streams on connections that the tasks of all jobs share.

mod exchange;
mod group;
mod multiplexer;

pub use multiplexer::Multiplexer;
