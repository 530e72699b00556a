//! Keeps connections to servers from using up the ones that nginx needs for its clients.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};

use crate::engine::Clock;

/// Nothing tells a module that a client's connection has closed, so the first in line looks again
/// this often.
const RECHECK: Duration = Duration::from_millis(50);

/// The worker's connection slots.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub free: usize,
    pub total: usize,
}

#[derive(Debug, Default)]
pub(super) struct Room {
    /// Connections to servers, idle or not.
    open: Cell<usize>,
    waiting: Cell<usize>,
    /// Held by the first in line; the others wait for it in the order they came.
    line: Mutex<()>,
    changed: Notify,
}

/// The place of one open connection.
#[derive(Debug)]
pub(super) struct Seat(Rc<Room>);

struct Waiter<'a>(&'a Room);

impl Room {
    /// Leaves a free slot for each open connection, which is what its other end takes if the server
    /// is this nginx. On top of that comes the sixteenth below which nginx evicts idle clients,
    /// except that a worker full of waiting clients must still get a few connections to serve them.
    pub fn seat(self: &Rc<Self>, capacity: Capacity) -> Option<Seat> {
        let open = self.open.get();
        (capacity.free > open + open.min(capacity.total / 16)).then(|| {
            self.open.set(open + 1);
            Seat(self.clone())
        })
    }

    /// Calls `claim` until it yields, after all who came earlier.
    pub async fn enter<C: Clock, T>(&self, mut claim: impl FnMut() -> Option<T>) -> T {
        match (self.waiting.get() == 0).then(&mut claim).flatten() {
            Some(claimed) => claimed,
            None => Box::pin(self.wait::<C, T>(claim)).await,
        }
    }

    /// Tells the first in line that a connection has become idle or has closed.
    pub fn announce(&self) {
        if self.waiting.get() > 0 {
            self.changed.notify_one();
        }
    }

    async fn wait<C: Clock, T>(&self, mut claim: impl FnMut() -> Option<T>) -> T {
        self.waiting.set(self.waiting.get() + 1);
        let _waiter = Waiter(self);
        let _first = self.line.lock().await;

        loop {
            if let Some(claimed) = claim() {
                return claimed;
            }
            C::within(RECHECK, self.changed.notified()).await;
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.open.set(self.0.open.get() - 1);
        self.0.announce();
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.waiting.set(self.0.waiting.get() - 1);
    }
}
