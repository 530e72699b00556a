//! `fanout_every`.

use std::cell::RefCell;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;

use super::refusal::Refusal;
use super::run::run;
use super::sink::{BodyWriter, FANOUT_JOB, Sink};
use super::site::LocationHandle;
use super::worker::{Runtime, Worker};
use super::{status, stored};
use crate::engine::Clock;
use crate::proto::{Head, Headers};
use crate::request::Snapshot;

/// Takes the answer of a run, and keeps only the id of its job, if that is stored.
#[derive(Default)]
struct Nobody {
    job: RefCell<Vec<u8>>,
}

/// Runs the site's fan-out now and at each `period` from now, until the worker exits.
pub async fn repeat<R: Runtime>(
    worker: &Worker<'_, R>,
    site: &impl LocationHandle,
    period: Duration,
) {
    let (start, sink) = (R::Clock::now(), Nobody::default());

    while !worker.is_exiting() {
        let last = site.location().persist.as_ref().map(|_| sink.job.borrow().clone());
        let last = status::find(worker, &last.unwrap_or_default()).await;
        if matches!(last.map(|report| report.is_done), Ok(true) | Err(Refusal::NoJob)) {
            let (variables, recorder) = site.resume(&stored::Context::default());
            let snapshot = Snapshot { variables, uri: b"/".into(), ..Snapshot::default() };
            run(worker, site.location(), snapshot, &sink, &recorder).await;
        }

        let now = R::Clock::now();
        let into_period = (now - start).as_nanos() % period.as_nanos();
        let next = now + (period - Duration::from_nanos(into_period as u64));
        worker.while_serving(R::Clock::sleep_until(next)).await;
    }
}

impl Sink for Nobody {
    type Writer<'a> = &'a Self;

    const IS_CLIENT: bool = false;

    fn poll_closed(&self, _: &Context) -> Poll<()> {
        Poll::Pending
    }

    fn close_on_abort(&self) {}

    fn send(&self, head: &Head, _: Vec<Bytes>) {
        self.start(head, None);
    }

    fn fail(&self, head: &Head) {
        self.start(head, None);
    }

    fn start(&self, head: &Head, _: Option<usize>) -> &Self {
        self.job
            .replace(head.headers.get(FANOUT_JOB).map(|it| it.value().into()).unwrap_or_default());
        self
    }
}

impl BodyWriter for &Nobody {
    fn poll_write(&mut self, _: &mut Context, bytes: &[u8]) -> Poll<usize> {
        Poll::Ready(bytes.len())
    }

    fn poll_flush(&mut self, _: &mut Context) -> Poll<()> {
        Poll::Ready(())
    }

    fn wants_body(&self) -> bool {
        true
    }

    fn finish(self, _: Option<&Headers>) {}

    fn abort(self) {}
}
