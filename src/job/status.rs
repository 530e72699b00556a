//! Reports the status of a stored job, for `fanout_job`.

use http::StatusCode;

use super::sink::Sink;
use super::worker::Worker;
use crate::format;
use crate::memory::Buffer;
use crate::source::Refusal;
use crate::spool::{JobId, JobReport};

pub async fn show(worker: &Worker, id: &[u8], sink: &impl Sink) -> Result<(), Refusal> {
    let text = Buffer::try_from(find(worker, id).await?.text)?.freeze();
    sink.send(&format::head(StatusCode::OK, format::JSON, true), vec![text]);
    Ok(())
}

pub(super) async fn find(worker: &Worker, id: &[u8]) -> Result<JobReport, Refusal> {
    let id = JobId::parse(id).ok_or(Refusal::NoJob)?;
    let report = worker.spool().call(move |store, now| store.report(id, now)).await;
    report.map_err(|error| Refusal::Overloaded(error.into()))?.ok_or(Refusal::NoJob)
}
