//! The time that one attempt may take.

use std::cell::Cell;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use crate::runtime::{self, Sleep};

/// When the attempt's time is up. It is `None` if there is no limit, and while the clock is stopped.
#[derive(Default)]
pub struct Deadline(Cell<Option<Instant>>);

impl Deadline {
    pub fn new(now: Instant, limit: Option<Duration>) -> Self {
        Self(limit.map(|limit| now + limit).into())
    }

    /// Stops the clock during `wait`, which the worker causes and the server does not.
    pub async fn suspend<T>(&self, wait: impl Future<Output = T>) -> T {
        /// Starts the clock again, even if the wait is dropped.
        struct Stopped<'a>(&'a Deadline, Duration);

        impl Drop for Stopped<'_> {
            fn drop(&mut self) {
                self.0.0.set(Some(runtime::now() + self.1));
            }
        }

        let _stopped =
            self.0.take().map(|end| Stopped(self, end.saturating_duration_since(runtime::now())));
        wait.await
    }

    /// Stops the clock for good, once the server has done its part.
    pub fn stop(&self) {
        self.0.set(None);
    }

    /// Returns `Ready` once the time is up. The caller keeps `timer` between calls.
    pub(super) fn poll_passed(
        &self,
        timer: &mut Option<Box<(Instant, Sleep)>>,
        cx: &mut Context,
    ) -> Poll<()> {
        timer.take_if(|timer| Some(timer.0) != self.0.get());
        let Some(end) = self.0.get() else { return Poll::Pending };
        timer.get_or_insert_with(|| (end, runtime::sleep_until(end)).into()).1.poll_unpin(cx)
    }
}
