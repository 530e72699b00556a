//! A server as an `upstream` block lists it.

use std::time::Duration;

use super::address::Address;

/// One address of a `server` line.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PeerConfig {
    pub address: Address,
    /// The name in the `server` line, if there is such a line.
    pub name: Option<Box<[u8]>>,
    pub weight: usize,
    /// For this and `max_fails`, 0 means no limit.
    pub max_conns: usize,
    pub max_fails: usize,
    pub fail_timeout: Duration,
    pub backup: bool,
    pub state: PeerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PeerState {
    Up,
    /// It still serves, but takes no new clients.
    Draining,
    Down,
}

impl PeerConfig {
    /// Has the defaults of nginx.
    pub fn new(address: Address, backup: bool) -> Self {
        let (weight, max_fails, fail_timeout) = (1, 1, Duration::from_secs(10));
        Self {
            address,
            name: None,
            weight,
            max_conns: 0,
            max_fails,
            fail_timeout,
            backup,
            state: PeerState::Up,
        }
    }
}
