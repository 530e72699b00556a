//! The servers behind each host, their health, and the choice among them.

mod hosts;
mod peer;
mod peers;
mod ring;
mod round_robin;
mod selection;
mod server;

pub use hosts::{Found, HostError, Hosts, Resolver, Search, Upstream};
pub use peer::{Breaker, Health, Peer};
pub use peers::{Candidates, Peers};
pub use selection::{Choice, Selection};
pub use server::Server;
