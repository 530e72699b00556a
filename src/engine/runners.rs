//! A fan-out's share of the worker's runners.

use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::{Semaphore, SemaphorePermit};

/// The runners that the fan-outs of one worker share, beyond the one that each has of its own.
#[derive(Debug)]
pub struct SharedRunners(Semaphore);

impl SharedRunners {
    pub fn new(count: usize) -> Self {
        Self(Semaphore::new(count.min(Semaphore::MAX_PERMITS)))
    }

    #[cfg(test)]
    pub fn free(&self) -> usize {
        self.0.available_permits()
    }
}

pub(super) struct Runners<'a> {
    shared: &'a Semaphore,
    borrowed: usize,
    /// This fan-out's place in the line for the next shared runner.
    waiting: Option<LocalBoxFuture<'a, Option<SemaphorePermit<'a>>>>,
}

impl<'a> Runners<'a> {
    pub fn new(shared: &'a SharedRunners) -> Self {
        Self { shared: &shared.0, borrowed: 0, waiting: None }
    }

    /// Ready once there is a runner besides the `busy` ones.
    pub fn poll_free(&mut self, busy: usize, cx: &mut Context) -> Poll<()> {
        if busy <= self.borrowed {
            return Poll::Ready(());
        }

        let shared = self.shared;
        let permit = match shared.try_acquire() {
            Ok(permit) => Some(permit),
            Err(_) => {
                let line = || shared.acquire().map(Result::ok).boxed_local();
                std::task::ready!(self.waiting.get_or_insert_with(line).poll_unpin(cx))
            }
        };

        permit.expect("the semaphore is never closed").forget();
        self.waiting = None;
        self.borrowed += 1;
        Poll::Ready(())
    }

    /// Leaves the line, and gives back the runners that `busy` tasks do not need.
    pub fn trim(&mut self, busy: usize) {
        self.waiting = None;
        let idle = self.borrowed.saturating_sub(busy.saturating_sub(1));
        self.borrowed -= idle;
        self.shared.add_permits(idle);
    }
}

impl Drop for Runners<'_> {
    fn drop(&mut self) {
        self.trim(0);
    }
}
