//! The time that one attempt may take.

use std::cell::Cell;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::clock::Clock;
use super::failure::{Cause, Failure, RetrySafety};

/// When the attempt's time is up; none if it has no limit, or while its clock is stopped.
#[derive(Clone, Debug, Default)]
pub struct Deadline(Cell<Option<Instant>>);

impl Deadline {
    pub(super) fn new<C: Clock>(limit: Option<Duration>) -> Self {
        Self(limit.map(|limit| C::now() + limit).into())
    }

    /// Stops the clock during `wait`, which is the worker's doing and not the server's.
    pub async fn suspend<C: Clock, T>(&self, wait: impl Future<Output = T>) -> T {
        let left = self.0.take().map(|end| end.saturating_duration_since(C::now()));
        let output = wait.await;
        self.0.set(left.map(|left| C::now() + left));
        output
    }

    /// Takes over what has been done to a clone.
    pub fn follow(&self, clone: &Self) {
        self.0.set(clone.0.get());
    }

    /// Stops it for good, once the server has done its part.
    pub fn stop(&self) {
        self.0.set(None);
    }

    /// Ready once the time is up. `timer` is kept between calls.
    pub(super) fn poll_passed<C: Clock>(
        &self,
        timer: &mut Option<Box<(Instant, C::Sleep)>>,
        cx: &mut Context,
    ) -> Poll<()> {
        timer.take_if(|timer| Some(timer.0) != self.0.get());
        let Some(end) = self.0.get() else { return Poll::Pending };
        timer.get_or_insert_with(|| (end, C::sleep_until(end)).into()).1.poll_unpin(cx)
    }
}

/// The failure of an attempt whose time is up.
pub fn exceeded(limit: Duration, sent: bool) -> Failure {
    let retry_safety = if sent { RetrySafety::Idempotent } else { RetrySafety::Any };
    Failure::new(Cause::Timeout, format!("no response in {limit:?}")).retry_safety(retry_safety)
}
