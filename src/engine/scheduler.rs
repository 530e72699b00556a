//! Starts a fan-out's attempts when they may start, and holds those in flight.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::deadline::Deadline;
use super::future_set::FutureSet;
use super::policy::Policy;
use super::queue::Queue;
use super::results::TaskId;
use super::runners::{Runners, SharedRunners};
use super::work::{Start, Task, Work};
use crate::limit::{Share, SharePermit};
use crate::response::{AttemptResult, Cause, Failure, Response};
use crate::runtime::{self, Sleep};
use crate::slices;

/// The most attempts that start before the rest of the worker gets a turn.
const BURST: usize = 256;

/// When a task waits for a runner, this many later tasks may try to start ahead of it. Tasks whose
/// servers are stalled do not count, up to the second number.
const OVERTAKERS: usize = 16;
const MAX_LOOKAHEAD: usize = 256;

pub(super) struct Scheduler<'a, W: Work> {
    pub policy: Policy,
    pub epoch: Instant,
    runners: Runners,
    running: FutureSet<Running<'a, W>>,
    /// The tasks that pause before a retry, and those whose pause has ended. They hold no runner.
    pausing: FutureSet<Pause>,
    due: VecDeque<(TaskId, Duration)>,
    /// Holds the next task back, under `fanout_stagger`.
    pub stagger: Option<Sleep>,
    pub paused: bool,
    /// The attempts started since the worker last had a turn, and whether one completed a slice.
    burst: usize,
    sliced: bool,
    /// The shortcuts share one reading of the clock, until anything else happens.
    pub turn_time: Option<Duration>,
}

/// An attempt in flight. This holds it to its deadline, and turns a panic into a failure.
struct Running<'a, W: Work> {
    task: TaskId,
    future: LocalBoxFuture<'a, AttemptResult>,
    attempt: W::Attempt,
    timer: Option<Box<(Instant, Sleep)>>,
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

/// A task, and the end of its pause.
struct Pause(TaskId, Duration, Sleep);

impl Future for Pause {
    type Output = (TaskId, Duration);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        self.2.poll_unpin(cx).map(|()| (self.0, self.1))
    }
}

impl<'a, W: Work> Scheduler<'a, W> {
    #[inline(always)]
    pub fn new(policy: Policy, epoch: Instant, shared: &'static SharedRunners) -> Self {
        Self {
            policy,
            epoch,
            runners: Runners::new(shared),
            running: FutureSet::default(),
            pausing: FutureSet::default(),
            due: VecDeque::new(),
            stagger: None,
            paused: false,
            burst: 0,
            sliced: false,
            turn_time: None,
        }
    }

    /// Starts what may start, retries first. It is pending if a task is left waiting for a runner.
    #[inline]
    pub fn poll_start(&mut self, cx: &mut Context, queue: &mut Queue<'a, W>) -> Poll<()> {
        while let Some(due) = self.pausing.next(cx) {
            self.due.push_back(due);
        }

        // Attempts that start together share one reading of the clock.
        let mut clock = None;
        while self.burst < BURST && (queue.has_ready() || !self.due.is_empty()) {
            let Some((task, runner)) = ready!(self.poll_next(cx, queue)) else { break };
            // The task's end may decide the fan-out, and then no other task may start.
            if queue.rules(task).may_need_no_attempt && self.take_shortcut(queue, task) {
                break;
            }
            let (now, elapsed) = *clock.get_or_insert_with(|| self.read_clock());
            self.start(queue, task, runner, now, elapsed);
        }
        self.runners.stop_waiting();
        Poll::Ready(())
    }

    /// Returns an attempt that has ended. It has no result if its time is up.
    pub fn next_result(&mut self, cx: &mut Context) -> Option<(TaskId, Option<AttemptResult>)> {
        self.turn_time = None;
        let before = slices::ended();
        let ended = (!self.sliced).then(|| self.running.next(cx))?;
        self.sliced = slices::ended() != before;
        ended.inspect(|(task, _)| _ = self.runners.own.take_if(|own| own == task))
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    /// Whether a task waits for a runner, or pauses before a retry.
    #[inline]
    pub fn is_held_back(&self) -> bool {
        self.runners.is_waiting() || self.pausing.len() > 0
    }

    pub fn retry_at(&mut self, task: TaskId, resume: Duration) {
        self.pausing.push(Pause(task, resume, runtime::sleep_until(self.epoch + resume)));
    }

    /// Resets the counts before the worker's turn, and asks for another poll if work was put off.
    pub fn yield_turn(&mut self, cx: &Context) {
        if (std::mem::take(&mut self.burst) == BURST) | std::mem::take(&mut self.sliced) {
            cx.waker().wake_by_ref();
        }
    }

    /// Drops every attempt. Returns the responses of those that waited only for a body which nothing
    /// needs.
    pub fn stop_reading(&mut self, cx: &mut Context) -> Vec<(TaskId, Box<Response>)> {
        let reading = self.running.drain().filter(|running| W::stop_reading(&running.attempt));
        let end = |mut running: Running<W>| match running.poll_unpin(cx) {
            Poll::Ready((task, Some(Ok(response)))) => Some((task, response)),
            _ => None,
        };
        reading.filter_map(end).collect()
    }

    /// Drops the attempts and the pauses of all tasks but those that are still `open`.
    pub fn retain(&mut self, open: impl Fn(TaskId) -> bool) {
        self.running.retain(|running| open(running.task));
        self.pausing.retain(|pause| open(pause.0));
        self.due.retain(|&(task, _)| open(task));
        self.runners.own.take_if(|own| !open(*own));
        self.runners.stop_waiting();
    }

    #[inline(always)]
    fn read_clock(&self) -> (Instant, Duration) {
        let now = runtime::now();
        (now, now - self.epoch)
    }

    /// Ends a task at once if it needs no attempt. Returns whether it has.
    #[inline(never)]
    fn take_shortcut(&mut self, queue: &mut Queue<'a, W>, task: TaskId) -> bool {
        let (record, elapsed) =
            (&queue.results[task], self.turn_time.unwrap_or_else(|| self.read_clock().1));
        self.turn_time = Some(elapsed);
        let shortcut =
            || queue.work.shortcut(record.group, queue.input(task), self.epoch + elapsed);
        let Some(outcome) = record.started.is_none().then(shortcut).flatten() else { return false };

        self.runners.own.take_if(|own| *own == task);
        self.burst += 1;
        queue.start(task, elapsed);
        queue.end(task, outcome, elapsed);
        true
    }

    fn start(
        &mut self,
        queue: &mut Queue<'a, W>,
        task: TaskId,
        runner: Option<SharePermit>,
        now: Instant,
        elapsed: Duration,
    ) {
        let rules = queue.rules(task);
        let queued = if let Some(pause) = queue.results[task].pauses.last_mut() {
            pause.end = elapsed;
            self.due.pop_front().map(|(_, resume)| resume)
        } else {
            queue.start(task, elapsed);
            let budget = rules.retries.budget.as_ref().filter(|_| queue.results[task].earlier == 0);
            budget.inspect(|budget| budget.count_first(now));
            if !self.policy.stagger.is_zero() {
                self.stagger = Some(runtime::sleep_until(now + self.policy.stagger));
            }
            queue.results.queued(queue.results[task].group)
        };

        let Task { input, attempt: latest } = &mut queue.tasks[task];
        let (attempt, future) = queue.work.start(Start {
            task,
            record: &queue.results[task],
            input: input.as_ref().expect("a task that starts has an input"),
            previous: latest.take(),
            deadline: Deadline::new(now, rules.timeout),
            now,
            queued,
            runner,
        });
        *latest = Some(attempt.clone());
        self.running.push(Running { task, future, attempt, timer: None });
        self.burst += 1;
    }

    /// Returns the next task that may start, with its runner.
    fn poll_next(
        &mut self,
        cx: &mut Context,
        queue: &Queue<'a, W>,
    ) -> Poll<Option<(TaskId, Option<SharePermit>)>> {
        self.stagger.take_if(|sleep| sleep.poll_unpin(cx).is_ready());
        let in_flight = self.running.len() + self.pausing.len() + self.due.len();
        let has_place = self.stagger.is_none()
            && !self.paused
            && in_flight < self.policy.concurrency.of(queue.total);

        let new = || queue.next_task_of_all().filter(|_| has_place);
        let Some(first) = self.due.front().map(|&(task, _)| task).or_else(new) else {
            return Poll::Ready(None);
        };
        if self.runners.own.is_none() {
            self.runners.own = Some(first);
            return Poll::Ready(Some((first, None)));
        }
        let (task, runner) = match self.runners.try_borrow(self.share(queue, first)) {
            Some(runner) => (first, runner),
            None => ready!(self.poll_any(cx, queue, has_place)),
        };
        Poll::Ready(Some((task, Some(runner))))
    }

    /// Waits for a runner for any of the next tasks. So a task whose server has its full share of the
    /// runners does not hold up the tasks for other servers.
    #[cold]
    fn poll_any(
        &mut self,
        cx: &mut Context,
        queue: &Queue<'a, W>,
        has_place: bool,
    ) -> Poll<(TaskId, SharePermit)> {
        self.runners.begin_round();
        if let Some(&(task, _)) = self.due.front() {
            if let Poll::Ready(runner) = self.runners.poll_borrow(cx, &self.share(queue, task)) {
                return Poll::Ready((task, runner));
            }
        }

        let (mut seen, mut healthy) = (0, 0);
        'groups: for group in queue.ready_groups().take_while(|_| has_place) {
            let mut last = None;
            for task in queue.unstarted(group) {
                // The rest of a list most likely has the same host too.
                let share = self.share(queue, task);
                if last.as_ref() == Some(&share) {
                    break;
                }
                if let Poll::Ready(runner) = self.runners.poll_borrow(cx, last.insert(share)) {
                    return Poll::Ready((task, runner));
                }
                seen += 1;
                healthy += usize::from(!queue.work.is_stalled(group, queue.input(task)));
                if healthy > OVERTAKERS || seen == MAX_LOOKAHEAD {
                    break 'groups;
                }
            }
        }
        self.runners.forget_unwanted();
        Poll::Pending
    }

    #[inline(always)]
    fn share(&self, queue: &Queue<'a, W>, task: TaskId) -> Share {
        queue.work.share(&self.runners.shared.shares, queue.results[task].group, queue.input(task))
    }
}
