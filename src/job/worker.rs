//! What the jobs of one worker process share.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use crate::attempt::{Client, Fetcher, SharedState};
use crate::cache::Cache;
use crate::limit::{Limit, Permit, Pressure};
use crate::location::Location;
use crate::runtime;
use crate::spool::Spool;
use crate::telemetry::Entered;
use crate::throttle::RateLimited;
use crate::weak_map::WeakMap;

pub struct Worker {
    pub client: Client,
    pub(super) shared: SharedState,
    pub spool: Option<Spool>,
    /// The tasks of detached jobs that were dropped before their end.
    pub lost: Cell<usize>,
    pub(super) runner_warning: RateLimited,
    /// Counts the detached jobs against `fanout_max_detached`.
    pub(super) detached: Pressure,
    /// Counts the other jobs whose clients have left. There may be as many as there could be clients.
    abandoned: Pressure,
    /// For each lane, the stored jobs that go on in memory after their answers.
    lanes: WeakMap<i64, Limit>,
}

/// The right of one job to outlive its client.
pub(super) struct DetachPermit {
    pub pressure: &'static Pressure,
    /// It counts for the worker, and may count for its location.
    _permits: (Permit, Option<Permit>),
    _gauge: Option<Entered<'static>>,
}

impl Worker {
    pub fn new(
        client: Client,
        max_detached: usize,
        spool: Option<Spool>,
        cache: Option<Cache>,
    ) -> Self {
        let [detached, abandoned] =
            [max_detached, runtime::capacity().total].map(|max| Pressure::new(Limit::new(max)));
        let (lost, runner_warning, lanes) = Default::default();
        let shared = SharedState::new(cache);
        Self { client, shared, spool, lost, runner_warning, detached, abandoned, lanes }
    }

    pub(super) fn fetcher(&'static self) -> Fetcher {
        Fetcher { client: &self.client, state: &self.shared }
    }

    pub fn spool(&self) -> &Spool {
        self.spool.as_ref().expect("a configuration that needs a spool has one")
    }

    /// Returns a permit to detach. A location with few detached jobs gets one even past the limit.
    pub(super) fn detach(&'static self, location: &Location) -> Option<DetachPermit> {
        let has_room = self.detached.room().free > 0 || self.has_few_detached(location);
        has_room.then(|| self.permit(&self.detached, Some(location.detached.force(1))))
    }

    /// Returns a permit for a job that was not to detach, but whose client has left.
    pub(super) fn abandon(&'static self) -> Option<DetachPermit> {
        (self.abandoned.room().free > 0).then(|| self.permit(&self.abandoned, None))
    }

    pub(super) fn has_few_detached(&self, location: &Location) -> bool {
        location.detached.used() * 16 < self.detached.room().total
    }

    fn permit(&self, pressure: &'static Pressure, of_location: Option<Permit>) -> DetachPermit {
        let permit = pressure.limit.as_ref().expect("it counts jobs").force(1);
        pressure.check();
        let _gauge = self.client.gauges.map(|gauges| gauges.detached.enter());
        DetachPermit { pressure, _permits: (permit, of_location), _gauge }
    }

    /// One lane may keep a quarter of `fanout_max_detached` in memory.
    pub(super) fn enter_lane(&self, lane: i64) -> Option<Permit> {
        self.lanes.get(lane, || Limit::new(self.detached.room().total.div_ceil(4))).try_acquire(1)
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
