//! A queue in which futures wait for their turn, in the order they came.
//!
//! ```text
//! let waiter = queue.join();
//! loop {
//!     waiter.turn(None).await;
//!     if let Some(it) = try_to_take() { return it; }
//! }
//! ```
//! Whoever gives the thing back calls `wake_first`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::runtime;

#[derive(Default)]
pub struct WaitQueue {
    /// The key is a waiter's number, which counts up. A waiter whose turn has come has no waker.
    waiters: RefCell<BTreeMap<u64, Option<Waker>>>,
    last_number: Cell<u64>,
}

/// A place in a queue. Dropping it gives the turn to the first of the others.
pub struct Waiter<'a> {
    queue: &'a WaitQueue,
    number: u64,
}

impl WaitQueue {
    pub fn is_empty(&self) -> bool {
        self.waiters.borrow().is_empty()
    }

    pub fn len(&self) -> usize {
        self.waiters.borrow().len()
    }

    /// A waiter that finds the queue empty has its first turn at once.
    pub fn join(&self) -> Waiter<'_> {
        let waker = (!self.is_empty()).then(|| Waker::noop().clone());
        let number = self.last_number.replace(self.last_number.get() + 1) + 1;
        self.waiters.borrow_mut().insert(number, waker);
        Waiter { queue: self, number }
    }

    #[inline]
    pub fn wake_first(&self) {
        if !self.is_empty() {
            let waker = self.waiters.borrow_mut().values_mut().next().and_then(Option::take);
            waker.into_iter().for_each(Waker::wake);
        }
    }
}

impl Waiter<'_> {
    /// Waits to be woken. The first waiter also gets a turn after `recheck`, for changes that
    /// nothing announces.
    pub async fn turn(&self, recheck: Option<Duration>) {
        let waiters = &self.queue.waiters;
        let woken = poll_fn(|cx| {
            match waiters.borrow_mut().insert(self.number, Some(cx.waker().clone())).flatten() {
                Some(_) => Poll::Pending,
                None => Poll::Ready(()),
            }
        });

        let is_first = waiters.borrow().keys().next() == Some(&self.number);
        match recheck.filter(|_| is_first) {
            Some(time) => _ = runtime::within(time, woken).await,
            None => woken.await,
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.queue.waiters.borrow_mut().remove(&self.number);
        self.queue.wake_first();
    }
}
