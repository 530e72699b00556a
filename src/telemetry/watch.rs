//! The task logs and the trace of one fan-out, which most have none of.

use std::cell::Cell;

use http::StatusCode;

use super::line;
use super::span::Trace;
use super::task_log::TaskLog;
use super::timeline::AttemptLog;
use super::trace_context::span_id;
use crate::engine::Totals;
use crate::response::Outcome;

/// Dropping it ends the fan-out's span.
pub struct Watch<'a> {
    location: &'a str,
    request_id: String,
    trace_id: Option<u128>,
    logs: Vec<&'a TaskLog>,
    common: Vec<u8>,
    pub(super) trace: Option<Trace<'a>>,
    pub(super) status: Cell<Option<StatusCode>>,
    pub(super) totals: Cell<Totals>,
}

impl<'a> Watch<'a> {
    /// The lines have `trace_id`, the client's, even with no `trace`.
    pub fn new(
        location: &'a str,
        request_id: String,
        logs: Vec<&'a TaskLog>,
        trace: Option<Trace<'a>>,
        trace_id: Option<u128>,
    ) -> Self {
        let trace_id = trace.as_ref().map(|trace| trace.context.trace_id).or(trace_id);
        let common = (!logs.is_empty()).then(|| line::common(&request_id, trace_id, location));
        let (common, status, totals) = (common.unwrap_or_default(), None.into(), Cell::default());
        Self { location, request_id, trace_id, logs, common, trace, status, totals }
    }

    pub(super) fn lineage(&self) -> [String; 3] {
        let trace = self.trace.as_ref();
        let (span, flags) = trace.map_or((span_id(), 0), |it| (it.id, it.context.flags));
        let parent = self.trace_id.map(|id| format!("00-{id:032x}-{span:016x}-{flags:02x}"));
        let state = trace.map(|it| it.context.state.clone());
        [self.request_id.clone(), parent.unwrap_or_default(), state.unwrap_or_default()]
    }

    /// Whether anything is made of an attempt that ends.
    pub(super) fn records(&self) -> bool {
        !self.logs.is_empty() || self.sampled().is_some()
    }

    pub(super) fn add(&self, attempt: &AttemptLog, outcome: &Outcome, detached: bool) {
        for log in self.logs.iter().filter(|log| log.takes(outcome)) {
            log.add(|text| line::write(text, &self.common, attempt, outcome, detached));
        }
        if let Some(trace) = self.sampled().filter(|_| attempt.timing.number > 0) {
            trace.add_attempt(attempt, outcome, detached);
        }
    }

    pub(super) fn flush(&self) {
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
