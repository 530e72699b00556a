//! Runs a fan-out periodically, for `fanout_every`.

use std::time::Duration;

use super::run::run;
use super::sink::NullSink;
use super::status;
use super::worker::{Worker, while_serving};
use crate::attempt::JobContext;
use crate::location::Location;
use crate::request::{Snapshot, Variable};
use crate::runtime;
use crate::source::Refusal;
use crate::spool::StoredContext;
use crate::telemetry::Recorder;

/// Gives access to a location, for work that no request has started.
pub trait LocationHandle: 'static {
    fn location(&self) -> &'static Location;

    /// Returns the variables and the recorder of a job that has only this `context`.
    fn resume(&self, context: &StoredContext) -> (Vec<Variable>, Recorder<'static>);
}

/// Runs the location's fan-out now and at each `period` from now, until the worker exits.
pub async fn repeat(worker: &'static Worker, handle: &impl LocationHandle, period: Duration) {
    let (start, sink) = (runtime::now(), NullSink::default());

    while runtime::shutdown().is_none() {
        let last = handle.location().persist.as_ref().map(|_| sink.job.borrow().clone());
        let last = status::find(worker, &last.unwrap_or_default()).await;
        if matches!(last.map(|report| report.is_done), Ok(true) | Err(Refusal::NoJob)) {
            let (variables, recorder) = handle.resume(&StoredContext::default());
            let snapshot = Snapshot { variables, uri: b"/".into(), ..Snapshot::default() };
            run(worker, JobContext::new(handle.location(), snapshot, recorder).into(), &sink).await;
        }

        let now = runtime::now();
        let into_period = (now - start).as_nanos() % period.as_nanos();
        let next = now + (period - Duration::from_nanos(into_period as u64));
        while_serving(runtime::sleep_until(next)).await;
    }
}
