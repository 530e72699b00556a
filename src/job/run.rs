//! Starts a job: finds the source of its tasks, plans them, and runs them.

use std::rc::Rc;
use std::time::Duration;

use super::progress::Job;
use super::sink::{NullSink, Sink};
use super::work::JobWork;
use super::worker::Worker;
use crate::attempt::JobContext;
use crate::engine::{Policy, Require};
use crate::location::{TaskList, Tasks};
use crate::request::Payload;
use crate::request::batch::Gateway;
use crate::source::{self, BatchSource, Claim, DirectiveSource, Refusal, Source};

/// Runs a job that a client or a timer has started. Its rare paths are boxed, so that other jobs do
/// not carry their space.
pub async fn run(worker: &'static Worker, mut job: Rc<JobContext>, sink: impl Sink) {
    let (location, sink) = (job.location, &sink);
    let ran = async {
        let snapshot = &mut Rc::get_mut(&mut job).expect("the job is new").snapshot;
        if let Some(variable) = location.body_variable {
            Box::pin(source::fill_variable(snapshot, variable, location)).await?;
        }
        match &location.tasks {
            Tasks::Directives(list) => run_directives(worker, &job, list, sink).await,
            Tasks::Batch(gateway) => {
                let body = std::mem::take(&mut snapshot.body);
                Box::pin(run_batch(worker, &job, gateway, body, sink)).await
            }
        }
    };

    if let Err(refusal) = ran.await {
        job.recorder.answered(refusal.status());
        sink.refuse(&refusal, job.log(), location.settings.intercept_errors);
    }
}

/// Makes the next attempt of a task from the spool, which has made `earlier` attempts and has
/// `timeout` left. Returns whether the server could take it, or `None` if there was no attempt.
pub async fn resume(
    worker: &'static Worker,
    job: &Rc<JobContext>,
    source: &dyn Source,
    claim: Claim,
    earlier: u32,
    timeout: Duration,
) -> Option<bool> {
    let (work, sink) = (JobWork::new(worker, job, source), &NullSink::default());
    let policy = Policy { timeout, require: Require::Count(0), ..job.location.policy() };
    Job::new(&work, &sink, policy, Some(claim.into())).deliver(source.plan().ok()?, earlier).await
}

async fn run_directives(
    worker: &'static Worker,
    job: &Rc<JobContext>,
    list: &'static TaskList,
    sink: &impl Sink,
) -> Result<(), Refusal> {
    if !list.from_request.is_empty() {
        Box::pin(source::read_request(job, list)).await?;
    }
    let source = DirectiveSource::new(job, list, worker.fetcher());
    let work = JobWork::new(worker, job, &source);

    let (mut plan, mut claim) = (source.plan()?, None);
    if let Some(persist) = &job.location.persist {
        claim = Some(Box::pin(source::store(&source, worker.spool(), persist, &mut plan)).await?);
    } else if job.settings().accepts_at_once() {
        Box::pin(source::check_requests(&source, &mut plan)).await?;
    }
    Job::answer(&work, sink, plan, claim).await
}

async fn run_batch(
    worker: &'static Worker,
    job: &Rc<JobContext>,
    gateway: &Gateway,
    body: Payload,
    sink: &impl Sink,
) -> Result<(), Refusal> {
    let source = BatchSource::new(job, gateway, body).await?;
    Job::answer(&JobWork::new(worker, job, &source), sink, source.plan()?, None).await
}
