//! Where a host's tasks wait while its servers are at `max_conns`.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};

use crate::engine::Clock;

/// Nothing announces the end of a `fail_timeout`, so the first in line looks again this often.
const RECHECK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Line {
    /// Held by the first in line; the others wait for it in the order they came.
    first: Mutex<()>,
    changed: Notify,
    waiting: Cell<usize>,
}

struct Waiter<'a>(&'a Line);

impl Line {
    pub fn is_empty(&self) -> bool {
        self.waiting.get() == 0
    }

    /// Calls `claim` until it yields, after all who came earlier.
    pub async fn wait<C: Clock, T>(&self, claim: impl Fn() -> Option<T>) -> T {
        self.waiting.set(self.waiting.get() + 1);
        let _waiter = Waiter(self);
        let _first = self.first.lock().await;

        loop {
            if let Some(claimed) = claim() {
                return claimed;
            }
            C::within(RECHECK, pin!(self.changed.notified())).await;
        }
    }

    /// Tells the first in line that an attempt has ended.
    pub fn notify(&self) {
        if !self.is_empty() {
            self.changed.notify_waiters();
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.waiting.set(self.0.waiting.get() - 1);
    }
}
