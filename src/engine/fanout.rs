//! One fan-out: runners take tasks from the queue until the policy or the deadline ends it.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::policy::{Policy, Require, Stragglers, Tally, Verdict};
use super::queue::Queue;
use super::results::{Record, Results, Role, TaskId};
use super::runners::SharedRunners;
use super::scheduler::Scheduler;
use super::votes::VoteGroup;
use super::work::{Disposition, Plan, Task, Work};
use crate::log::{Log, debug};
use crate::response::{AttemptResult, Cause, Failure, Outcome, Vote};
use crate::runtime::{self, Sleep};

pub enum Event {
    /// An attempt has ended in this outcome, and the task will make another at that time. After a success,
    /// that is for its next page.
    Retrying(TaskId, Outcome, Duration),
    /// A task has its outcome. This comes once for each task.
    Ended(TaskId),
    /// The first task's value differs from the second's, which is the value that most tasks have.
    Disagreed(TaskId, TaskId),
    /// A task had to wait because the worker has no spare runner. This comes at most once.
    Starved,
    /// The answer is due, and the results hold what it should say. This comes once.
    Decided(Verdict),
    /// Every task has ended. This comes last, and again with each further poll.
    Finished,
}

pub struct Fanout<'a, W: Work> {
    queue: Queue<'a, W>,
    scheduler: Scheduler<'a, W>,
    /// The timer runs until the answer's timeout if that comes first, and then until the fan-out's.
    timer: Sleep,
    times_answer: bool,
    starved: bool,
    expired: bool,
    draining: bool,
    /// The successes whose end is not announced until they have been reviewed and compared.
    held: Vec<TaskId>,
    /// Votes are compared with this: the leader at the verdict, or else the leader at the end.
    reference: Option<VoteGroup>,
    uncompared: VecDeque<TaskId>,
    /// The successes and the open tasks at the last review, which is repeated only if they change.
    reviewed: Option<(usize, usize)>,
    verdict: Option<Verdict>,
    announced: bool,
}

impl<'a, W: Work> Fanout<'a, W> {
    /// The times in the results count from `epoch`. The fan-out is large, so it gets its tasks from
    /// `plan` once it is in its place.
    #[inline(always)]
    pub fn new(
        work: &'a W,
        policy: Policy,
        epoch: Instant,
        runners: &'static SharedRunners,
        log: &'a Log,
    ) -> Self {
        let answer_timeout = policy.answer_timeout.filter(|&time| time < policy.timeout);
        let timer = runtime::sleep_until(epoch + answer_timeout.unwrap_or(policy.timeout));
        Self {
            queue: Queue::new(work, log),
            scheduler: Scheduler::new(policy, epoch, runners),
            timer,
            times_answer: answer_timeout.is_some(),
            starved: false,
            expired: false,
            draining: false,
            held: Vec::new(),
            reference: None,
            uncompared: VecDeque::new(),
            reviewed: None,
            verdict: None,
            announced: false,
        }
    }

    /// Queues the tasks. Nothing is sent before the first poll.
    pub fn plan(&mut self, plan: Plan<'a, W::Input>) {
        self.queue.plan(plan);
    }

    pub fn results(&self) -> &Results {
        &self.queue.results
    }

    /// The caller may change what a record shows, but not whether it has succeeded.
    pub fn results_mut(&mut self) -> &mut Results {
        &mut self.queue.results
    }

    pub fn task(&self, task: TaskId) -> &Task<W> {
        &self.queue.tasks[task]
    }

    /// Lets go of the last attempt of a task that has ended.
    pub fn take_attempt(&mut self, task: TaskId) -> Option<W::Attempt> {
        self.queue.tasks[task].attempt.take()
    }

    /// Counts the tasks that have no outcome yet.
    pub fn pending(&self) -> usize {
        self.queue.open
    }

    /// Counts the tasks that wait for their turn, for another task, or to try again.
    pub fn waiting(&self) -> usize {
        self.queue.open.saturating_sub(self.scheduler.running())
    }

    /// Whether a task waits for a runner, or pauses before a retry.
    #[inline]
    pub fn is_held_back(&self) -> bool {
        self.scheduler.is_held_back()
    }

    /// While the fan-out is paused, tasks in flight go on and no other task starts.
    pub fn pause(&mut self, paused: bool) {
        self.scheduler.paused = paused;
    }

    /// Ends every remaining task as cancelled, and closes its connection.
    pub fn cancel(&mut self, reason: &str) {
        let failure = LazyCell::new(|| Failure::new(Cause::Cancelled, reason));
        self.end_where(|_, _, _| Some(failure.clone()));
    }

    /// Ends each open task for which `failure` returns one, and drops its attempt. If any task has
    /// ended, the fan-out must be polled again.
    pub fn end_where(&mut self, failure: impl FnMut(TaskId, &Record, &Task<W>) -> Option<Failure>) {
        let open = self.queue.open;
        if open > 0 {
            self.queue.end_where(self.elapsed(), failure);
        }
        // This also leaves the queues for runners, which only the next poll joins again.
        if self.queue.open < open {
            self.scheduler.retain(|task| self.queue.results[task].outcome.is_pending());
        }
    }

    pub fn poll_event(&mut self, cx: &mut Context) -> Poll<Event> {
        loop {
            self.decide();

            if let Some(task) = self.queue.ended.pop_front() {
                let success = self.results()[task].outcome.success();
                let is_provisional =
                    success.is_some_and(|it| self.scheduler.policy.reviews || it.vote.is_some());
                if self.verdict.is_none() && is_provisional {
                    self.held.push(task);
                    continue;
                }
                self.mark_agreement(task);
                return Poll::Ready(Event::Ended(task));
            }
            if let Some(event) = self.next_disagreement() {
                return Poll::Ready(event);
            }
            if let Some(verdict) = self.verdict.filter(|_| !self.announced) {
                self.announced = true;
                if !self.queue.is_finished() {
                    let now = self.elapsed();
                    self.queue.results.stamp_pending(now);
                }
                return Poll::Ready(Event::Decided(verdict));
            }
            if self.queue.is_finished() {
                return Poll::Ready(Event::Finished);
            }
            if self.timer.poll_unpin(cx).is_ready() {
                match std::mem::take(&mut self.times_answer) {
                    true => self.expire_answer(),
                    false => self.expire(cx),
                }
                continue;
            }
            if let Some((group, found)) = self.queue.lookups.next(cx) {
                self.scheduler.turn_time = None;
                self.queue.resolve(group, found, self.elapsed());
                continue;
            }
            let starving = self.scheduler.poll_start(cx, &mut self.queue).is_pending();
            if starving && !std::mem::replace(&mut self.starved, true) {
                return Poll::Ready(Event::Starved);
            }
            if !self.queue.ended.is_empty() {
                continue;
            }
            if let Some((task, result)) = self.scheduler.next_result(cx) {
                match self.conclude(task, result) {
                    Some(retrying) => return Poll::Ready(retrying),
                    None => continue,
                }
            }
            self.scheduler.yield_turn(cx);
            return Poll::Pending;
        }
    }

    fn elapsed(&self) -> Duration {
        runtime::now() - self.scheduler.epoch
    }

    #[inline]
    fn decide(&mut self) {
        let waits = self.scheduler.policy.stragglers == Stragglers::Wait;
        if self.verdict.is_none() && (self.queue.is_finished() || !waits) {
            self.try_verdict();
        }
    }

    fn try_verdict(&mut self) {
        let Policy { require, stragglers, reviews, .. } = self.scheduler.policy;
        if stragglers == Stragglers::Drain && !self.draining && !self.queue.is_finished() {
            self.drain_if_settled();
        }
        let finished = self.queue.is_finished();
        if stragglers == Stragglers::Drain && !finished {
            return;
        }

        let is_empty = self.queue.total == 0 && self.queue.work.may_be_empty();
        let Some(met) = is_empty.then_some(true).or_else(|| self.met()) else { return };
        let Some(met) = (if reviews { self.review(met) } else { Some(met) }) else { return };

        let detaches = stragglers == Stragglers::Detach && !finished;
        self.set_verdict(match met {
            true if detaches && self.queue.tally.needed(require) == 0 => Verdict::Accepted,
            true => Verdict::Met,
            false if self.expired => Verdict::Expired,
            false => Verdict::Unmet,
        });
        if stragglers == Stragglers::Cancel {
            self.cancel(why_cancelled(met));
        }
    }

    fn set_verdict(&mut self, verdict: Verdict) {
        self.verdict = Some(verdict);
        self.reference = self.queue.votes.leader;
        self.held.drain(..).for_each(|task| self.queue.ended.push_back(task));

        let Tally { succeeded, failed, open, .. } = self.queue.tally;
        debug!(
            self.queue.log,
            "verdict {verdict:?}: {succeeded} succeeded, {failed} failed, {open} open"
        );
    }

    fn drain_if_settled(&mut self) {
        let holds = |met: &bool| !met || !self.scheduler.policy.reviews || self.rejects().1;
        let Some(met) = self.met().filter(holds) else { return };

        self.draining = true;
        let failure = || Failure::new(Cause::Cancelled, why_cancelled(met));
        self.end_where(|_, record, _| record.started.is_none().then(failure));
    }

    /// Whether the requirement is met, once that is settled. Steps alone do not meet it.
    fn met(&self) -> Option<bool> {
        let (tally, results) = (&self.queue.tally, self.results());
        let met = tally.met(self.scheduler.policy.require)?;
        let only_steps = tally.steps > 0 && tally.steps == tally.succeeded;

        if !(met && only_steps && tally.needed(self.scheduler.policy.require) > 0) {
            Some(met)
        } else if results.answering_role() == Role::Required {
            (tally.open == 0).then_some(false)
        } else if results.with_role(Role::Optional).any(|task| results[task].outcome.succeeded()) {
            Some(true)
        } else {
            self.queue.is_finished().then_some(false)
        }
    }

    /// Returns whether the requirement is still met after the review. It is `None` while a task that
    /// is still open could change that.
    fn review(&mut self, met: bool) -> Option<bool> {
        let (require, tally) = (self.scheduler.policy.require, self.queue.tally);
        let state = (tally.succeeded, tally.open);
        if self.reviewed.replace(state) == Some(state) {
            return None;
        }

        let (rejected, is_enough) = self.rejects();
        let holds = met && is_enough;
        if met && !holds && tally.open > 0 && require != Require::All {
            return None;
        }

        if !rejected.is_empty() {
            self.queue.reject(rejected);
        }
        Some(holds)
    }

    /// The successes that a review would reject, and whether enough would be left.
    fn rejects(&self) -> (Vec<(TaskId, Failure)>, bool) {
        let rejected = self.queue.work.review(self.results(), &self.queue.tasks);
        let is_enough = rejected.is_empty()
            || self.queue.without(&rejected).0.met(self.scheduler.policy.require) == Some(true);
        (rejected, is_enough)
    }

    /// Notes whether a task agrees, if it has a vote and there is a reference to compare that with.
    fn mark_agreement(&mut self, task: TaskId) {
        if let Outcome::Responded(response) = &mut self.queue.results[task].outcome {
            response.agrees = match (response.vote, self.reference) {
                (Some(Vote::Void), _) => Some(false),
                (own, reference) => {
                    own.zip(reference).map(|(own, reference)| own == reference.vote)
                }
            };
            if response.vote.is_some() && response.agrees != Some(true) {
                self.uncompared.push_back(task);
            }
        }
    }

    fn next_disagreement(&mut self) -> Option<Event> {
        self.uncompared.front()?;
        self.reference =
            self.reference.or(self.queue.votes.leader.filter(|_| self.queue.is_finished()));
        let VoteGroup { vote, first: (_, leader), .. } = self.reference?;

        let task = std::iter::from_fn(|| self.uncompared.pop_front())
            .find(|&task| self.queue.results[task].vote() != Some(vote))?;
        Some(Event::Disagreed(task, leader))
    }

    /// Ends a task with the result of its attempt, or has it try again. An attempt whose time is up
    /// has no result.
    #[inline(always)]
    fn conclude(&mut self, task: TaskId, result: Option<AttemptResult>) -> Option<Event> {
        let (now, rules, work) = (self.elapsed(), self.queue.rules(task), self.queue.work);
        let attempt =
            self.queue.tasks[task].attempt.as_ref().expect("the task has made an attempt");
        let time_out = || Err(work.time_out(attempt, rules.timeout.unwrap_or_default()));
        let mut result = result.unwrap_or_else(time_out);

        let Record { group, earlier, ref pauses, .. } = self.queue.results[task];
        let (retries, left) =
            (&rules.retries, || self.scheduler.policy.timeout.saturating_sub(now));
        let is_idempotent = || work.is_idempotent(group, self.queue.input(task));
        let retried =
            (earlier as usize + pauses.len()).saturating_sub(W::of_earlier_pages(attempt));
        let pause = (retried < retries.count)
            .then(|| retries.pause(retried, &result, left(), is_idempotent))
            .flatten();
        let spend =
            || retries.budget.as_ref().is_none_or(|it| it.spend(self.scheduler.epoch + now));

        let (pause, release) =
            match work.on_result(attempt, &mut result, pause.filter(|&it| it < left()), spend) {
                Disposition::Retry(pause) if pause < left() => (pause, None),
                Disposition::Continue => (Duration::ZERO, None),
                Disposition::Release(pause, failure) if pause < left() => (pause, Some(failure)),
                _ => {
                    self.end(task, result.into(), now);
                    return None;
                }
            };

        let (record, outcome) = (&mut self.queue.results[task], Outcome::from(result));
        debug!(self.queue.log, "task {:?} retries in {pause:?} after {outcome}", record.label());
        record.pauses.push(now..Duration::MAX);
        match release {
            None => self.scheduler.retry_at(task, now + pause),
            Some(failure) => self.end(task, Outcome::Failed(failure), now),
        }
        Some(Event::Retrying(task, outcome, now + pause))
    }

    /// Ends a task, and lets the next one start without waiting for its stagger.
    #[inline(always)]
    fn end(&mut self, task: TaskId, outcome: Outcome, now: Duration) {
        self.scheduler.stagger = None;
        self.queue.end(task, outcome, now);
    }

    /// Makes the answer due because its timeout has passed. The tasks go on.
    fn expire_answer(&mut self) {
        self.timer = runtime::sleep_until(self.scheduler.epoch + self.scheduler.policy.timeout);
        if self.verdict.is_none() {
            self.set_verdict(Verdict::Expired);
        }
    }

    #[cold]
    fn expire(&mut self, cx: &mut Context) {
        for (task, response) in self.scheduler.stop_reading(cx) {
            self.conclude(task, Some(Ok(response)));
        }
        // A fan-out that drains had its verdict in time.
        self.expired = !self.draining;
        let work = self.queue.work;
        self.end_where(|_, _, task| Some(work.expire(task.attempt.as_ref())));
    }
}

fn why_cancelled(met: bool) -> &'static str {
    if met { "not needed" } else { "the requirement was out of reach" }
}
