//! What the jobs of one worker process share.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use crate::attempt::Client;
use crate::engine::SharedRunners;
use crate::limit::{Limit, Permit};
use crate::location::Location;
use crate::runtime;
use crate::spool::Spool;
use crate::telemetry::Entered;
use crate::throttle::RateLimited;
use crate::weak_map::WeakMap;

pub struct Worker {
    pub client: Client,
    pub spool: Option<Spool>,
    /// The tasks of detached jobs that were dropped before their end.
    pub lost: Cell<usize>,
    pub(super) runners: SharedRunners,
    pub(super) runner_warning: RateLimited,
    /// Counts the detached jobs against `fanout_max_detached`.
    detached: Rc<Limit>,
    /// For each lane, the stored jobs that go on in memory after their answers.
    lanes: WeakMap<i64, Limit>,
}

/// The right of one job to outlive its client. It counts for the worker and for the location.
pub(super) struct DetachPermit {
    _permits: [Permit; 2],
    _gauge: Option<Entered<'static>>,
}

impl Worker {
    pub fn new(
        client: Client,
        max_runners: usize,
        max_detached: usize,
        spool: Option<Spool>,
    ) -> Self {
        let (runners, detached) = (SharedRunners::new(max_runners), Limit::new(max_detached));
        let (lost, runner_warning, lanes) = Default::default();
        Self { client, spool, lost, runners, runner_warning, detached, lanes }
    }

    pub fn spool(&self) -> &Spool {
        self.spool.as_ref().expect("a configuration that needs a spool has one")
    }

    /// Returns a permit to detach. A location with few detached jobs gets one even past the limit.
    pub(super) fn detach(&self, location: &Location) -> Option<DetachPermit> {
        let (all, own) = (&self.detached, &location.detached);
        (all.used() < all.max || own.used() * 16 < all.max).then(|| DetachPermit {
            _permits: [all.force(1), own.force(1)],
            _gauge: self.client.gauges.map(|gauges| gauges.detached.enter()),
        })
    }

    /// One lane may keep a quarter of `fanout_max_detached` in memory.
    pub(super) fn enter_lane(&self, lane: i64) -> Option<Permit> {
        self.lanes.get(lane, || Limit::new(self.detached.max.div_ceil(4))).try_acquire(1)
    }
}

/// Returns the output of `work`, or `None` if the worker begins to exit first.
pub async fn while_serving<T>(work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    poll_fn(|cx| match runtime::shutdown() {
        Some(_) => Poll::Ready(None),
        None => work.as_mut().poll(cx).map(Some),
    })
    .await
}
