//! Takes a request to a server and brings its response back, over HTTP/1 or HTTP/2.

mod client;
mod connections;
mod error;
mod exchange;
mod h1;
mod h2;
mod head;
mod multiplex;
mod pool;
mod reader;
mod selection;
mod stalled;

pub use client::{Client, ClientLimits};
pub use pool::Keepalive;
pub use selection::Outgoing;
