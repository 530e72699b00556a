//! One attempt at a task, within its time and behind a guard against panics.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use futures_util::future::LocalBoxFuture;

use super::clock::Clock;
use super::deadline::{self, Deadline};
use super::failure::{Cause, Failure};
use super::outcome::Response;
use super::queue::Queue;
use super::results::TaskId;
use super::shares::Permit;
use super::work::{Attempts, Work};

pub(super) struct Attempt<'a> {
    pub task: TaskId,
    result: LocalBoxFuture<'a, Result<Box<Response>, Failure>>,
}

impl Future for Attempt<'_> {
    type Output = (TaskId, Result<Box<Response>, Failure>);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        self.result.as_mut().poll(cx).map(|result| (self.task, result))
    }
}

/// Its time begins at its first poll, and it holds the `runner` to its end.
pub(super) fn new<'a, W: Work>(
    work: &'a W,
    queue: &Queue<'a, W>,
    task: TaskId,
    runner: Option<Permit<'a>>,
) -> Attempt<'a> {
    let (rules, group) = (queue.rules(task), queue.results[task].group);
    let input = queue.input(task).expect("a known task has its input").clone();

    // One future with no wrappers around it: each would copy the whole of it once more.
    let result = Box::pin(async move {
        let deadline = Deadline::new::<W::Clock>(rules.timeout);
        let mut attempt = pin!(work.attempt(task, group, &input, &deadline));
        let (deadline, mut timer) = (&deadline, None);

        let result = poll_fn(move |cx| {
            loop {
                match catch_unwind(AssertUnwindSafe(|| attempt.as_mut().poll(cx))) {
                    Ok(Poll::Pending) => ready!(deadline.poll_passed::<W::Clock>(&mut timer, cx)),
                    Ok(result) => return result.map(Some),
                    Err(_) => {
                        let failure = Failure::new(Cause::Internal, "the task panicked");
                        return Poll::Ready(Some(Err(failure)));
                    }
                }
                if !work.attempts().stop_reading(task) {
                    return Poll::Ready(None);
                }
            }
        })
        .await;

        drop(runner);
        let time_out = || {
            let limit = rules.timeout.unwrap_or_default();
            work.attempts().time_out(task, W::Clock::now(), limit);
            Err(deadline::exceeded(limit, work.attempts().sent(task)))
        };
        result.unwrap_or_else(time_out)
    });
    Attempt { task, result }
}
