//! Passes the events of one fan-out on to the logs, the metrics, the trace and the variables.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::StatusCode;

use super::counters::{Counters, LocationCounters, outcome_index};
use super::span::Trace;
use super::summary::Summary;
use super::task_log::{TaskLog, common_members};
use super::timeline::AttemptLog;
use super::trace_context::span_id;
use crate::engine::{self, Record, Results, TaskId, Totals};
use crate::log::{Level, Log};
use crate::response::Outcome;
use crate::throttle;

pub struct Recorder<'a> {
    pub log: Log,
    /// This is `None` unless some location serves metrics.
    pub counters: Option<&'a LocationCounters<'a>>,
    pub summary: Rc<Summary>,
    pub watch: Option<Box<Watch<'a>>>,
    /// Whether the answer has been sent or the client has left, so that later work is detached.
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
    /// Makes a recorder that writes only to the error log.
    pub fn new(log: Log) -> Self {
        let summary = Summary::new(false).into();
        Self { log, counters: None, summary, watch: None, detached: Cell::new(false) }
    }

    pub fn trace(&self) -> Option<&Trace<'a>> {
        self.watch.as_ref()?.trace.as_ref()
    }

    /// Returns the request's id, and a `traceparent` and a `tracestate` for later work to use.
    /// All three are empty if the fan-out has no `Watch`.
    pub fn correlation_ids(&self) -> [String; 3] {
        let Some(watch) = &self.watch else { return Default::default() };
        let trace = watch.trace.as_ref();
        let (span, flags) = trace.map_or((span_id(), 0), |it| (it.id, it.context.flags));
        let parent = watch.trace_id.map(|id| format!("00-{id:032x}-{span:016x}-{flags:02x}"));
        let state = trace.map(|it| it.context.state.clone());
        [watch.request_id.clone(), parent.unwrap_or_default(), state.unwrap_or_default()]
    }

    /// Whether each attempt gets a log line or a span, and so must be timed.
    pub fn wants_attempts(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| !watch.logs.is_empty() || watch.sampled().is_some())
    }

    /// Is called for each failed attempt. If attempts are timed, it is called for all of them,
    /// and also for a task that made none.
    pub fn attempt_ended(&self, attempt: Option<&AttemptLog>, outcome: &Outcome) {
        if outcome.failed() && attempt.is_none_or(|attempt| attempt.timing.number > 0) {
            self.count(|counters| &counters.failed_attempts[outcome_index(outcome)]);
        }
        if let Some((watch, attempt)) = self.watch.as_ref().zip(attempt) {
            watch.add(attempt, outcome, self.detached.get() && !attempt.is_answer);
        }
    }

    /// `last` describes the task's last attempt. It is called only if the task failed.
    #[inline(always)]
    pub fn task_ended<'b>(&self, task: TaskId, record: &Record, last: impl Fn() -> Failed<'b>) {
        self.counters.inspect(|counters| counters.count_task(record));
        self.summary.count(task, record);
        self.watch.as_ref().inspect(|it| it.totals.set(it.totals.get().with(&record.outcome)));

        if record.outcome.failed() && throttle::admits(&self.log, Level::Error) {
            self.log.write(Level::Error, format_args!("fanout {}", last()));
        }
    }

    /// Logs a failed attempt whose task continues at once with another server.
    pub fn failed_over(&self, attempt: &Failed) {
        self.failure(Level::Error, format_args!("fanout attempt of {attempt}"));
    }

    /// Logs a failed attempt whose task continues after a pause.
    pub fn retrying(&self, attempt: &Failed) {
        self.count(|counters| &counters.retries);
        self.failed_over(attempt);
    }

    /// Counts a task that has given way, whether it fails or goes on from the spool.
    pub fn shed(&self) {
        self.count(|counters| &counters.shed);
    }

    /// Writes the gathered log lines. This must happen before control returns to nginx.
    pub fn flush(&self) {
        self.watch.as_ref().inspect(|watch| watch.flush());
    }

    pub fn disagreed(&self, task: &str, with: &str, location: &str) {
        self.count(|counters| &counters.disagreements);
        let [task, with] = [task, with].map(|key| engine::label(key).escape_debug());
        self.failure(
            Level::Warn,
            format_args!(r#"fanout task "{task}" disagrees with "{with}", location: "{location}""#),
        );
    }

    pub fn failure(&self, level: Level, message: fmt::Arguments) {
        if throttle::admits(&self.log, level) {
            self.log.write(level, message);
        }
    }

    /// Is called when the answer is due, or when the client has left without it.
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
        let level = if failed + unfinished > 0 { Level::Warn } else { Level::Notice };
        if level == Level::Warn && !throttle::admits(&self.log, level) {
            return;
        }
        self.log.write(
            level,
            format_args!(
                "detached fanout finished: {succeeded} succeeded, {failed} failed, \
                 {unfinished} cancelled, location: \"{location}\""
            ),
        );
    }

    fn count(&self, counter: impl FnOnce(&Counters) -> &AtomicU64) {
        self.counters.map(|counters| counter(counters.own).fetch_add(1, Relaxed));
    }
}

/// The task logs and the trace of one fan-out. Dropping it ends the fan-out's span.
pub struct Watch<'a> {
    location: &'a str,
    request_id: String,
    trace_id: Option<u128>,
    logs: Vec<&'a TaskLog>,
    common: Vec<u8>,
    trace: Option<Trace<'a>>,
    status: Cell<Option<StatusCode>>,
    totals: Cell<Totals>,
}

impl<'a> Watch<'a> {
    /// `trace_id` comes from the client. Log lines show it even if there is no `trace`.
    pub fn new(
        location: &'a str,
        request_id: String,
        logs: Vec<&'a TaskLog>,
        trace: Option<Trace<'a>>,
        trace_id: Option<u128>,
    ) -> Self {
        let trace_id = trace.as_ref().map(|trace| trace.context.trace_id).or(trace_id);
        let common = (!logs.is_empty()).then(|| common_members(&request_id, trace_id, location));
        let (common, status, totals) = (common.unwrap_or_default(), None.into(), Cell::default());
        Self { location, request_id, trace_id, logs, common, trace, status, totals }
    }

    pub(super) fn add(&self, attempt: &AttemptLog, outcome: &Outcome, detached: bool) {
        self.logs.iter().for_each(|log| log.add(&self.common, attempt, outcome, detached));
        if let Some(trace) = self.sampled().filter(|_| attempt.timing.number > 0) {
            trace.add_attempt(attempt, outcome, detached);
        }
    }

    fn flush(&self) {
        self.logs.iter().for_each(|log| log.flush());
    }

    fn sampled(&self) -> Option<&Trace<'a>> {
        self.trace.as_ref().filter(|trace| trace.context.is_sampled())
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.flush();
        if let Some(trace) = self.sampled() {
            trace.add_fanout(self.location, &self.request_id, self.status.get(), self.totals.get());
        }
    }
}
