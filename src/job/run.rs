//! One job from start to end: runs the engine, tells the recorder, and answers.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use futures_util::future::join;
use http::StatusCode;

use super::answer::{CLIENT_CLOSED, answer};
use super::batch::Items;
use super::location::{Location, Source};
use super::refusal::Refusal;
use super::session::{Session, Workload};
use super::sink::Sink;
use super::streaming::Streaming;
use super::tasks::Tasks;
use super::worker::{Detached, Runtime, Shutdown, Worker};
use crate::engine::{Attempts, Event, Fanout, Outcome, Stragglers, TaskId, Verdict};
use crate::format::Results;
use crate::log::Level;
use crate::request::Snapshot;
use crate::telemetry::{Attempt, Recorder};

pub async fn run<R: Runtime>(
    worker: &Worker<'_, R>,
    location: &Location,
    snapshot: Snapshot,
    sink: &impl Sink,
    recorder: &Recorder<'_>,
) {
    let session = Session::new(worker, location, snapshot, &recorder.log);
    let around = Surroundings { worker, location, sink, recorder };

    let ran = match &location.source {
        Source::Tasks(list) => match Tasks::new(&session, list).await {
            Ok(tasks) => Job::run(&tasks, around).await,
            Err(refusal) => Err(refusal),
        },
        Source::Batch(gateway) => match Items::new(session, gateway).await {
            Ok(items) => Job::run(&items, around).await,
            Err(refusal) => Err(refusal),
        },
    };
    if let Err(refusal) = ran {
        refusal.send(sink, &recorder.log, recorder.counters, location.settings.intercept_errors);
    }
}

struct Surroundings<'a, R: Runtime, S> {
    worker: &'a Worker<'a, R>,
    location: &'a Location,
    sink: &'a S,
    recorder: &'a Recorder<'a>,
}

struct Job<'a, W: Workload, R: Runtime, S: Sink> {
    around: Surroundings<'a, R, S>,
    workload: &'a W,
    fanout: Fanout<'a, W>,
    streaming: Option<Streaming<'a, S::Writer<'a>>>,
    outlasts_client: bool,
    /// Held by a job that may go on without its sink.
    permit: Option<Detached<'a>>,
    /// Whether the answer is decided, or the sink has closed without one.
    settled: bool,
    /// Whether tasks were running at that point.
    detached: bool,
    /// The last that this has acted on.
    shutdown: Option<Shutdown>,
}

impl<'a, W: Workload, R: Runtime, S: Sink> Job<'a, W, R, S> {
    async fn run(workload: &'a W, around: Surroundings<'a, R, S>) -> Result<(), Refusal> {
        let mut job = Self::new(workload, around)?;
        let Surroundings { location, sink, recorder, .. } = job.around;

        let verdict = job.advance().await.expect("a fan-out is decided before it finishes");
        let status = location.format.status(verdict);

        if job.settled {
            job.finish().await;
        } else if job.streaming.is_some() {
            job.settle(status);
            job.finish().await;
        } else if job.fanout.pending() > 0 {
            // The answer shows the tasks as they are now, while they go on.
            (job.settled, job.detached) = (true, true);
            let ledger = job.fanout.take_ledger();
            let answer = async move {
                answer(workload, location, Results { ledger: &ledger, status }, sink, recorder)
                    .await
            };
            join(answer, job.finish()).await;
        } else {
            job.settled = true;
            job.finish().await;
            answer(
                workload,
                location,
                Results { ledger: job.fanout.ledger(), status },
                sink,
                recorder,
            )
            .await;
        }

        if let Some(streaming) = job.streaming.take() {
            streaming.finish(&mut job.fanout, status).await;
        }
        Ok(())
    }

    fn new(workload: &'a W, around: Surroundings<'a, R, S>) -> Result<Self, Refusal> {
        let Surroundings { worker, location, sink, recorder } = around;
        let Location { settings, format, .. } = location;

        let detaches = settings.stragglers == Stragglers::Detach;
        let permit = detaches
            .then(|| worker.detach(location).ok_or(Refusal::TooManyDetached))
            .transpose()?;
        let (plan, policy) = (workload.plan()?, settings.policy());
        let fanout = Fanout::new(workload, plan, policy, &worker.runners, &recorder.log);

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
            settled: false,
            detached: false,
            shutdown: None,
        })
    }

    /// Runs what is left after the verdict. The client may take longer over its answer.
    async fn finish(&mut self) {
        self.advance().await;
        self.permit = None;
        if self.detached {
            let Surroundings { recorder, location, .. } = self.around;
            recorder.detached_work_ended(self.fanout.ledger().totals(), &location.name);
        }
    }

    /// Runs the fan-out up to its verdict, and the next time up to its end.
    async fn advance(&mut self) -> Option<Verdict> {
        loop {
            match poll_fn(|cx| self.poll_event(cx)).await {
                Event::Retrying(task, outcome) => {
                    self.around.recorder.retrying(&self.attempt(task, &outcome));
                }
                Event::Ended(task) => self.record(task),
                Event::Disagreed(task, with) => {
                    let (Surroundings { recorder, location, .. }, ledger) =
                        (&self.around, self.fanout.ledger());
                    recorder.disagreed(&ledger[task], &ledger[with], &location.name);
                }
                Event::Starved => self.warn_of_runners(),
                Event::Decided(verdict) => return Some(verdict),
                Event::Finished => return None,
            }
        }
    }

    fn poll_event(&mut self, cx: &mut Context) -> Poll<Event> {
        loop {
            self.heed_shutdown();
            if !self.settled && self.around.sink.poll_closed(cx).is_ready() {
                self.lose_client();
            }

            // Parts go out once the engine has nothing more to say, and until they have, no new
            // task starts.
            let behind = self.streaming.as_ref().is_some_and(Streaming::is_behind);
            self.fanout.pause(behind);
            let event = self.fanout.poll_event(cx);

            while let Some((task, failure)) = self.workload.tries().take_failover() {
                self.around.recorder.failed_over(&self.attempt(task, &Outcome::Failed(failure)));
            }
            if event.is_ready() {
                return event;
            }
            match &mut self.streaming {
                Some(streaming) if behind => ready!(streaming.poll_send(cx, &mut self.fanout)),
                _ => return Poll::Pending,
            }
        }
    }

    fn heed_shutdown(&mut self) {
        let shutdown = self.around.worker.client.network.shutdown();
        if std::mem::replace(&mut self.shutdown, shutdown) == shutdown {
            return;
        }

        let open = self.fanout.ledger().totals().unfinished;
        if shutdown == Some(Shutdown::Graceful) {
            self.log(Level::Warn, format_args!("worker is exiting, finishing {open} fanout tasks"));
        } else {
            let reason = "worker_shutdown_timeout expired";
            self.log(Level::Error, format_args!("{reason}, cancelling {open} fanout tasks"));
            self.fanout.cancel(reason);
        }
    }

    fn lose_client(&mut self) {
        self.settle(CLIENT_CLOSED);
        self.workload.answered();

        if self.outlasts_client && self.permit.is_none() {
            self.permit = self.around.worker.detach(self.around.location);
            if self.permit.is_none() {
                let message = "the client left and fanout_max_detached is reached, cancelling";
                self.around.recorder.failure(Level::Error, format_args!("{message}"));
            }
        }

        self.detached = self.permit.is_some();
        if !self.detached {
            self.fanout.cancel("the client left");
        }
    }

    fn settle(&mut self, status: StatusCode) {
        self.settled = true;
        self.around.recorder.settled();
        self.around.recorder.answered(status);
    }

    /// A failed attempt of `task`, as the log tells of it.
    fn attempt<'b>(&'b self, task: TaskId, outcome: &'b Outcome) -> Attempt<'b> {
        let record = &self.fanout.ledger()[task];
        let target = self.workload.describe(record.group, self.fanout.input(task));
        Attempt { key: record.label(), outcome, server: self.workload.tries().server(task), target }
    }

    fn record(&mut self, task: TaskId) {
        let record = &self.fanout.ledger()[task];
        self.around.recorder.task_ended(task, record, || self.attempt(task, &record.outcome));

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

impl<W: Workload, R: Runtime, S: Sink> Drop for Job<'_, W, R, S> {
    fn drop(&mut self) {
        if self.detached {
            let lost = &self.around.worker.lost;
            lost.set(lost.get() + self.fanout.pending());
        }
    }
}
