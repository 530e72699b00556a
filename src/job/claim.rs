//! The stored tasks that one fan-out holds. It tells the spool how they go, and gives back what is
//! left when it is dropped.

use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;

use super::seats::{Seat, Seats};
use crate::engine::{Cause, Failure, Outcome, Record, TaskId};
use crate::format;
use crate::spool::{self, Claimed, Progress, Spool, TaskState, Tried};

pub struct Claim<'a> {
    spool: &'a Spool,
    /// Of `fanout_report_headers`.
    headers: &'a [String],
    job: i64,
    earlier: Earlier,
    /// None for a task that has ended, or has been given back.
    tasks: Vec<Option<Held<'a>>>,
}

/// What came before this fan-out, if its one task is from the spool.
#[derive(Default)]
struct Earlier {
    /// The task's own number in its job.
    number: usize,
    age: Duration,
    started: Option<Duration>,
    sent: bool,
}

struct Held<'a> {
    lane: i64,
    /// Of its latest retry.
    due: i64,
    _seat: Option<Rc<Seat<'a>>>,
}

impl<'a> Claim<'a> {
    /// Of a new job, whose open tasks have `lanes`.
    pub fn new(spool: &'a Spool, headers: &'a [String], job: i64, lanes: Vec<Option<i64>>) -> Self {
        let held = |lane| Held { lane, due: 0, _seat: None };
        let tasks = lanes.into_iter().map(|lane| lane.map(held)).collect();
        Self { spool, headers, job, earlier: Earlier::default(), tasks }
    }

    pub fn resume(spool: &'a Spool, headers: &'a [String], task: &Claimed) -> Self {
        let mut claim = Self::new(spool, headers, task.job, vec![Some(task.lane)]);
        let (number, started) = (task.number, task.started.map(Duration::from_millis));
        claim.earlier = Earlier { number, age: Duration::ZERO, started, sent: task.sent };
        claim
    }

    /// Hears that the fan-out starts now, and its job did at `created`.
    pub fn count_from(&mut self, created: i64) {
        self.earlier.age = Duration::from_millis((spool::now() - created).max(0) as u64);
    }

    /// Says of each task whether it may go on in memory. Those of one lane share a seat.
    pub fn seat(&mut self, seats: &'a Seats) -> impl FnMut(TaskId) -> bool {
        let mut own = HashMap::default();
        move |task| {
            let Some(Held { lane, _seat: seat, .. }) = &mut self.tasks[task] else { return false };
            seat.clone_from(own.entry(*lane).or_insert_with(|| seats.take(*lane).map(Rc::new)));
            seat.is_some()
        }
    }

    /// `sent` is whether the attempt that ended in `outcome` may have reached a server.
    pub fn retrying(
        &mut self,
        task: TaskId,
        record: &Record,
        outcome: &Outcome,
        resume: Duration,
        sent: bool,
    ) {
        let Some((held, pause)) = self.tasks[task].as_mut().zip(record.pauses.last()) else {
            return;
        };
        let due = spool::now() + (resume - pause.start).as_millis() as i64;
        held.due = due;

        let is_refusal = matches!(outcome, Outcome::Failed(it) if it.is_refusal(sent));
        let message = match outcome {
            Outcome::Failed(Failure { cause, message, .. }) => {
                format!("{}: {message}", cause.name())
            }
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
        match record.outcome.is_handed_over() {
            true => self.give_back(task, record.sent),
            false => {
                let tried = self.tried(record.clone(), record.attempts());
                self.save(
                    task,
                    TaskState::Ended(record.outcome.succeeded()),
                    record.sent,
                    Some(tried),
                );
            }
        }
    }

    pub fn give_back(&mut self, task: TaskId, sent: bool) {
        if let Some(held) = &self.tasks[task] {
            self.save(task, TaskState::Due(held.due.max(spool::now())), sent, None);
        }
    }

    /// With the times of the whole job.
    fn tried(&self, mut record: Record, attempts: usize) -> Tried {
        let Earlier { age, started, sent, .. } = self.earlier;
        record.started = started.or(record.started.map(|own| age + own));
        record.earlier = attempts.saturating_sub(record.started.is_some().into()) as u32;
        record.ended += age;
        record.sent |= sent;
        record.pauses.clear();

        let result = format::result(&record, Some(if record.hidden { &[] } else { self.headers }));
        Tried { attempts, started: record.started.map(|it| it.as_millis() as u64), result }
    }

    fn save(&mut self, task: TaskId, state: TaskState, sent: bool, tried: Option<Tried>) {
        let Some(Held { lane, .. }) = self.tasks[task] else { return };
        self.tasks[task].take_if(|_| state != TaskState::Held);
        let (job, number) = (self.job, self.earlier.number + task);
        self.spool.save(Progress { job, number, lane, state, sent, tried });
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        (0..self.tasks.len()).for_each(|task| self.give_back(task, true));
    }
}
