//! What the jobs of one worker process share.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use super::location::Location;
use super::seats::Seats;
use crate::engine::SharedRunners;
use crate::program::Threads;
use crate::spool::Spool;
use crate::telemetry::{Entered, Gauges};
use crate::throttle::RateLimited;
use crate::upstream::{Client, Hosts, Network};

/// The event loop that jobs run on.
pub trait Runtime: Network + Threads {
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
    pub hosts: &'a Hosts,
    pub(super) runners: SharedRunners,
    pub(super) gauges: Option<&'a Gauges>,
    /// The tasks of detached jobs that were dropped before their end.
    pub lost: Cell<usize>,
    detached: Cell<usize>,
    max_detached: usize,
    pub(super) runner_warning: RateLimited,
    pub spool: Option<Spool>,
    pub(super) seats: Seats,
}

/// The right of one job to outlive its sink. It counts for the worker and for the location.
pub(super) struct Detached<'a> {
    counts: [&'a Cell<usize>; 2],
    _gauge: Option<Entered<'a>>,
}

impl<'a, R: Runtime> Worker<'a, R> {
    pub fn new(
        client: Client<R>,
        hosts: &'a Hosts,
        gauges: Option<&'a Gauges>,
        max_runners: usize,
        max_detached: usize,
        spool: Option<Spool>,
    ) -> Self {
        let runners = SharedRunners::new(max_runners);
        let (lost, detached, runner_warning) = Default::default();
        let seats = Seats::new(max_detached.div_ceil(4));
        Self {
            client,
            hosts,
            runners,
            gauges,
            lost,
            detached,
            max_detached,
            runner_warning,
            spool,
            seats,
        }
    }

    pub(super) fn spool(&self) -> &Spool {
        self.spool.as_ref().expect("a configuration that needs a spool has one")
    }

    pub fn is_exiting(&self) -> bool {
        self.client.network().shutdown().is_some()
    }

    /// The output of `work`, unless the worker begins to exit first.
    pub(super) async fn while_serving<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        poll_fn(|cx| {
            if self.is_exiting() { Poll::Ready(None) } else { work.as_mut().poll(cx).map(Some) }
        })
        .await
    }

    /// A location that holds little may pass the limit, which another has used up.
    pub(super) fn detach<'b>(&'b self, location: &'b Location) -> Option<Detached<'b>> {
        let counts = [&self.detached, &location.detached];
        let fits = self.detached.get() < self.max_detached
            || location.detached.get() * 16 < self.max_detached;
        fits.then(|| {
            counts.iter().for_each(|count| count.set(count.get() + 1));
            Detached { counts, _gauge: self.gauges.map(|gauges| gauges.detached.enter()) }
        })
    }
}

impl Drop for Detached<'_> {
    fn drop(&mut self) {
        self.counts.iter().for_each(|count| count.set(count.get() - 1));
    }
}
