//! The streamed responses of one job: those that may yet be its answer, and those that are dropped.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use foldhash::HashMap;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::relay::Relay;
use super::settings::Settings;
use crate::engine::{Arrival, Clock, Outcome, Stragglers, TaskId, Vote};
use crate::log::{Level, Log};
use crate::throttle;

/// Whether a task is optional, and its vote. Of those that are alike in both, only the first can win.
pub type Rank = (bool, Option<Vote>);

pub struct Relays<'a, C> {
    settings: &'a Settings,
    log: &'a Log,
    /// Of `fanout_timeout`, which still holds for the bodies that are dropped.
    deadline: Instant,
    held: RefCell<HashMap<Rank, (TaskId, Relay<'a>)>>,
    dropped: RefCell<FuturesUnordered<LocalBoxFuture<'a, ()>>>,
    is_answered: Cell<bool>,
    clock: PhantomData<C>,
}

impl<'a, C: Clock + 'a> Relays<'a, C> {
    pub fn new(settings: &'a Settings, log: &'a Log) -> Self {
        let (held, dropped, is_answered, clock) = Default::default();
        Self {
            settings,
            log,
            deadline: C::now() + settings.timeout,
            held,
            dropped,
            is_answered,
            clock,
        }
    }

    /// Takes over the relay of a success, and says what becomes of its body.
    pub fn add(&self, task: TaskId, rank: Rank, relay: Relay<'a>) -> Arrival {
        if self.is_answered.get() || self.held.borrow().contains_key(&rank) {
            self.drain(relay);
            return Arrival::Dropped;
        }
        self.held.borrow_mut().insert(rank, (task, relay));
        Arrival::Held
    }

    pub fn take(&self, task: TaskId) -> Option<Relay<'a>> {
        let mut held = self.held.borrow_mut();
        let rank = *held.iter().find(|(_, (own, _))| *own == task)?.0;
        held.remove(&rank).map(|(_, relay)| relay)
    }

    /// Hears that none of those that are left will be the answer.
    pub fn answered(&self) {
        self.is_answered.set(true);
        self.held.take().into_values().for_each(|(_, relay)| self.drain(relay));
        if self.settings.stragglers == Stragglers::Cancel {
            self.dropped.borrow_mut().clear();
        }
    }

    /// Reads them all. Ready if no body is being dropped.
    pub fn poll(&self, cx: &mut Context) -> Poll<()> {
        self.held.borrow_mut().values_mut().for_each(|(_, relay)| relay.read(cx));

        let mut dropped = self.dropped.borrow_mut();
        while ready!(dropped.poll_next_unpin(cx)).is_some() {}
        Poll::Ready(())
    }

    fn drain(&self, relay: Relay<'a>) {
        let Self { settings, deadline, log, .. } = *self;
        let drain = async move {
            let request = relay.request.clone();
            let drain = pin!(relay.drain::<C>(settings.max_body, settings.read_timeout));
            let left = deadline.saturating_duration_since(C::now());
            let Some(end) = C::within(left, drain).await.flatten() else { return };

            // It has counted as a success, so this is all that anybody hears of it.
            let outcome = end.map_or_else(Outcome::Failed, Outcome::Responded);
            if outcome.failed() && throttle::admits(log, Level::Warn) {
                let what = "fanout task failed after its head";
                log.write(Level::Warn, format_args!("{what}: {outcome}, target: {request}"));
            }
        };
        self.dropped.borrow().push(drain.boxed_local());
    }
}
