//! An attempt in flight. This holds it to its deadline, and turns a panic into a failure.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::results::TaskId;
use super::work::Work;
use crate::limit::SharePermit;
use crate::response::{AttemptResult, Cause, Failure};
use crate::runtime::Sleep;

pub(super) struct Running<'a, W: Work> {
    pub task: TaskId,
    pub future: LocalBoxFuture<'a, AttemptResult>,
    pub attempt: W::Attempt,
    pub timer: Option<Box<(Instant, Sleep)>>,
    /// `None` if it has the fan-out's own runner.
    pub _runner: Option<SharePermit>,
}

impl<W: Work> Future for Running<'_, W> {
    /// There is no result if the attempt's time is up.
    type Output = (TaskId, Option<AttemptResult>);

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let Self { task, future, attempt, timer, .. } = self.get_mut();
        loop {
            let polled = catch_unwind(AssertUnwindSafe(|| future.poll_unpin(cx)));
            let panicked = |_| Poll::Ready(Err(Failure::new(Cause::Internal, "the task panicked")));
            if let Poll::Ready(result) = polled.unwrap_or_else(panicked) {
                return Poll::Ready((*task, Some(result)));
            }

            ready!(W::deadline(attempt).poll_passed(timer, cx));
            if !W::stop_reading(attempt) {
                return Poll::Ready((*task, None));
            }
        }
    }
}
