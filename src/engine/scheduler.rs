//! Starts a fan-out's attempts when they may start, and holds those in flight.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::attempt::{self, Attempt};
use super::clock::Clock;
use super::outcome::Response;
use super::policy::Policy;
use super::queue::Queue;
use super::results::TaskId;
use super::runners::{Runners, SharedRunners};
use super::shares::Permit;
use super::work::{Attempts, Work};
use crate::slices;

/// Tasks started before the rest of the worker gets a turn.
const BURST: usize = 256;

/// The groups that are asked to pass one which waits for a runner.
const PASSING: usize = 16;

pub(super) struct Scheduler<'a, W: Work> {
    work: &'a W,
    policy: Policy,
    epoch: Instant,
    runners: Runners<'a>,
    running: FuturesUnordered<Attempt<'a>>,
    /// Tasks in the pause before a retry, and those that are past it, with its end. They hold no
    /// runner.
    pausing: FuturesUnordered<LocalBoxFuture<'a, (TaskId, Duration)>>,
    due: VecDeque<(TaskId, Duration)>,
    /// Holds the next task back.
    stagger: Option<<W::Clock as Clock>::Sleep>,
    pub paused: bool,
    /// Since the worker last had a turn: the attempts started, and whether one completed a slice.
    burst: usize,
    sliced: bool,
}

impl<'a, W: Work> Scheduler<'a, W> {
    pub fn new(work: &'a W, policy: Policy, epoch: Instant, shared: &'a SharedRunners) -> Self {
        let (running, pausing, due, stagger, paused, burst, sliced) = Default::default();
        let runners = Runners::new(shared);
        Self { work, policy, epoch, runners, running, pausing, due, stagger, paused, burst, sliced }
    }

    /// Starts what may start, retries first. Pending if a task is left waiting for a runner.
    pub fn poll_start(&mut self, cx: &mut Context, queue: &mut Queue<'a, W>) -> Poll<()> {
        self.due.extend(std::iter::from_fn(|| next(&mut self.pausing, cx)));

        while self.burst < BURST {
            let Some((task, runner)) = ready!(self.poll_next(cx, queue)) else { break };
            let now = W::Clock::now();

            let queued = if let Some(pause) = queue.results[task].pauses.last_mut() {
                pause.end = now - self.epoch;
                self.due.pop_front().map(|(_, resume)| resume)
            } else {
                queue.start(task, now - self.epoch);
                let budget = queue.rules(task).retries.budget.as_ref();
                budget
                    .filter(|_| queue.results[task].earlier == 0)
                    .inspect(|it| it.count_first(now));
                let stagger = Some(self.policy.stagger).filter(|it| !it.is_zero());
                self.stagger = stagger.map(|stagger| W::Clock::sleep_until(now + stagger));
                queue.results.queued(queue.results[task].group)
            };
            self.work.attempts().start(task, &queue.results[task], queued);
            self.running.push(attempt::new(self.work, queue, task, runner));
            self.burst += 1;
        }
        self.runners.leave_line();
        Poll::Ready(())
    }

    /// The result of an attempt that has ended. The task then ends or pauses.
    pub fn next_result(&mut self, cx: &mut Context) -> Option<<Attempt<'a> as Future>::Output> {
        let before = slices::ended();
        let result = (!self.sliced).then(|| next(&mut self.running, cx))?;
        self.sliced = slices::ended() != before;
        result.inspect(|(task, _)| self.runners.release(*task))
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    /// Lets the next task start at once, since one has ended.
    pub fn skip_stagger(&mut self) {
        self.stagger = None;
    }

    pub fn retry_at(&mut self, task: TaskId, resume: Duration) {
        let pause = W::Clock::sleep_until(self.epoch + resume);
        self.pausing.push(pause.map(move |()| (task, resume)).boxed_local());
    }

    /// Before the worker has its turn. Asks to go on after it if work was put off for that.
    pub fn rest(&mut self, cx: &Context) {
        if (std::mem::take(&mut self.burst) == BURST) | std::mem::take(&mut self.sliced) {
            cx.waker().wake_by_ref();
        }
    }

    /// Drops every attempt. Returns the responses of those that waited only for a body which nothing needs.
    pub fn stop_reading(&mut self, cx: &mut Context) -> Vec<(TaskId, Box<Response>)> {
        let attempts = std::mem::take(&mut self.running).into_iter();
        let reading = attempts.filter(|attempt| self.work.attempts().stop_reading(attempt.task));
        let end = |mut attempt: Attempt| match attempt.poll_unpin(cx) {
            Poll::Ready((task, Ok(response))) => Some((task, response)),
            _ => None,
        };
        reading.filter_map(end).collect()
    }

    /// Drops every attempt and pause.
    pub fn clear(&mut self) {
        self.running.clear();
        self.clear_pauses();
    }

    /// Drops every pause, and the attempts of the tasks that `leave`.
    pub fn remove(&mut self, leaves: impl Fn(TaskId) -> bool) {
        if self.running.iter().any(|attempt| leaves(attempt.task)) {
            for attempt in std::mem::take(&mut self.running) {
                match leaves(attempt.task) {
                    true => self.runners.release(attempt.task),
                    false => self.running.push(attempt),
                }
            }
        }
        self.clear_pauses();
    }

    fn clear_pauses(&mut self) {
        self.pausing.clear();
        self.due.clear();
        self.runners.leave_line();
    }

    /// The next task that may start, with its runner.
    fn poll_next(
        &mut self,
        cx: &mut Context,
        queue: &Queue<'a, W>,
    ) -> Poll<Option<(TaskId, Option<Permit<'a>>)>> {
        self.stagger.take_if(|sleep| sleep.poll_unpin(cx).is_ready());
        let in_flight = self.running.len() + self.pausing.len() + self.due.len();
        let has_place = self.stagger.is_none()
            && !self.paused
            && in_flight < self.policy.concurrency.of(queue.total);

        let new = has_place.then(|| queue.heads()).into_iter().flatten();
        let mut tasks = self.due.front().map(|&(task, _)| task).into_iter().chain(new);
        let Some(first) = tasks.next() else { return Poll::Ready(None) };
        let share_key = |task: TaskId| {
            let input = queue.input(task).expect("a known task has its input");
            self.work.share_key(queue.results[task].group, input)
        };

        if let Poll::Ready(runner) = self.runners.poll_acquire(cx, first, || share_key(first)) {
            return Poll::Ready(Some((first, runner)));
        }
        // A task whose host has its share of the runners does not hold up the next groups.
        let pass = |task| Some((task, Some(self.runners.try_borrow(share_key(task))?)));
        tasks
            .take(PASSING)
            .find_map(pass)
            .map_or(Poll::Pending, |passing| Poll::Ready(Some(passing)))
    }
}

/// The output of a future that has ended, if any has.
pub(super) fn next<F: Future>(
    set: &mut FuturesUnordered<F>,
    cx: &mut Context,
) -> Option<F::Output> {
    // Even an empty set would register the waker, with atomics, several times for each task.
    if set.is_empty() {
        return None;
    }
    let Poll::Ready(output) = set.poll_next_unpin(cx) else { return None };
    output
}
