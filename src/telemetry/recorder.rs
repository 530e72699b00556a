//! The one place that hears how a fan-out goes.

use std::rc::Rc;

use http::StatusCode;

use super::metrics::Counters;
use super::summary::Summary;
use crate::engine::{Record, TaskId, Totals};
use crate::log::{Level, Log};

pub struct Recorder<'a> {
    pub log: Log,
    /// Present if any location serves metrics.
    pub counters: Option<&'a Counters>,
    pub summary: Rc<Summary>,
}

impl Recorder<'_> {
    /// `target` is asked only of a task that failed.
    pub fn task_ended(&self, task: TaskId, record: &Record, target: impl FnOnce() -> String) {
        self.counters.inspect(|counters| counters.count_task(record));
        self.summary.count(task, record);

        if record.outcome.failed() {
            let (key, cause, target) = (record.key.escape_debug(), &record.outcome, target());
            self.log.write(
                Level::Error,
                format_args!("fanout task \"{key}\" failed: {cause}, target: {target}"),
            );
        }
    }

    /// The answer is due, or the client has left without it.
    pub fn settled(&self, status: StatusCode) {
        self.summary.stop_clock();
        self.counters.inspect(|counters| counters.count_request(status));
    }

    pub fn detached_work_ended(&self, totals: Totals, location: &str) {
        let Totals { succeeded, failed, unfinished } = totals;
        self.log.write(
            if failed + unfinished > 0 { Level::Warn } else { Level::Notice },
            format_args!(
                "detached fanout finished: {succeeded} succeeded, {failed} failed, \
                 {unfinished} cancelled, location: \"{location}\""
            ),
        );
    }
}
