//! What a job runs in, apart from its tasks.

use std::time::Instant;

use super::location::Location;
use super::worker::{Runtime, Worker};
use crate::engine::Clock;
use crate::telemetry::Recorder;

pub struct Surroundings<'a, R: Runtime, S> {
    pub worker: &'a Worker<'a, R>,
    pub location: &'a Location,
    pub sink: &'a S,
    pub recorder: &'a Recorder<'a>,
    /// Whether the client has made a gRPC call, and when it will stop waiting, if it has said.
    pub is_grpc: bool,
    pub client_deadline: Option<Instant>,
}

impl<R: Runtime, S> Surroundings<'_, R, S> {
    pub fn is_overdue(&self) -> bool {
        self.client_deadline.is_some_and(|end| end <= R::Clock::now())
    }
}
