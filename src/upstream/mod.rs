//! Servers: which one a task goes to, over which connection, and what comes back.

mod client;
mod error;
mod exchange;
mod hosts;
mod limit;
mod list;
mod network;
mod pool;
mod reader;
mod server;
#[cfg(test)]
pub mod tests;

pub use client::{Client, Options};
pub use error::HostError;
pub use hosts::{Found, Hosts, Resolver, Search, Upstream};
pub use list::Candidates;
pub use network::{Capacity, Network, Socket};
pub use pool::Keepalive;
pub use reader::{Keep, Reading};
pub use server::Server;
