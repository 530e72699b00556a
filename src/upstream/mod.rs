//! Servers: which one a task goes to, over which connection, and what comes back.

mod client;
mod collector;
mod connections;
mod content;
mod error;
mod exchange;
mod group;
mod h2;
mod hosts;
mod limit;
mod line;
mod multiplexer;
mod network;
mod options;
mod peer;
mod peers;
mod pool;
mod reader;
mod ring;
mod round_robin;
mod server;
mod stopwatch;
mod tap;
#[cfg(test)]
pub mod tests;
mod tries;

pub use client::Client;
pub use collector::Collector;
pub use content::Coding;
pub use error::HostError;
pub use hosts::{Found, Hosts, Resolver, Search, Upstream};
pub use network::{Capacity, Idle, Network, Socket};
pub use options::{KeepBody, KeepHead, NeededBodies, Options, SharedOptions};
pub use peer::{Breaker, Peer, PeerConfig, PeerState};
pub use peers::Candidates;
pub use pool::Keepalive;
pub use stopwatch::{Attempt, Stopwatch};
pub use tap::Tap;
pub use tries::Tries;
