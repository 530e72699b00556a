//! One fan-out: runners take tasks from the queue until the policy or the deadline ends it.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::allowance::{self, Allowance};
use super::queue::Queue;
use super::runners::Runners;
use super::{
    Cause, Clock, Expansion, Failure, Ledger, Outcome, Policy, Record, Reply, Rules, Spares,
    Stragglers, TaskId, Verdict, Work,
};

/// Tasks started before the rest of the worker gets a turn.
const BURST: usize = 256;

type Attempt<'a> = LocalBoxFuture<'a, (TaskId, Result<Reply, Failure>)>;
type Sleep<W> = <<W as Work>::Clock as Clock>::Sleep;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A task has its outcome. Once for each task.
    Ended(TaskId),
    /// A task had to wait because the worker has no spare runner. At most once.
    Starved,
    /// The answer is due, and the ledger holds what it should say. Once.
    Decided(Verdict),
    /// Every task has ended. Last, and repeated if the fan-out is polled again.
    Finished,
}

pub struct Fanout<'a, W: Work> {
    work: &'a W,
    policy: Policy,
    queue: Queue<'a, W>,
    running: FuturesUnordered<Attempt<'a>>,
    runners: Runners<'a>,
    epoch: Instant,
    deadline: Sleep<W>,
    /// Holds the next task back.
    stagger: Option<Sleep<W>>,
    burst: usize,
    paused: bool,
    starved: bool,
    expired: bool,
    verdict: Option<Verdict>,
    announced: bool,
}

impl<'a, W: Work> Fanout<'a, W> {
    /// `plan` has the groups in declared order; their dependencies must have no cycle.
    /// Nothing is sent before the first poll.
    pub fn new(
        work: &'a W,
        plan: Vec<(&'a Rules, Expansion<'a, W::Input>)>,
        policy: Policy,
        spares: &'a Spares,
    ) -> Self {
        let epoch = W::Clock::now();
        Self {
            work,
            policy,
            queue: Queue::new(work, plan),
            running: FuturesUnordered::new(),
            runners: Runners::new(spares),
            epoch,
            deadline: W::Clock::sleep_until(epoch + policy.timeout),
            stagger: None,
            burst: 0,
            paused: false,
            starved: false,
            expired: false,
            verdict: None,
            announced: false,
        }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.queue.ledger
    }

    /// Frees the body of a task that has been reported.
    pub fn drop_body(&mut self, task: TaskId) {
        if let Outcome::Replied(reply) = &mut self.queue.ledger[task].outcome {
            reply.body = Default::default();
        }
    }

    pub fn drop_bodies(&mut self) {
        (0..self.queue.ledger.len()).for_each(|task| self.drop_body(task));
    }

    /// None for a result that stands for tasks which never became known.
    pub fn input(&self, task: TaskId) -> Option<&W::Input> {
        self.queue.input(task)
    }

    /// While paused, tasks in flight go on and no other starts.
    pub fn pause(&mut self, paused: bool) {
        self.paused = paused;
    }

    /// Ends every remaining task as cancelled, closing its connection.
    pub fn cancel(&mut self, reason: &str) {
        self.abandon(|_| Failure::new(Cause::Cancelled, reason));
    }

    pub fn poll_event(&mut self, cx: &mut Context) -> Poll<Event> {
        loop {
            self.decide();

            if let Some(task) = self.queue.ended.pop_front() {
                return Poll::Ready(Event::Ended(task));
            }
            if let Some(verdict) = self.verdict.filter(|_| !self.announced) {
                self.announced = true;
                let now = self.elapsed();
                self.queue.ledger.stamp_pending(now);
                return Poll::Ready(Event::Decided(verdict));
            }
            if self.queue.is_finished() {
                self.runners.trim(0);
                return Poll::Ready(Event::Finished);
            }
            if self.deadline.poll_unpin(cx).is_ready() {
                self.expire();
                continue;
            }
            if let Some((group, found)) = next(&mut self.queue.lookups, cx) {
                self.queue.resolve(group, found, self.elapsed());
                continue;
            }
            let starving = self.start_tasks(cx).is_pending();
            if starving && !std::mem::replace(&mut self.starved, true) {
                return Poll::Ready(Event::Starved);
            }
            if let Some((task, result)) = next(&mut self.running, cx) {
                self.conclude(task, result);
                continue;
            }

            if std::mem::take(&mut self.burst) == BURST {
                cx.waker().wake_by_ref();
            } else if !starving {
                self.runners.trim(self.running.len());
            }
            return Poll::Pending;
        }
    }

    fn elapsed(&self) -> Duration {
        W::Clock::now() - self.epoch
    }

    fn decide(&mut self) {
        let Policy { require, stragglers, .. } = self.policy;
        let finished = self.queue.is_finished();
        if self.verdict.is_some() || stragglers == Stragglers::Wait && !finished {
            return;
        }
        // An empty list is a success, whatever number was asked of it.
        let empty = finished && self.ledger().iter().next().is_none();
        let Some(met) = empty.then_some(true).or(self.queue.tally.met(require)) else { return };

        let detaches = stragglers == Stragglers::Detach && !finished;
        self.verdict = Some(match met {
            true if detaches && self.queue.tally.needed(require) == 0 => Verdict::Accepted,
            true => Verdict::Met,
            false if self.expired => Verdict::Expired,
            false => Verdict::Unmet,
        });

        if stragglers == Stragglers::Cancel {
            self.cancel(if met { "not needed" } else { "the requirement was out of reach" });
        }
    }

    /// Starts what may start. Pending if that was cut short for want of a runner.
    fn start_tasks(&mut self, cx: &mut Context) -> Poll<()> {
        while self.queue.has_ready() && !self.paused && self.running.len() < self.policy.concurrency
        {
            if self.burst == BURST {
                return Poll::Ready(());
            }
            if self.stagger.as_mut().is_some_and(|sleep| sleep.poll_unpin(cx).is_pending()) {
                break;
            }
            self.stagger = None;
            std::task::ready!(self.runners.poll_free(self.running.len(), cx));

            let task = self.queue.take().expect("a task is ready");
            let now = self.elapsed();
            self.queue.ledger[task].started = Some(now);
            self.launch(task, None);
            self.burst += 1;

            if !self.policy.stagger.is_zero() {
                self.stagger = Some(W::Clock::sleep_until(self.epoch + now + self.policy.stagger));
            }
        }
        Poll::Ready(())
    }

    /// Hands a task's next attempt to its runner.
    fn launch(&mut self, task: TaskId, not_before: Option<Instant>) {
        let work = self.work;
        let Record { group, ref pauses, .. } = self.queue.ledger[task];
        let retried = pauses.len();
        let timeout = self.queue.rules(task).timeout;
        let input = self.queue.input(task).expect("a known task has its input").clone();

        let mut pause = not_before.map(W::Clock::sleep_until);

        // One future with no wrappers around it: each would copy the whole of it once more.
        self.running.push(Box::pin(async move {
            if let Some(pause) = &mut pause {
                pause.await;
            }
            let allowance = Allowance::new::<W::Clock>(timeout);
            let mut attempt = pin!(work.attempt(group, &input, retried, &allowance));
            let mut timer = None;

            let poll = |cx: &mut Context| match catch_unwind(AssertUnwindSafe(|| {
                attempt.as_mut().poll(cx)
            })) {
                Ok(Poll::Pending) => (allowance.poll_spent::<W::Clock>(&mut timer, cx))
                    .map(|()| Err(allowance::exceeded(timeout.unwrap_or_default()))),
                Ok(result) => result,
                Err(_) => Poll::Ready(Err(Failure::new(Cause::Internal, "the task panicked"))),
            };
            (task, poll_fn(poll).await)
        }));
    }

    /// Ends a task with the result of its last attempt, or tries again if there is time.
    fn conclude(&mut self, task: TaskId, result: Result<Reply, Failure>) {
        let now = self.elapsed();
        let Record { group, ref pauses, .. } = self.queue.ledger[task];
        let idempotent =
            || self.input(task).is_some_and(|input| self.work.idempotent(group, input));

        let resume = (self.queue.rules(task).retries)
            .pause(pauses.len(), &result, idempotent)
            .map(|pause| now.saturating_add(pause))
            .filter(|&resume| resume < self.policy.timeout);

        if let Some(resume) = resume {
            self.queue.ledger[task].pauses.push(now..resume);
            self.launch(task, Some(self.epoch + resume));
        } else {
            self.stagger = None;
            self.queue.end(task, result.map_or_else(Outcome::Failed, Outcome::Replied), now);
        }
    }

    fn expire(&mut self) {
        self.expired = true;
        let limit = self.policy.timeout;
        self.abandon(|record| {
            let what = if record.started.is_some() { "no response" } else { "not started" };
            Failure::new(Cause::Timeout, format!("{what} within fanout_timeout ({limit:?})"))
        });
    }

    fn abandon(&mut self, failure: impl Fn(&Record) -> Failure) {
        self.running.clear();
        self.runners.trim(0);
        self.queue.abandon(self.elapsed(), failure);
    }
}

/// The output of a future that has ended, if any has.
fn next<F: Future>(set: &mut FuturesUnordered<F>, cx: &mut Context) -> Option<F::Output> {
    // Even an empty set would register the waker, with atomics, several times for each task.
    if set.is_empty() {
        return None;
    }
    let Poll::Ready(output) = set.poll_next_unpin(cx) else { return None };
    output
}
