//! Idle connections, kept for the next request to the same endpoint.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::marker::PhantomData;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::FutureExt;

use super::Endpoint;
use crate::engine::Clock;

#[derive(Clone, Copy, Debug)]
pub struct Keepalive {
    pub connections: usize,
    pub timeout: Duration,
}

pub(super) trait Reusable {
    /// Whether it can carry another request. If so, `waker` hears when that may have changed.
    fn is_reusable(&mut self, waker: &Waker) -> bool;
}

pub(super) struct Pool<T, C> {
    state: RefCell<State<T>>,
    clock: PhantomData<C>,
}

struct State<T> {
    keepalive: Keepalive,
    /// By ticket, so the oldest is first.
    idle: BTreeMap<u64, Idle<T>>,
    /// Each endpoint's tickets, oldest first.
    tickets: HashMap<Endpoint, VecDeque<u64>>,
    next_ticket: u64,
    tender: Waker,
    /// Whether the tender has a timer running.
    timed: bool,
}

struct Idle<T> {
    connection: T,
    endpoint: Endpoint,
    expires: Instant,
}

impl<T: Reusable, C: Clock> Pool<T, C> {
    pub fn new(keepalive: Keepalive) -> Self {
        let state = State {
            keepalive,
            idle: BTreeMap::new(),
            tickets: HashMap::default(),
            next_ticket: 0,
            tender: Waker::noop().clone(),
            timed: false,
        };
        Self { state: RefCell::new(state), clock: PhantomData }
    }

    /// The connection that was used last, which is the least likely to be stale.
    pub fn take(&self, endpoint: &Endpoint) -> Option<T> {
        let state = &mut *self.state.borrow_mut();
        let tickets = state.tickets.get_mut(endpoint)?;
        loop {
            let mut connection = state.idle.remove(&tickets.pop_back()?)?.connection;
            // The tender may not have had its turn since the server left.
            if connection.is_reusable(&state.tender) {
                return Some(connection);
            }
        }
    }

    pub fn take_oldest(&self) -> Option<T> {
        self.state.borrow_mut().take_oldest()
    }

    /// Keeps `connection` if it is fit for another request, and closes it otherwise.
    pub fn park(&self, endpoint: Endpoint, mut connection: T) {
        let state = &mut *self.state.borrow_mut();
        if state.keepalive.connections == 0 || !connection.is_reusable(&state.tender) {
            return;
        }
        if state.idle.len() == state.keepalive.connections {
            state.take_oldest();
        }

        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.tickets.entry(endpoint.clone()).or_default().push_back(ticket);
        let expires = C::now() + state.keepalive.timeout;
        state.idle.insert(ticket, Idle { connection, endpoint, expires });

        if !std::mem::replace(&mut state.timed, true) {
            state.tender.wake_by_ref();
        }
    }

    pub fn close(&self) {
        let state = &mut *self.state.borrow_mut();
        state.keepalive.connections = 0;
        state.idle.clear();
        state.tickets.clear();
    }

    pub async fn tend(&self) {
        let mut sleep = None;

        poll_fn(|cx| {
            let state = &mut *self.state.borrow_mut();
            state.tender.clone_from(cx.waker());
            loop {
                state.sweep(C::now());
                sleep = state.idle.values().next().map(|oldest| C::sleep_until(oldest.expires));
                state.timed = sleep.is_some();
                if sleep.as_mut().is_none_or(|sleep| sleep.poll_unpin(cx).is_pending()) {
                    return Poll::Pending;
                }
            }
        })
        .await
    }
}

impl<T: Reusable> State<T> {
    fn take_oldest(&mut self) -> Option<T> {
        let (_, idle) = self.idle.pop_first()?;
        let tickets = self.tickets.get_mut(&idle.endpoint)?;
        tickets.pop_front();
        if tickets.is_empty() {
            self.tickets.remove(&idle.endpoint);
        }
        Some(idle.connection)
    }

    fn sweep(&mut self, now: Instant) {
        self.idle.retain(|ticket, idle| {
            let keep = idle.expires > now && idle.connection.is_reusable(&self.tender);
            if let Some(tickets) = (!keep).then(|| self.tickets.get_mut(&idle.endpoint)).flatten() {
                tickets.binary_search(ticket).map(|at| tickets.remove(at)).ok();
            }
            keep
        });
        // `take` leaves empty lists behind, since most are about to be filled again.
        self.tickets.retain(|_, tickets| !tickets.is_empty());
    }
}
