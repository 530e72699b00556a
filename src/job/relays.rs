//! The streamed responses of one job: those that may yet be its answer, and those that are dropped.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Instant;

use foldhash::HashMap;
use futures_util::future::{LocalBoxFuture, select};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::relay::Relay;
use super::settings::Settings;
use crate::engine::{Arrival, Clock, Stragglers, TaskId, Vote};

/// Whether a task is optional, and its vote. Of those that are alike in both, only the first can win.
pub type Rank = (bool, Option<Vote>);

pub struct Relays<'a, C> {
    settings: &'a Settings,
    /// Of `fanout_timeout`, which still holds for the bodies that are dropped.
    deadline: Instant,
    held: RefCell<HashMap<Rank, (TaskId, Relay<'a>)>>,
    dropped: RefCell<FuturesUnordered<LocalBoxFuture<'a, ()>>>,
    is_answered: Cell<bool>,
    clock: PhantomData<C>,
}

impl<'a, C: Clock + 'a> Relays<'a, C> {
    pub fn new(settings: &'a Settings) -> Self {
        let (held, dropped, is_answered, clock) = Default::default();
        Self { settings, deadline: C::now() + settings.timeout, held, dropped, is_answered, clock }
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
        while std::task::ready!(dropped.poll_next_unpin(cx)).is_some() {}
        Poll::Ready(())
    }

    fn drain(&self, relay: Relay<'a>) {
        let (limit, deadline) = (self.settings.max_body, self.deadline);
        let drain = async move {
            select(pin!(relay.drain(limit)), C::sleep_until(deadline)).await;
        };
        self.dropped.borrow().push(drain.boxed_local());
    }
}
