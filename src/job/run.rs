//! One job from start to end: runs the engine, tells the recorder, and answers.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::join;
use http::StatusCode;

use super::answer::{CLIENT_CLOSED, answer};
use super::batch::Items;
use super::claim::Claim;
use super::location::{Location, Persist, Source};
use super::refusal::Refusal;
use super::reporter::Reporter;
use super::session::Session;
use super::settings::IgnoreAbort;
use super::sink::Sink;
use super::streaming::Streaming;
use super::surroundings::Surroundings;
use super::tasks::Tasks;
use super::worker::{Detached, Runtime, Shutdown, Worker};
use super::workload::Workload;
use super::{persist, preflight, upload};
use crate::engine::{
    Attempts, Clock, Event, Fanout, Outcome, Plan, Policy, Stragglers, TaskId, Verdict,
};
use crate::format::Decision;
use crate::log::Level;
use crate::request::Snapshot;
use crate::slices;
use crate::telemetry::Recorder;

/// What an attempt's line, its span or its stored result is worth in bytes.
const RECORD: usize = 1024;

pub async fn run<R: Runtime>(
    worker: &Worker<'_, R>,
    location: &Location,
    mut snapshot: Snapshot,
    sink: &impl Sink,
    recorder: &Recorder<'_>,
) {
    let refuse = |refusal: Refusal| {
        recorder.answered(refusal.status());
        refusal.send(sink, &recorder.log, location.settings.intercept_errors);
    };
    let client_deadline = snapshot.timeout.map(|timeout| R::Clock::now() + timeout);
    let is_grpc = snapshot.wants_grpc;
    let around = &Surroundings { worker, location, sink, recorder, is_grpc, client_deadline };
    if let Some(variable) = location.body_variable {
        if let Err(refusal) =
            Box::pin(upload::fill_variable(&mut snapshot, variable, location)).await
        {
            return refuse(refusal);
        }
    }
    let session = Session::new(worker, location, snapshot, client_deadline, recorder);

    let ran = match &location.source {
        Source::Tasks(list) => match Tasks::new(&session, list).await {
            Ok(tasks) => match &location.persist {
                // Boxed, so that other jobs do not carry the space.
                Some(persist) => Box::pin(store_and_run(&tasks, persist, around)).await,
                None if location.settings.accepts_at_once() => {
                    Box::pin(check_and_run(&tasks, around)).await
                }
                None => Job::run(&tasks, around, None).await,
            },
            Err(refusal) => Err(refusal),
        },
        Source::Batch(gateway) => match Items::new(session, gateway).await {
            Ok(items) => Job::run(&items, around, None).await,
            Err(refusal) => Err(refusal),
        },
    };
    ran.unwrap_or_else(refuse);
}

async fn store_and_run<R: Runtime>(
    tasks: &Tasks<'_, R>,
    persist: &Persist,
    around: &Surroundings<'_, R, impl Sink>,
) -> Result<(), Refusal> {
    let mut plan = tasks.plan()?;
    let (id, claim) = persist::store(tasks, persist, &mut plan).await?;
    Job::run(tasks, around, Some(Box::new(Planned { plan, stored: Some((id, claim)) }))).await
}

async fn check_and_run<R: Runtime>(
    tasks: &Tasks<'_, R>,
    around: &Surroundings<'_, R, impl Sink>,
) -> Result<(), Refusal> {
    let mut plan = tasks.plan()?;
    preflight::check(tasks, &mut plan).await?;
    Job::run(tasks, around, Some(Box::new(Planned { plan, stored: None }))).await
}

/// A job whose tasks have been worked out ahead of it.
struct Planned<'a, I> {
    plan: Plan<'a, I>,
    /// Its id and its tasks, if it is in the spool.
    stored: Option<(String, Claim<'a>)>,
}

struct Job<'a, W: Workload, R: Runtime, S: Sink> {
    around: &'a Surroundings<'a, R, S>,
    workload: &'a W,
    fanout: Fanout<'a, W>,
    streaming: Option<Streaming<'a, S::Writer<'a>>>,
    outlasts_client: bool,
    /// Held by a job that may go on without its sink.
    permit: Option<Detached<'a>>,
    claim: Option<Box<Claim<'a>>>,
    /// Whether the answer is decided, or the sink has closed without one.
    settled: bool,
    /// Its part of `fanout_tasks_queued`.
    queued: usize,
    /// The last that this has acted on.
    shutdown: Option<Shutdown>,
}

impl<'a, W: Workload, R: Runtime, S: Sink> Job<'a, W, R, S> {
    async fn run(
        workload: &'a W,
        around: &'a Surroundings<'a, R, S>,
        planned: Option<Box<Planned<'a, W::Input>>>,
    ) -> Result<(), Refusal> {
        let mut job = Self::new(workload, around, planned)?;
        let mut conduct = pin!(job.conduct());
        poll_fn(|cx| {
            let conducted = conduct.as_mut().poll(cx);
            let _ = workload.poll_relays(cx);
            around.recorder.flush();
            conducted.map(Ok)
        })
        .await
    }

    async fn conduct(&mut self) {
        let (workload, around) = (self.workload, self.around);
        if !S::IS_CLIENT {
            self.hand_over();
        }
        let verdict = self.advance().await.expect("a fan-out is decided before it finishes");
        let status = around.location.format.status(verdict);

        if self.settled || self.streaming.is_some() {
            if !self.settled {
                self.settle(status);
            }
            linger(workload, around.worker, self.finish().await).await;
        } else if self.fanout.pending() > 0 {
            // The answer shows the tasks as they are now, while they go on.
            self.settled = true;
            around.recorder.detached.set(true);
            self.reporter().pending(&mut self.fanout);
            let results = self.fanout.take_results();
            self.hand_over();
            let answer = async move {
                answer(workload, around, Decision { results: &results, status }).await
            };
            join(answer, async { linger(workload, around.worker, self.finish().await).await })
                .await;
        } else {
            self.settled = true;
            let permit = self.finish().await;
            // All that can end from here on is a body that is dropped, or the answer's own.
            around.recorder.detached.set(true);
            let decision = Decision { results: self.fanout.results(), status };
            join(answer(workload, around, decision), linger(workload, around.worker, permit)).await;
            // A head is not the end of a task that is waited for.
            linger(workload, around.worker, around.worker.detach(around.location)).await;
        }

        if let Some(streaming) = self.streaming.take() {
            streaming.finish(&mut self.fanout, status).await;
        }
    }

    fn new(
        workload: &'a W,
        around: &'a Surroundings<'a, R, S>,
        planned: Option<Box<Planned<'a, W::Input>>>,
    ) -> Result<Self, Refusal> {
        let Surroundings { worker, location, sink, recorder, client_deadline, .. } = *around;
        let Location { settings, format, .. } = location;

        let detaches = settings.stragglers == Stragglers::Detach;
        let permit = detaches
            .then(|| worker.detach(location).ok_or(Refusal::TooManyDetached))
            .transpose()?;
        let left = client_deadline.map(|end| end.saturating_duration_since(R::Clock::now()));
        let (plan, stored) = match planned.map(|it| *it) {
            Some(Planned { plan, stored }) => (plan, stored),
            None => (workload.plan()?, None),
        };
        let (id, claim) = stored.map(|(id, claim)| (id.into(), claim.into())).unzip();
        let answer_timeout = S::IS_CLIENT.then(|| settings.client_limit().0);
        let policy = Policy { answer_timeout, ..settings.policy(left) };
        let mut fanout = Fanout::new(workload, plan, policy, &worker.runners, &recorder.log);
        fanout.set_job(id);
        workload.tries().stopwatch.as_ref().inspect(|it| it.count_from(fanout.epoch()));

        let outlasts_client = settings.outlasts_client(|| workload.writes());
        if !outlasts_client {
            sink.close_on_abort();
        }

        Ok(Self {
            around,
            workload,
            fanout,
            streaming: format
                .early_head()
                .map(|head| Streaming::new(sink.start(&head, None), &**format)),
            outlasts_client,
            permit,
            claim,
            settled: false,
            queued: 0,
            shutdown: None,
        })
    }

    /// Runs what is left after the verdict. The client may take longer over its answer, so this gives
    /// up the permit.
    async fn finish(&mut self) -> Option<Detached<'a>> {
        self.advance().await;
        let Surroundings { recorder, location, .. } = self.around;
        let totals = recorder.detached.get().then(|| self.fanout.results().totals());
        // What a stored job leaves unfinished goes on from the spool.
        if let Some(totals) = totals.filter(|it| self.claim.is_none() || it.unfinished == 0) {
            recorder.detached_work_ended(totals, &location.name);
        }
        self.permit.take()
    }

    /// Runs the fan-out up to its verdict, and the next time up to its end.
    async fn advance(&mut self) -> Option<Verdict> {
        loop {
            match poll_fn(|cx| self.poll_event(cx)).await {
                Event::Retrying(task, outcome, resume) => self.retry(task, &outcome, resume),
                Event::Ended(task) => self.record(task),
                Event::Disagreed(task, with) => {
                    let (Surroundings { recorder, location, .. }, results) =
                        (self.around, self.fanout.results());
                    recorder.disagreed(&results[task], &results[with], &location.name);
                }
                Event::Starved => self.warn_of_runners(),
                Event::Decided(verdict) => return Some(verdict),
                Event::Finished => return None,
            }
            // Thousands of tasks may end at once.
            if self.around.recorder.watch.is_some() || self.claim.is_some() {
                slices::spend(RECORD).await;
            }
        }
    }

    fn poll_event(&mut self, cx: &mut Context) -> Poll<Event> {
        loop {
            self.on_shutdown();
            if !self.settled && self.around.sink.poll_closed(cx).is_ready() {
                self.lose_client();
            }

            // Parts go out once the engine has nothing more to say, and until they have, no new
            // task starts.
            let behind = self.streaming.as_ref().is_some_and(Streaming::is_behind);
            self.fanout.pause(behind);
            let event = self.fanout.poll_event(cx);

            self.reporter().failovers(&self.fanout);
            self.set_queued(self.fanout.waiting());
            if event.is_ready() {
                return event;
            }
            match &mut self.streaming {
                Some(streaming) if behind => ready!(streaming.poll_send(cx, &mut self.fanout)),
                _ => return Poll::Pending,
            }
        }
    }

    fn on_shutdown(&mut self) {
        let shutdown = self.around.worker.client.network().shutdown();
        if std::mem::replace(&mut self.shutdown, shutdown) == shutdown {
            return;
        }

        if shutdown == Some(Shutdown::Graceful) {
            if self.settled || !S::IS_CLIENT {
                self.hand_over();
            }
            let open = self.fanout.results().totals().unfinished;
            self.log(Level::Warn, format_args!("worker is exiting, finishing {open} fanout tasks"));
        } else if self.claim.is_some() {
            self.fanout.hand_over(|_, _| false);
        } else {
            let (open, reason) =
                (self.fanout.results().totals().unfinished, "worker_shutdown_timeout expired");
            self.log(Level::Error, format_args!("{reason}, cancelling {open} fanout tasks"));
            self.fanout.cancel(reason);
        }
    }

    fn lose_client(&mut self) {
        self.settle(CLIENT_CLOSED);
        self.workload.answered();

        if self.claim.is_some() {
            self.around.recorder.detached.set(true);
            return self.hand_over();
        }
        if self.outlasts_client && self.permit.is_none() {
            self.permit = self.around.worker.detach(self.around.location);
            if self.permit.is_none() {
                let message = "the client left and fanout_max_detached is reached, cancelling";
                self.around.recorder.failure(Level::Error, format_args!("{message}"));
            }
        }

        self.around.recorder.detached.set(self.permit.is_some());
        if self.permit.is_none() {
            self.fanout.cancel("the client left");
        }
    }

    /// Once nobody waits for a stored job. It leaves to the spool each retry, each task that the
    /// worker has no room to go on with, and in a worker that is exiting, each that has not started.
    fn hand_over(&mut self) {
        let Surroundings { worker, location, .. } = *self.around;
        if let Some(claim) = &mut self.claim {
            self.permit = self.permit.take().or_else(|| worker.detach(location));
            let mut has_seat = claim.seat(&worker.seats);
            self.fanout.hand_over(|task, record| {
                let is_late = worker.is_exiting() && record.started.is_none();
                !is_late && self.permit.is_some() && has_seat(task)
            });
        }
    }

    fn retry(&mut self, task: TaskId, outcome: &Outcome, resume: Duration) {
        self.reporter().retrying(&self.fanout, task, outcome);
        let Some(claim) = &mut self.claim else { return };
        claim.retrying(
            task,
            &self.fanout.results()[task],
            outcome,
            resume,
            self.workload.tries().sent(task),
        );

        // Retries stay in memory for the client's sake alone, and may go on for hours.
        if !self.settled && self.around.location.settings.ignore_client_abort != IgnoreAbort::On {
            self.around.sink.close_on_abort();
        }
    }

    fn settle(&mut self, status: StatusCode) {
        self.settled = true;
        self.around.recorder.settled(self.fanout.results());
        self.around.recorder.answered(status);
    }

    fn reporter(&self) -> Reporter<'a, W> {
        Reporter { workload: self.workload, recorder: self.around.recorder }
    }

    fn set_queued(&mut self, tasks: usize) {
        if let Some(gauges) = self.around.worker.gauges {
            gauges.queued.replace(std::mem::replace(&mut self.queued, tasks), tasks);
        }
    }

    fn record(&mut self, task: TaskId) {
        self.reporter().ended(&mut self.fanout, task);
        if let Some(claim) = &mut self.claim {
            claim.ended(task, &self.fanout.results()[task]);
        }
        if self.settled {
            self.fanout.take_body(task);
        } else if let Some(streaming) = &mut self.streaming {
            streaming.push(task);
        }
    }

    fn warn_of_runners(&self) {
        if self.around.worker.runner_warning.is_due() {
            let message = "no spare runner (fanout_max_runners), running tasks one by one";
            self.log(Level::Warn, format_args!("{message} until some are free"));
        }
    }

    fn log(&self, level: Level, message: std::fmt::Arguments) {
        self.around.recorder.log.write(level, message);
    }
}

/// With a `permit`, the bodies that are dropped are read to their ends, even after the answer.
async fn linger<R: Runtime>(
    workload: &impl Workload,
    worker: &Worker<'_, R>,
    permit: Option<Detached<'_>>,
) {
    let goes_on =
        || permit.is_some() && worker.client.network().shutdown() != Some(Shutdown::Overdue);
    poll_fn(|cx| if goes_on() { workload.poll_relays(cx) } else { Poll::Ready(()) }).await;
}

impl<W: Workload, R: Runtime, S: Sink> Drop for Job<'_, W, R, S> {
    fn drop(&mut self) {
        self.set_queued(0);
        if self.around.recorder.detached.get() && self.claim.is_none() {
            let lost = &self.around.worker.lost;
            lost.set(lost.get() + self.fanout.pending());
        }
    }
}
