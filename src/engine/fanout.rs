//! One fan-out: runners take tasks from the queue until the policy or the deadline ends it.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::attempt::{self, Attempt};
use super::body::Body;
use super::clock::Clock;
use super::failure::{Cause, Failure};
use super::ledger::{Ledger, Record, Role, TaskId};
use super::outcome::{Outcome, Reply};
use super::policy::{Policy, Require, Stragglers, Tally, Verdict};
use super::queue::Queue;
use super::runners::{Runners, SharedRunners};
use super::work::{Attempts, Plan, Work};
use crate::log::{Log, debug};
use crate::slices;

/// Tasks started before the rest of the worker gets a turn.
const BURST: usize = 256;

type Sleep<W> = <<W as Work>::Clock as Clock>::Sleep;

#[derive(Debug)]
pub enum Event {
    /// An attempt has ended in this, and the task will make another.
    Retrying(TaskId, Outcome),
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
    log: &'a Log,
    policy: Policy,
    queue: Queue<'a, W>,
    running: FuturesUnordered<Attempt<'a>>,
    /// Tasks in the pause before a retry, and those that are past it. They hold no runner.
    pausing: FuturesUnordered<LocalBoxFuture<'a, TaskId>>,
    due: VecDeque<TaskId>,
    runners: Runners<'a>,
    epoch: Instant,
    deadline: Sleep<W>,
    /// Holds the next task back.
    stagger: Option<Sleep<W>>,
    burst: usize,
    /// Whether an attempt has completed a slice since the worker last had a turn.
    sliced: bool,
    paused: bool,
    starved: bool,
    expired: bool,
    draining: bool,
    /// Successes whose end is not announced until they have been reviewed.
    held: Vec<TaskId>,
    /// The successes and the open tasks at the last review, which is repeated only if they change.
    reviewed: Option<(usize, usize)>,
    verdict: Option<Verdict>,
    announced: bool,
}

impl<'a, W: Work> Fanout<'a, W> {
    /// Nothing is sent before the first poll.
    pub fn new(
        work: &'a W,
        plan: Plan<'a, W::Input>,
        policy: Policy,
        shared: &'a SharedRunners,
        log: &'a Log,
    ) -> Self {
        let epoch = W::Clock::now();
        Self {
            work,
            log,
            policy,
            queue: Queue::new(work, plan, log),
            running: FuturesUnordered::new(),
            pausing: FuturesUnordered::new(),
            due: VecDeque::new(),
            runners: Runners::new(shared),
            epoch,
            deadline: W::Clock::sleep_until(epoch + policy.timeout),
            stagger: None,
            burst: 0,
            sliced: false,
            paused: false,
            starved: false,
            expired: false,
            draining: false,
            held: Vec::new(),
            reviewed: None,
            verdict: None,
            announced: false,
        }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.queue.ledger
    }

    /// The tasks that have no outcome yet.
    pub fn pending(&self) -> usize {
        self.queue.open
    }

    /// Takes a task's body out of the ledger. It counts against its budget until it is dropped.
    pub fn take_body(&mut self, task: TaskId) -> Body {
        match &mut self.queue.ledger[task].outcome {
            Outcome::Replied(reply) => std::mem::take(&mut reply.body),
            _ => Body::default(),
        }
    }

    /// A task's record, with the body that `take_body` takes.
    pub fn take_record(&mut self, task: TaskId) -> Record {
        let (body, mut record) = (self.take_body(task), self.queue.ledger[task].clone());
        if let Outcome::Replied(reply) = &mut record.outcome {
            reply.body = body;
        }
        record
    }

    /// The ledger as it stands, with every body.
    pub fn take_ledger(&mut self) -> Ledger {
        let ledger = self.queue.ledger.clone();
        (0..ledger.len()).for_each(|task| drop(self.take_body(task)));
        ledger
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
        self.abandon(|_, _| Failure::new(Cause::Cancelled, reason));
    }

    pub fn poll_event(&mut self, cx: &mut Context) -> Poll<Event> {
        loop {
            self.decide();

            if let Some(task) = self.queue.ended.pop_front() {
                let provisional = self.verdict.is_none() && self.work.reviews();
                if provisional && self.ledger()[task].outcome.succeeded() {
                    self.held.push(task);
                    continue;
                }
                return Poll::Ready(Event::Ended(task));
            }
            if let Some(verdict) = self.verdict.filter(|_| !self.announced) {
                self.announced = true;
                let now = self.elapsed();
                self.queue.ledger.stamp_pending(now);
                return Poll::Ready(Event::Decided(verdict));
            }
            if self.queue.is_finished() {
                self.runners.leave_line();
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
            self.due.extend(std::iter::from_fn(|| next(&mut self.pausing, cx)));
            let starving = self.start_tasks(cx).is_pending();
            if !starving {
                self.runners.leave_line();
            }
            if starving && !std::mem::replace(&mut self.starved, true) {
                return Poll::Ready(Event::Starved);
            }
            if let Some((task, result)) = self.next_result(cx) {
                match self.conclude(task, result) {
                    Some(outcome) => return Poll::Ready(Event::Retrying(task, outcome)),
                    None => continue,
                }
            }

            if (std::mem::take(&mut self.burst) == BURST) | std::mem::take(&mut self.sliced) {
                cx.waker().wake_by_ref();
            }
            return Poll::Pending;
        }
    }

    fn next_result(&mut self, cx: &mut Context) -> Option<<Attempt<'a> as Future>::Output> {
        let before = slices::ended();
        let result = (!self.sliced).then(|| next(&mut self.running, cx))?;
        self.sliced = slices::ended() != before;
        result
    }

    fn elapsed(&self) -> Duration {
        W::Clock::now() - self.epoch
    }

    fn decide(&mut self) {
        let Policy { require, stragglers, .. } = self.policy;
        if stragglers == Stragglers::Drain && !self.draining && !self.queue.is_finished() {
            self.drain_if_settled();
        }

        let finished = self.queue.is_finished();
        if self.verdict.is_some()
            || matches!(stragglers, Stragglers::Wait | Stragglers::Drain) && !finished
        {
            return;
        }
        // An empty list is a success, whatever number was asked of it.
        let empty = finished && self.ledger().iter().next().is_none();
        let Some(met) = empty.then_some(true).or_else(|| self.met()) else { return };
        let Some(met) = (if self.work.reviews() { self.review(met) } else { Some(met) }) else {
            return;
        };

        let detaches = stragglers == Stragglers::Detach && !finished;
        let verdict = match met {
            true if detaches && self.queue.tally.needed(require) == 0 => Verdict::Accepted,
            true => Verdict::Met,
            false if self.expired => Verdict::Expired,
            false => Verdict::Unmet,
        };
        self.verdict = Some(verdict);

        let Tally { succeeded, failed, open, .. } = self.queue.tally;
        debug!(
            self.log,
            "verdict {verdict:?}: {succeeded} succeeded, {failed} failed, {open} open"
        );

        if stragglers == Stragglers::Cancel {
            self.cancel(why_cancelled(met));
        }
    }

    fn drain_if_settled(&mut self) {
        let holds = |met: &bool| !met || !self.work.reviews() || self.rejects().1;
        let Some(met) = self.met().filter(holds) else { return };

        self.draining = true;
        let failure = || Failure::new(Cause::Cancelled, why_cancelled(met));
        self.queue.abandon(self.elapsed(), |_, record| record.started.is_none().then(failure));
    }

    /// Whether the requirement is met, once that is settled. Steps alone do not meet it.
    fn met(&self) -> Option<bool> {
        let (tally, ledger) = (&self.queue.tally, self.ledger());
        let met = tally.met(self.policy.require)?;
        let only_steps = tally.steps > 0 && tally.steps == tally.succeeded;

        if !(met && only_steps && tally.needed(self.policy.require) > 0) {
            Some(met)
        } else if ledger.answering_role() == Role::Required {
            (tally.open == 0).then_some(false)
        } else if ledger.with_role(Role::Optional).any(|task| ledger[task].outcome.succeeded()) {
            Some(true)
        } else {
            self.queue.is_finished().then_some(false)
        }
    }

    /// What is left of `met` after the review, unless a task that is still open could change that.
    fn review(&mut self, met: bool) -> Option<bool> {
        let (require, tally) = (self.policy.require, self.queue.tally);
        let state = (tally.succeeded, tally.open);
        if self.reviewed.replace(state) == Some(state) {
            return None;
        }

        let (rejected, is_enough) = self.rejects();
        let holds = met && is_enough;
        if met && !holds && tally.open > 0 && require != Require::All {
            return None;
        }

        for (task, failure) in rejected {
            self.queue.reject(task, failure.at(self.work.attempts().server(task).as_deref()));
        }
        self.queue.ended.extend(self.held.drain(..));
        Some(holds)
    }

    /// The successes that a review would reject, and whether enough would be left.
    fn rejects(&self) -> (Vec<(TaskId, Failure)>, bool) {
        let (rejected, mut tally) = (self.work.review(self.ledger()), self.queue.tally);
        rejected.iter().for_each(|(task, _)| tally.reject(self.queue.rules(*task)));
        let is_enough = rejected.is_empty() || tally.met(self.policy.require) == Some(true);
        (rejected, is_enough)
    }

    /// Starts what may start, retries first. Pending if that was cut short for want of a runner.
    fn start_tasks(&mut self, cx: &mut Context) -> Poll<()> {
        while self.burst < BURST {
            let Some(task) = self.due.front().copied().or_else(|| self.next_task(cx)) else {
                break;
            };
            let (work, queue) = (self.work, &self.queue);
            let holder =
                || queue.input(task).map(|input| work.holder(queue.ledger[task].group, input));
            let runner =
                ready!(self.runners.poll_acquire(cx, task, || holder().unwrap_or_default()));

            let now = self.elapsed();
            match self.queue.ledger[task].pauses.last_mut() {
                Some(pause) => (pause.end, _) = (now, self.due.pop_front()),
                None => self.start(task, now),
            }
            self.running.push(attempt::new(self.work, &self.queue, task, runner));
            self.burst += 1;
        }
        Poll::Ready(())
    }

    /// The task that may have its first attempt now.
    fn next_task(&mut self, cx: &mut Context) -> Option<TaskId> {
        let in_flight = self.running.len() + self.pausing.len();
        let has_place = !self.paused && in_flight < self.policy.concurrency.of(self.queue.total);
        let task = self.queue.peek().filter(|_| has_place)?;

        self.stagger.take_if(|sleep| sleep.poll_unpin(cx).is_ready());
        self.stagger.is_none().then_some(task)
    }

    fn start(&mut self, task: TaskId, now: Duration) {
        self.queue.start(task, now);
        debug!(self.log, "task {:?} started", self.queue.ledger[task].key);

        self.queue
            .rules(task)
            .retries
            .budget
            .as_ref()
            .inspect(|it| it.count_first(self.epoch + now));
        if !self.policy.stagger.is_zero() {
            self.stagger = Some(W::Clock::sleep_until(self.epoch + now + self.policy.stagger));
        }
    }

    /// Ends a task with the result of its last attempt, or gives that back and tries again.
    fn conclude(&mut self, task: TaskId, result: Result<Box<Reply>, Failure>) -> Option<Outcome> {
        self.runners.release(task);
        let (now, retries) = (self.elapsed(), &self.queue.rules(task).retries);
        let Record { group, ref pauses, .. } = self.queue.ledger[task];
        let idempotent =
            || self.input(task).is_some_and(|input| self.work.idempotent(group, input));

        let resume = (retries.pause(pauses.len(), &result, idempotent))
            .map(|pause| now.saturating_add(pause))
            .filter(|&resume| resume < self.policy.timeout)
            .filter(|_| {
                retries.budget.as_ref().is_none_or(|budget| budget.spend(self.epoch + now))
            });
        let outcome = match result {
            Ok(reply) => Outcome::Replied(reply),
            Err(failure) => {
                Outcome::Failed(failure.at(self.work.attempts().server(task).as_deref()))
            }
        };

        if let Some(resume) = resume {
            let record = &mut self.queue.ledger[task];
            debug!(self.log, "task {:?} retries in {:?} after {outcome}", record.key, resume - now);
            record.pauses.push(now..Duration::MAX);
            let pause = self.epoch + resume;
            self.pausing.push(W::Clock::sleep_until(pause).map(move |()| task).boxed_local());
            Some(outcome)
        } else {
            self.stagger = None;
            self.queue.end(task, outcome, now);
            None
        }
    }

    fn expire(&mut self) {
        // A fan-out that drains had its verdict in time.
        self.expired = !self.draining;
        let (limit, attempts, now) = (self.policy.timeout, self.work.attempts(), W::Clock::now());

        self.abandon(|task, record| {
            // A server is not to blame for an attempt that had next to no time.
            let began = record.pauses.last().map(|pause| pause.end).or(record.started);
            if began.is_some_and(|began| began <= limit - limit / 10) {
                attempts.time_out(task, now);
            }

            let what = if began.is_some() {
                attempts.lacks(task).unwrap_or("no response")
            } else {
                "not started"
            };
            Failure::new(Cause::Timeout, format!("{what} within fanout_timeout ({limit:?})"))
                .at(attempts.server(task).as_deref())
        });
    }

    fn abandon(&mut self, failure: impl Fn(TaskId, &Record) -> Failure) {
        self.running.clear();
        self.pausing.clear();
        self.due.clear();
        self.runners.leave_line();
        self.queue.abandon(self.elapsed(), |task, record| Some(failure(task, record)));
    }
}

fn why_cancelled(met: bool) -> &'static str {
    if met { "not needed" } else { "the requirement was out of reach" }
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
