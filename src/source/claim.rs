//! A claim is the set of stored tasks that one fan-out holds. It saves their progress in the spool, and
//! gives back the unfinished ones when it is dropped.

use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;

use crate::engine::{Record, TaskId};
use crate::format;
use crate::limit::Permit;
use crate::response::{Cause, Failure, Outcome, Vote};
use crate::spool::{self, Agreed, Claimed, Progress, Spool, TaskState, Tried};

pub struct Claim {
    /// The id that the client gets for a new job.
    pub id: Option<Rc<str>>,
    /// Says whether the server could take the first attempt that has ended.
    pub was_taken: Option<bool>,
    spool: &'static Spool,
    /// The names in `fanout_report_headers`.
    headers: &'static [String],
    job: i64,
    earlier: Earlier,
    /// An entry is `None` once its task has ended or has been given back.
    tasks: Vec<Option<Held>>,
}

/// Describes the past of a task that comes from the spool. A new job has the default.
#[derive(Default)]
struct Earlier {
    /// The task's own number in its job.
    number: usize,
    age: Duration,
    started: Option<Duration>,
    sent: bool,
}

struct Held {
    lane: i64,
    /// The task's latest retry is due at this time.
    due: i64,
    _permit: Option<Rc<Permit>>,
}

impl Claim {
    /// Claims a new job, whose open tasks have `lanes`.
    pub fn new(
        spool: &'static Spool,
        headers: &'static [String],
        job: i64,
        lanes: Vec<Option<i64>>,
    ) -> Self {
        let held = |lane| Held { lane, due: 0, _permit: None };
        let tasks = lanes.into_iter().map(|lane| lane.map(held)).collect();
        Self { id: None, was_taken: None, spool, headers, job, earlier: Earlier::default(), tasks }
    }

    pub fn resume(spool: &'static Spool, headers: &'static [String], task: &Claimed) -> Self {
        let mut claim = Self::new(spool, headers, task.job, vec![Some(task.lane)]);
        let (number, started) = (task.number, task.started.map(Duration::from_millis));
        claim.earlier = Earlier { number, age: Duration::ZERO, started, sent: task.sent };
        claim
    }

    /// Notes that the fan-out starts now, and that its job started at `created`.
    pub fn count_from(&mut self, created: i64) {
        self.earlier.age = Duration::from_millis((spool::now() - created).max(0) as u64);
    }

    /// Returns a test of whether a task may go on in memory. The tasks of one lane share the permit
    /// that `enter` gives for it.
    pub fn enter_lanes(
        &mut self,
        enter: impl Fn(i64) -> Option<Permit>,
    ) -> impl FnMut(TaskId) -> bool {
        let mut permits = HashMap::default();
        move |task| {
            let Some(Held { lane, _permit: own, .. }) = &mut self.tasks[task] else { return false };
            own.clone_from(permits.entry(*lane).or_insert_with(|| enter(*lane).map(Rc::new)));
            own.is_some()
        }
    }

    /// `sent` says whether the attempt that ended in `outcome` may have reached a server.
    pub fn retrying(
        &mut self,
        task: TaskId,
        record: &Record,
        outcome: &Outcome,
        resume: Duration,
        sent: bool,
    ) {
        let (Some(held), Some(pause)) = (&mut self.tasks[task], record.pauses.last()) else {
            return;
        };
        let due = spool::now() + (resume - pause.start).as_millis() as i64;
        held.due = due;
        self.was_taken.get_or_insert(was_taken(outcome));

        let is_refusal = matches!(outcome, Outcome::Failed(it) if it.is_refusal(sent));
        let message = match outcome {
            Outcome::Failed(failure) => format!("{}: {}", failure.cause.name(), failure.message()),
            _ => outcome.to_string(),
        };
        let message = format!("waits for a retry after {message}");
        let shown = Record {
            outcome: Outcome::Failed(Failure::new(Cause::HandedOver, message)),
            ended: pause.start,
            sent: sent || outcome.response().is_some(),
            ..record.clone()
        };
        let state =
            if record.outcome.is_handed_over() { TaskState::Due(due) } else { TaskState::Held };
        let attempts = shown.attempts() - usize::from(is_refusal);
        self.save(task, state, shown.sent, Some(self.tried(shown, attempts)));
    }

    pub fn ended(&mut self, task: TaskId, record: &Record) {
        self.was_taken = self.was_taken.or(record.started.map(|_| was_taken(&record.outcome)));
        if record.outcome.is_handed_over() {
            return self.give_back(task, record.sent);
        }
        let tried = self.tried(record.clone(), record.attempts());
        self.save(task, TaskState::Ended(record.outcome.succeeded()), record.sent, Some(tried));
    }

    pub fn give_back(&mut self, task: TaskId, sent: bool) {
        if let Some(held) = &self.tasks[task] {
            self.save(task, TaskState::Due(held.due.max(spool::now())), sent, None);
        }
    }

    /// Makes the stored result, whose times count from the start of the whole job.
    fn tried(&self, mut record: Record, attempts: usize) -> Tried {
        let Earlier { age, started, sent, .. } = self.earlier;
        record.started = started.or(record.started.map(|own| age + own));
        record.earlier = attempts.saturating_sub(record.started.is_some().into()) as u32;
        record.ended += age;
        record.sent |= sent;
        record.pauses.clear();

        let result = format::result(&record, Some(if record.hidden { &[] } else { self.headers }));
        let agreed = match record.outcome.success().map(|it| (it.vote, it.agrees)) {
            Some((Some(Vote::For(digest)), Some(true))) => {
                Some(Agreed { digest, key: record.label().into() })
            }
            _ => None,
        };
        Tried { attempts, started: record.started.map(|it| it.as_millis() as u64), result, agreed }
    }

    fn save(&mut self, task: TaskId, state: TaskState, sent: bool, tried: Option<Tried>) {
        let Some(Held { lane, .. }) = self.tasks[task] else { return };
        if state != TaskState::Held {
            self.tasks[task] = None;
        }
        let (job, number) = (self.job, self.earlier.number + task);
        self.spool.save(Progress { job, number, lane, state, sent, tried });
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        (0..self.tasks.len()).for_each(|task| self.give_back(task, true));
    }
}

/// Returns true if the server has answered, and has not said that it is overloaded or failing.
fn was_taken(outcome: &Outcome) -> bool {
    outcome.response().is_some_and(|it| it.ok || !matches!(it.meaning().as_u16(), 429 | 500..))
}
