//! The one place that hears how a fan-out goes.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;

use http::StatusCode;

use super::counters::LocationCounters;
use super::span::Trace;
use super::summary::Summary;
use super::timeline::AttemptLog;
use super::watch::Watch;
use crate::engine::{self, Record, Results, TaskId, Totals};
use crate::log::{Level, Log};
use crate::response::Outcome;
use crate::throttle;

pub struct Recorder<'a> {
    pub log: Log,
    /// Present if any location serves metrics.
    pub counters: Option<&'a LocationCounters<'a>>,
    pub summary: Rc<Summary>,
    pub watch: Option<Box<Watch<'a>>>,
    /// Whether what ends from now on has outlived the answer, or the client.
    pub detached: Cell<bool>,
}

/// What the error log says of an attempt that failed.
pub struct Failed<'a> {
    pub key: &'a str,
    pub outcome: &'a Outcome,
    pub server: Option<Rc<str>>,
    pub target: String,
}

impl fmt::Display for Failed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task \"{}\" failed: {}", self.key.escape_debug(), self.outcome)?;
        // The message of a failure has the server in it.
        if let (Some(server), Outcome::Responded(_)) = (&self.server, self.outcome) {
            write!(f, " from {server}")?;
        }
        write!(f, ", target: {}", self.target)
    }
}

impl<'a> Recorder<'a> {
    /// Makes one that writes only to the error log.
    pub fn new(log: Log) -> Self {
        let summary = Summary::new(false).into();
        Self { log, counters: None, summary, watch: None, detached: Cell::new(false) }
    }

    pub fn trace(&self) -> Option<&Trace<'a>> {
        self.watch.as_ref()?.trace.as_ref()
    }

    /// The request's id, and a `traceparent` and a `tracestate` for what follows from this fan-out.
    /// Empty where nobody watches.
    pub fn lineage(&self) -> [String; 3] {
        self.watch.as_ref().map(|watch| watch.lineage()).unwrap_or_default()
    }

    /// Whether it makes a line or a span of each attempt, which must then be timed.
    pub fn wants_attempts(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.records())
    }

    /// Hears of each attempt that has failed, and where they are timed, of all and of a task that
    /// made none.
    pub fn attempt_ended(&self, attempt: Option<&AttemptLog>, outcome: &Outcome) {
        if outcome.failed() && attempt.is_none_or(|attempt| attempt.timing.number > 0) {
            self.counters.inspect(|counters| counters.count_failed_attempt(outcome));
        }
        if let Some((watch, attempt)) = self.watch.as_ref().zip(attempt) {
            watch.add(attempt, outcome, self.detached.get() && !attempt.is_answer);
        }
    }

    /// `last` is asked only of a task that failed.
    pub fn task_ended<'b>(&self, task: TaskId, record: &Record, last: impl Fn() -> Failed<'b>) {
        self.counters.inspect(|counters| counters.count_task(record));
        self.summary.count(task, record);
        self.watch.as_ref().inspect(|it| it.totals.set(it.totals.get().with(&record.outcome)));

        if record.outcome.failed() && throttle::admits(&self.log, Level::Error) {
            self.log.write(Level::Error, format_args!("fanout {}", last()));
        }
    }

    /// The task goes on at once, with another server.
    pub fn failed_over(&self, attempt: &Failed) {
        self.failure(Level::Error, format_args!("fanout attempt of {attempt}"));
    }

    /// The task goes on after a pause.
    pub fn retrying(&self, attempt: &Failed) {
        self.counters.inspect(|counters| counters.count_retry());
        self.failed_over(attempt);
    }

    /// Writes out the lines that it has gathered. Before nginx has control again.
    pub fn flush(&self) {
        self.watch.as_ref().inspect(|watch| watch.flush());
    }

    pub fn disagreed(&self, task: &str, with: &str, location: &str) {
        self.counters.inspect(|counters| counters.count_disagreement());
        let [task, with] = [task, with].map(|key| engine::label(key).escape_debug());
        self.failure(
            Level::Warn,
            format_args!(
                "fanout task \"{task}\" disagrees with \"{with}\", location: \"{location}\""
            ),
        );
    }

    pub fn failure(&self, level: Level, message: fmt::Arguments) {
        if throttle::admits(&self.log, level) {
            self.log.write(level, message);
        }
    }

    /// The answer is due, or the client has left without it.
    pub fn settled(&self, results: &Results) {
        self.summary.settle(results);
        self.flush();
    }

    pub fn answered(&self, status: StatusCode) {
        self.counters.inspect(|counters| counters.count_request(status));
        self.watch.as_ref().inspect(|watch| watch.status.set(Some(status)));
    }

    pub fn detached_work_ended(&self, totals: Totals, location: &str) {
        let Totals { succeeded, failed, unfinished } = totals;
        let is_failure = failed + unfinished > 0;
        if is_failure && !throttle::admits(&self.log, Level::Warn) {
            return;
        }
        self.log.write(
            if is_failure { Level::Warn } else { Level::Notice },
            format_args!(
                "detached fanout finished: {succeeded} succeeded, {failed} failed, \
                 {unfinished} cancelled, location: \"{location}\""
            ),
        );
    }
}
