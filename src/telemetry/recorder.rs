//! The one place that hears how a fan-out goes.

use std::fmt;
use std::rc::Rc;

use http::StatusCode;

use super::metrics::Counters;
use super::summary::Summary;
use crate::engine::{Outcome, Record, TaskId, Totals};
use crate::log::{Level, Log};
use crate::throttle;

pub struct Recorder<'a> {
    pub log: Log,
    /// Present if any location serves metrics.
    pub counters: Option<&'a Counters>,
    pub summary: Rc<Summary>,
}

/// An attempt that failed.
pub struct Attempt<'a> {
    pub key: &'a str,
    pub outcome: &'a Outcome,
    pub server: Option<Rc<str>>,
    pub target: String,
}

impl fmt::Display for Attempt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task \"{}\" failed: {}", self.key.escape_debug(), self.outcome)?;
        // The message of a failure has the server in it.
        if let (Some(server), Outcome::Replied(_)) = (&self.server, self.outcome) {
            write!(f, " from {server}")?;
        }
        write!(f, ", target: {}", self.target)
    }
}

impl Recorder<'_> {
    /// `last` is asked only of a task that failed.
    pub fn task_ended<'b>(&self, task: TaskId, record: &Record, last: impl Fn() -> Attempt<'b>) {
        self.counters.inspect(|counters| counters.count_task(record));
        self.summary.count(task, record);

        if record.outcome.failed() && throttle::admits(&self.log, Level::Error) {
            self.log.write(Level::Error, format_args!("fanout {}", last()));
        }
    }

    /// The task goes on at once, with another server.
    pub fn failed_over(&self, attempt: &Attempt) {
        self.counters.inspect(|counters| counters.count_failed_attempt(attempt.outcome));
        self.failure(Level::Error, format_args!("fanout attempt of {attempt}"));
    }

    /// The task goes on after a pause.
    pub fn retrying(&self, attempt: &Attempt) {
        self.counters.inspect(|counters| counters.count_retry());
        self.failed_over(attempt);
    }

    pub fn disagreed(&self, task: &Record, with: &Record, location: &str) {
        self.counters.inspect(|counters| counters.count_disagreement());
        let [task, with] = [task, with].map(|it| it.label().escape_debug());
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
    pub fn settled(&self) {
        self.summary.stop_clock();
    }

    pub fn answered(&self, status: StatusCode) {
        self.counters.inspect(|counters| counters.count_request(status));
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
