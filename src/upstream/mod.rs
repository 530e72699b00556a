//! The servers behind each host, their health, and the choice among them.

mod balancer;
mod host;
mod hosts;
mod least_conn;
mod pace;
mod peer;
mod peers;
mod ring;
mod round_robin;
mod selection;
mod server;
mod state;
mod upstreams;
mod weights;

pub use balancer::Balancer;
pub use hosts::{Found, HostError, Hosts, Resolver, Search};
pub use pace::{Pace, SLOW};
pub use peer::{Breaker, Health, Peer, Scarce};
pub use peers::{Candidates, Peers};
pub use selection::{Choice, Selection};
pub use server::Server;
pub use state::{ServerState, ServerStatus};
pub use upstreams::Upstream;
