//! What the jobs of one worker process share.

use std::cell::Cell;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::engine::SharedRunners;
use crate::telemetry::Gauge;
use crate::upstream::{Client, Hosts, Network};

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// The event loop that jobs run on.
pub trait Runtime: Network {
    /// Every job is polled when this changes.
    fn shutdown(&self) -> Option<Shutdown>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    /// The worker exits once its work is done.
    Graceful,
    /// `worker_shutdown_timeout` has expired.
    Overdue,
}

pub struct Worker<'a, R: Runtime> {
    pub client: Client<R>,
    pub(super) hosts: &'a Hosts,
    pub(super) runners: SharedRunners,
    pub(super) gauge: Option<&'a Gauge>,
    /// The tasks of detached jobs that were dropped before their end.
    pub lost: Cell<usize>,
    detached: Semaphore,
    last_warning: Cell<Option<Instant>>,
}

impl<'a, R: Runtime> Worker<'a, R> {
    pub fn new(
        client: Client<R>,
        hosts: &'a Hosts,
        gauge: Option<&'a Gauge>,
        max_runners: usize,
        max_detached: usize,
    ) -> Self {
        let runners = SharedRunners::new(max_runners);
        let detached = Semaphore::new(max_detached.min(Semaphore::MAX_PERMITS));
        let (lost, last_warning) = Default::default();
        Self { client, hosts, runners, gauge, lost, detached, last_warning }
    }

    /// The right of one job to outlive its sink.
    pub(super) fn detach(&self) -> Option<SemaphorePermit<'_>> {
        self.detached.try_acquire().ok()
    }

    /// Keeps a warning that every request would repeat from flooding the log.
    pub(super) fn may_warn(&self) -> bool {
        let due = self.last_warning.get().is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        if due {
            self.last_warning.set(Some(Instant::now()));
        }
        due
    }
}
