//! Tells the recorder of each attempt and each task that ends.

use std::rc::Rc;
use std::time::Duration;

use super::workload::Workload;
use crate::engine::{Arrival, Attempts, Fanout, Outcome, TaskId};
use crate::telemetry::{Failed, Recorder};

pub struct Reporter<'a, W> {
    pub workload: &'a W,
    pub recorder: &'a Recorder<'a>,
}

impl<W: Workload> Reporter<'_, W> {
    pub fn failovers(&self, fanout: &Fanout<W>) {
        while let Some((task, outcome, attempt)) = self.workload.tries().take_failover() {
            self.recorder.attempt_ended(attempt.as_deref(), &outcome);
            self.recorder.failed_over(&self.failed(fanout, task, &outcome));
        }
    }

    pub fn retrying(&self, fanout: &Fanout<W>, task: TaskId, outcome: &Outcome) {
        let pause = fanout.results()[task].pauses.last().expect("a retry comes after a pause");
        self.end_attempt(fanout, task, pause.start, outcome);
        self.recorder.retrying(&self.failed(fanout, task, outcome));
    }

    pub fn ended(&self, fanout: &mut Fanout<W>, task: TaskId) {
        let record = &fanout.results()[task];
        // One that is handed over has not ended, though its attempt may have.
        if !record.outcome.is_handed_over() {
            self.recorder.task_ended(task, record, || self.failed(fanout, task, &record.outcome));
        } else if !record.was_attempting() {
            return;
        }
        // A success that was not timed leaves nothing more to say.
        if self.workload.tries().stopwatch.is_some() || !record.outcome.succeeded() {
            self.end_last_attempt(fanout, task);
        }
    }

    /// For an answer that shows tasks which go on.
    pub fn pending(&self, fanout: &mut Fanout<W>) {
        let results = fanout.results();
        let running = results.ids().filter(|&task| results[task].started.is_some());
        let running = running.filter(|&task| matches!(results[task].outcome, Outcome::Pending));
        Vec::from_iter(running).into_iter().for_each(|task| self.keep_timings(fanout, task));
    }

    #[cold]
    fn end_last_attempt(&self, fanout: &mut Fanout<W>, task: TaskId) {
        let (results, stopwatch) = (fanout.results(), self.workload.tries().stopwatch.as_ref());
        let record = &results[task];

        let made_none = stopwatch.filter(|_| record.started.is_none());
        made_none.inspect(|stopwatch| stopwatch.start(task, record, results.queued(record.group)));
        // One whose body is streamed ends with that.
        let streams = record.outcome.success().is_some_and(|it| it.arrival != Arrival::Whole);
        if made_none.is_some() || record.was_attempting() && !streams {
            self.end_attempt(fanout, task, record.ended, &record.outcome);
        }
        self.keep_timings(fanout, task);
    }

    fn keep_timings(&self, fanout: &mut Fanout<W>, task: TaskId) {
        if let Some(stopwatch) = &self.workload.tries().stopwatch {
            fanout.set_timings(task, stopwatch.timings(task, fanout.results()[task].ended));
        }
    }

    fn end_attempt(&self, fanout: &Fanout<W>, task: TaskId, end: Duration, outcome: &Outcome) {
        let stopwatch = self.workload.tries().stopwatch.as_ref();
        let mut attempt = stopwatch.and_then(|stopwatch| stopwatch.stop(task, end, outcome));

        // Its request was never made.
        let unmade = attempt.as_mut().filter(|it| it.request.is_none());
        if let Some(attempt) = unmade.filter(|_| self.recorder.wants_attempts()) {
            let group = fanout.results()[task].group;
            attempt.request = self.workload.describe(group, fanout.input(task)).ok().map(Rc::new);
        }
        self.recorder.attempt_ended(attempt.as_deref(), outcome);
    }

    fn failed<'b>(&self, fanout: &'b Fanout<W>, task: TaskId, outcome: &'b Outcome) -> Failed<'b> {
        let record = &fanout.results()[task];
        let target = self.workload.describe(record.group, fanout.input(task));
        let target = target.map_or_else(|written| written, |label| label.to_string());
        Failed { key: record.label(), outcome, server: self.workload.tries().server(task), target }
    }
}
