//! The states of a server that operators see.

use serde::Serialize;

/// A later state counts as worse than an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ServerState {
    Up,
    /// It has reached `max_fails`.
    Failed,
    /// It has attempts in flight, and has stopped answering.
    Stalled,
    /// It has sent a `Retry-After`.
    Cooling,
    /// `fanout_breaker` lets nothing through to it.
    Open,
}

impl ServerState {
    pub const ALL: [Self; 5] = [Self::Up, Self::Failed, Self::Stalled, Self::Cooling, Self::Open];

    pub fn name(self) -> &'static str {
        ["up", "failed", "stalled", "cooling", "open"][self as usize]
    }
}

/// What all workers together know of one server of an upstream.
#[derive(Serialize)]
pub struct ServerStatus {
    pub host: String,
    pub server: String,
    pub state: ServerState,
    pub in_flight: usize,
    pub waiting: usize,
    pub failures: u64,
}

impl Serialize for ServerState {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
