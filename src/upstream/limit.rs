//! Keeps connections to servers from using up the ones that nginx needs for its clients.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};

use super::network::Capacity;
use crate::engine::Clock;

/// Nothing tells a module that a client's connection has closed, so the first in line looks again
/// this often.
const RECHECK: Duration = Duration::from_millis(50);

/// A task is `nested` if its request is itself a task of a fan-out. The outer tasks may be this
/// worker's own and hold every permit while they wait for it, so it has a wait list and a reserve of its own.
#[derive(Debug, Default)]
pub struct Limit {
    /// Connections to servers, idle or not.
    open: Cell<usize>,
    /// Those of them that were opened from the reserve.
    reserved: Cell<usize>,
    lists: [WaitList; 2],
    changed: Notify,
}

#[derive(Debug, Default)]
struct WaitList {
    waiting: Cell<usize>,
    /// Held by the first in line; the others wait for it in the order they came.
    first: Mutex<()>,
}

/// The right to hold one connection open.
#[derive(Debug)]
pub struct Permit {
    limit: Rc<Limit>,
    reserved: bool,
}

struct Waiter<'a>(&'a WaitList);

impl Limit {
    /// Leaves a free slot for each open connection, which is what its other end takes if the server
    /// is this nginx. On top of that come the reserve and the sixteenth below which nginx evicts idle
    /// clients, except that a worker full of waiting clients must still get a few permits to serve them.
    pub fn try_acquire(self: &Rc<Self>, capacity: Capacity, nested: bool) -> Option<Permit> {
        let (open, reserved) = (self.open.get(), self.reserved.get());
        let reserve = capacity.total / 64 + 1;
        let full = capacity.free <= open + open.min(capacity.total / 16 + 2 * reserve);
        let in_reserve = nested && reserved < reserve && capacity.free > 2 * reserved + 1;

        (!full || in_reserve).then(|| {
            self.open.set(open + 1);
            self.reserved.set(reserved + usize::from(full));
            Permit { limit: self.clone(), reserved: full }
        })
    }

    /// Whether a task may claim a connection without passing anyone.
    pub fn is_clear(&self, nested: bool) -> bool {
        self.lists[usize::from(nested)].waiting.get() == 0
    }

    /// Calls `claim` until it yields, after all who came earlier.
    pub async fn wait<C: Clock, T>(&self, nested: bool, claim: impl Fn() -> Option<T>) -> T {
        let list = &self.lists[usize::from(nested)];
        list.waiting.set(list.waiting.get() + 1);
        let _waiter = Waiter(list);
        let _first = list.first.lock().await;

        loop {
            if let Some(claimed) = claim() {
                return claimed;
            }
            C::within(RECHECK, pin!(self.changed.notified())).await;
        }
    }

    /// Tells the first in each list that a connection has become idle or has closed.
    pub fn notify(&self) {
        if !(self.is_clear(false) && self.is_clear(true)) {
            self.changed.notify_waiters();
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Limit { open, reserved, .. } = &*self.limit;
        open.set(open.get() - 1);
        reserved.set(reserved.get() - usize::from(self.reserved));
        self.limit.notify();
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.waiting.set(self.0.waiting.get() - 1);
    }
}
