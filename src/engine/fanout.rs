//! One fan-out: runners take tasks from the queue until the policy or the deadline ends it.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::body::Body;
use super::clock::Clock;
use super::failure::{Cause, Failure};
use super::outcome::{Outcome, Response};
use super::policy::{Policy, Require, Stragglers, Tally, Verdict};
use super::queue::Queue;
use super::results::{Record, Results, Role, TaskId};
use super::runners::SharedRunners;
use super::scheduler::{Scheduler, next};
use super::timing::Timing;
use super::votes::VoteGroup;
use super::work::{Attempts, Plan, Work};
use crate::log::{Log, debug};

/// How long a stored task waits that the worker has turned away. That is not one of its retries.
const POSTPONED: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Event {
    /// An attempt has ended in this, and the task will make another at that time.
    Retrying(TaskId, Outcome, Duration),
    /// A task has its outcome. Once for each task.
    Ended(TaskId),
    /// The value of the first task is not that of the second, which speaks for the most. After `Ended`.
    Disagreed(TaskId, TaskId),
    /// A task had to wait because the worker has no spare runner. At most once.
    Starved,
    /// The answer is due, and the results holds what it should say. Once.
    Decided(Verdict),
    /// Every task has ended. Last, and repeated if the fan-out is polled again.
    Finished,
}

pub struct Fanout<'a, W: Work> {
    work: &'a W,
    log: &'a Log,
    policy: Policy,
    queue: Queue<'a, W>,
    scheduler: Scheduler<'a, W>,
    epoch: Instant,
    /// It runs until the answer's timeout if that comes first, and then until the fan-out's.
    deadline: <W::Clock as Clock>::Sleep,
    times_answer: bool,
    starved: bool,
    expired: bool,
    draining: bool,
    /// Whether a task that would pause is handed over.
    hands_over: bool,
    /// Successes whose end is not announced until they have been reviewed and compared.
    held: Vec<TaskId>,
    /// What the others are compared with: the leader at the verdict, or if there was none, at the end.
    standard: Option<VoteGroup>,
    uncompared: VecDeque<TaskId>,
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
        let answer_timeout = policy.answer_timeout.filter(|&time| time < policy.limit());
        Self {
            work,
            log,
            policy,
            queue: Queue::new(work, plan, log),
            scheduler: Scheduler::new(work, policy, epoch, shared),
            epoch,
            deadline: W::Clock::sleep_until(epoch + answer_timeout.unwrap_or(policy.limit())),
            times_answer: answer_timeout.is_some(),
            starved: false,
            expired: false,
            draining: false,
            hands_over: false,
            held: Vec::new(),
            standard: None,
            uncompared: VecDeque::new(),
            reviewed: None,
            verdict: None,
            announced: false,
        }
    }

    pub fn results(&self) -> &Results {
        &self.queue.results
    }

    /// The tasks that have no outcome yet.
    pub fn pending(&self) -> usize {
        self.queue.open
    }

    /// Those of them that wait: for their turn, for another task, or to try again.
    pub fn waiting(&self) -> usize {
        self.queue.open.saturating_sub(self.scheduler.running())
    }

    /// What the times in the results count from.
    pub fn epoch(&self) -> Instant {
        self.epoch
    }

    pub fn set_timings(&mut self, task: TaskId, timings: Box<[Timing]>) {
        self.queue.results[task].timings = timings;
    }

    pub fn set_job(&mut self, id: Option<Rc<str>>) {
        self.queue.results.job = id;
    }

    /// Before the first poll.
    pub fn set_earlier_attempts(&mut self, task: TaskId, attempts: u32) {
        self.queue.results[task].earlier = attempts;
    }

    /// Takes a task's body out of the results. It counts against its budget until it is dropped.
    pub fn take_body(&mut self, task: TaskId) -> Body {
        match &mut self.queue.results[task].outcome {
            Outcome::Responded(response) => std::mem::take(&mut response.body),
            _ => Body::default(),
        }
    }

    /// A task's record, with the body that `take_body` takes.
    pub fn take_record(&mut self, task: TaskId) -> Record {
        let (body, mut record) = (self.take_body(task), self.queue.results[task].clone());
        if let Outcome::Responded(response) = &mut record.outcome {
            response.body = body;
        }
        record
    }

    /// The results as it stands, with every body.
    pub fn take_results(&mut self) -> Results {
        let results = self.queue.results.clone();
        (0..results.len()).for_each(|task| drop(self.take_body(task)));
        results
    }

    /// None for a result that stands for tasks which never became known.
    pub fn input(&self, task: TaskId) -> Option<&W::Input> {
        self.queue.input(task)
    }

    /// While paused, tasks in flight go on and no other starts.
    pub fn pause(&mut self, paused: bool) {
        self.scheduler.paused = paused;
    }

    /// Ends every remaining task as cancelled, closing its connection.
    pub fn cancel(&mut self, reason: &str) {
        self.abandon(|_, _| Failure::new(Cause::Cancelled, reason));
    }

    /// Under `Stragglers::Persist`. Ends as handed over each task that waits for a retry, now or later,
    /// and each other that it is not told to `keep`.
    pub fn hand_over(&mut self, mut keep: impl FnMut(TaskId, &Record) -> bool) {
        self.hands_over = true;
        self.queue
            .hand_over(self.elapsed(), |task, record| record.is_pausing() || !keep(task, record));
        self.scheduler.remove(|task| self.queue.results[task].outcome.is_handed_over());
    }

    pub fn poll_event(&mut self, cx: &mut Context) -> Poll<Event> {
        loop {
            self.decide();

            if let Some(task) = self.queue.ended.pop_front() {
                let is_provisional =
                    |response: &Response| self.work.reviews() || response.vote.is_some();
                let success = self.results()[task].outcome.success();
                if self.verdict.is_none() && success.is_some_and(is_provisional) {
                    self.held.push(task);
                    continue;
                }
                self.mark(task);
                return Poll::Ready(Event::Ended(task));
            }
            if let Some(event) = self.next_disagreement() {
                return Poll::Ready(event);
            }
            if let Some(verdict) = self.verdict.filter(|_| !self.announced) {
                self.announced = true;
                let now = self.elapsed();
                self.queue.results.stamp_pending(now);
                return Poll::Ready(Event::Decided(verdict));
            }
            if self.queue.is_finished() {
                self.scheduler.clear();
                return Poll::Ready(Event::Finished);
            }
            if self.deadline.poll_unpin(cx).is_ready() {
                match std::mem::take(&mut self.times_answer) {
                    true => self.expire_answer(),
                    false => self.expire(cx),
                }
                continue;
            }
            if let Some((group, found)) = next(&mut self.queue.lookups, cx) {
                self.queue.resolve(group, found, self.elapsed());
                continue;
            }
            let starving = self.scheduler.poll_start(cx, &mut self.queue).is_pending();
            if starving && !std::mem::replace(&mut self.starved, true) {
                return Poll::Ready(Event::Starved);
            }
            if let Some((task, result)) = self.scheduler.next_result(cx) {
                match self.conclude(task, result) {
                    Some(retrying) => return Poll::Ready(retrying),
                    None => continue,
                }
            }
            self.scheduler.rest(cx);
            return Poll::Pending;
        }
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
        let empty = finished && self.results().iter().next().is_none() && self.work.may_be_empty();
        let Some(met) = empty.then_some(true).or_else(|| self.met()) else { return };
        let Some(met) = (if self.work.reviews() { self.review(met) } else { Some(met) }) else {
            return;
        };

        let detaches = stragglers.detaches() && !finished;
        let verdict = match met {
            true if detaches && self.queue.tally.needed(require) == 0 => Verdict::Accepted,
            true => Verdict::Met,
            false if self.expired => Verdict::Expired,
            false => Verdict::Unmet,
        };
        self.set_verdict(verdict);
        if stragglers == Stragglers::Cancel {
            self.cancel(why_cancelled(met));
        }
    }

    fn set_verdict(&mut self, verdict: Verdict) {
        self.verdict = Some(verdict);
        self.standard = self.queue.votes.leader;
        self.queue.ended.extend(self.held.drain(..));

        let Tally { succeeded, failed, open, .. } = self.queue.tally;
        debug!(
            self.log,
            "verdict {verdict:?}: {succeeded} succeeded, {failed} failed, {open} open"
        );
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
        let (tally, results) = (&self.queue.tally, self.results());
        let met = tally.met(self.policy.require)?;
        let only_steps = tally.steps > 0 && tally.steps == tally.succeeded;

        if !(met && only_steps && tally.needed(self.policy.require) > 0) {
            Some(met)
        } else if results.answering_role() == Role::Required {
            (tally.open == 0).then_some(false)
        } else if results.with_role(Role::Optional).any(|task| results[task].outcome.succeeded()) {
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

        if !rejected.is_empty() {
            self.queue.reject(rejected);
        }
        Some(holds)
    }

    /// The successes that a review would reject, and whether enough would be left.
    fn rejects(&self) -> (Vec<(TaskId, Failure)>, bool) {
        let rejected = self.work.review(self.results());
        let is_enough = rejected.is_empty()
            || self.queue.without(&rejected).0.met(self.policy.require) == Some(true);
        (rejected, is_enough)
    }

    /// Notes whether a task agrees, if it has a vote.
    fn mark(&mut self, task: TaskId) {
        if let Outcome::Responded(response) = &mut self.queue.results[task].outcome {
            response.agrees =
                response.vote.map(|own| self.standard.is_some_and(|it| it.vote == own));
            self.uncompared.extend((response.agrees == Some(false)).then_some(task));
        }
    }

    fn next_disagreement(&mut self) -> Option<Event> {
        self.uncompared.front()?;
        self.standard =
            self.standard.or(self.queue.votes.leader.filter(|_| self.queue.is_finished()));
        let VoteGroup { vote, first: (_, speaker), .. } = self.standard?;

        let task = std::iter::from_fn(|| self.uncompared.pop_front())
            .find(|&task| self.queue.results[task].vote() != Some(vote))?;
        Some(Event::Disagreed(task, speaker))
    }

    /// Ends a task with the result of its last attempt, or has it try again.
    fn conclude(&mut self, task: TaskId, result: Result<Box<Response>, Failure>) -> Option<Event> {
        let (now, retries) = (self.elapsed(), &self.queue.rules(task).retries);
        let Record { group, earlier, ref pauses, .. } = self.queue.results[task];
        let idempotent =
            || self.input(task).is_some_and(|input| self.work.idempotent(group, input));

        let (attempts, is_stored) =
            (self.work.attempts(), self.policy.stragglers == Stragglers::Persist);
        let is_refused =
            is_stored && result.as_ref().is_err_and(|it| it.is_refusal(attempts.sent(task)));
        let pause = match is_refused {
            true => Some(POSTPONED),
            false => {
                let left = self.policy.limit().saturating_sub(now);
                retries.pause(earlier as usize + pauses.len(), &result, left, idempotent)
            }
        };
        let resume = pause.map(|it| now.saturating_add(it)).filter(|&it| it < self.policy.limit());
        let pauses_here = resume.is_some()
            && !(is_refused || self.hands_over)
            && retries.budget.as_ref().is_none_or(|budget| budget.spend(self.epoch + now));

        let outcome = match result {
            Ok(response) => Outcome::Responded(response),
            Err(failure) => Outcome::Failed(failure.at(attempts.server(task).as_deref())),
        };
        let Some(resume) = resume.filter(|_| pauses_here || is_stored) else {
            self.end(task, outcome, now);
            return None;
        };

        let record = &mut self.queue.results[task];
        debug!(self.log, "task {:?} retries in {:?} after {outcome}", record.label(), resume - now);
        record.pauses.push(now..Duration::MAX);
        match pauses_here {
            true => self.scheduler.retry_at(task, resume),
            false => self.end(task, Outcome::Failed(Failure::handed_over()), now),
        }
        Some(Event::Retrying(task, outcome, resume))
    }

    fn end(&mut self, task: TaskId, outcome: Outcome, now: Duration) {
        self.scheduler.skip_stagger();
        self.queue.end(task, outcome, now);
    }

    /// The client has waited long enough. The tasks go on.
    fn expire_answer(&mut self) {
        self.deadline = W::Clock::sleep_until(self.epoch + self.policy.limit());
        if self.verdict.is_none() {
            self.set_verdict(Verdict::Expired);
        }
    }

    fn expire(&mut self, cx: &mut Context) {
        for (task, response) in self.scheduler.stop_reading(cx) {
            self.end(task, Outcome::Responded(response), self.elapsed());
        }

        // A fan-out that drains had its verdict in time.
        self.expired = !self.draining;
        let (limit, attempts, now) = (self.policy.timeout, self.work.attempts(), W::Clock::now());
        let is_clients = self.policy.limit() < limit;
        let name = match is_clients {
            true => "the client's timeout".into(),
            // A task from the spool has only what is left of it.
            false if self.hands_over => "fanout_timeout".into(),
            false => format!("fanout_timeout ({limit:?})"),
        };

        self.abandon(|task, record| {
            // Only the operator's limit judges servers, or a client could have them all left out.
            if !is_clients {
                attempts.time_out(task, now, limit);
            }
            let what = if record.started.is_some() {
                attempts.lacks(task).unwrap_or("no response")
            } else {
                "not started"
            };
            Failure::new(Cause::Timeout, format!("{what} within {name}"))
                .at(attempts.server(task).as_deref())
        });
    }

    fn abandon(&mut self, failure: impl Fn(TaskId, &Record) -> Failure) {
        self.scheduler.clear();
        self.queue.abandon(self.elapsed(), |task, record| Some(failure(task, record)));
    }
}

fn why_cancelled(met: bool) -> &'static str {
    if met { "not needed" } else { "the requirement was out of reach" }
}
