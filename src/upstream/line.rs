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

struct QueueEntry<'a>(&'a Line);

impl Line {
    pub fn is_empty(&self) -> bool {
        self.waiting.get() == 0
    }

    /// Calls `claim` until it yields, after all who came earlier. A task that cannot use the server
    /// which `has_room` lets the others pass.
    pub async fn wait<C: Clock, T>(
        &self,
        claim: impl Fn() -> Option<T>,
        has_room: impl Fn() -> bool,
    ) -> T {
        let mut first = None;
        loop {
            if first.is_none() {
                self.waiting.set(self.waiting.get() + 1);
                first = Some((QueueEntry(self), self.first.lock().await));
            }
            if let Some(claimed) = claim() {
                return claimed;
            }
            first.take_if(|_| has_room());
            C::within(RECHECK, pin!(self.changed.notified())).await;
        }
    }

    /// Tells those who look for a server that an attempt has ended.
    pub fn notify(&self) {
        self.changed.notify_waiters();
    }
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        self.0.waiting.set(self.0.waiting.get() - 1);
    }
}
