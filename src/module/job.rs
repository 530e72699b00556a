//! One fan-out from start to end: runs the engine, tells the log and the metrics, and answers.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use http::StatusCode;
use tokio::sync::SemaphorePermit;

use super::allocator::Lease;
use super::answer::{self, Refusal};
use super::config::Format;
use super::handler;
use super::session::{self, Session};
use super::streaming::Streaming;
use crate::engine::{Event, Expansion, Fanout, Outcome, Rules, Stragglers, TaskId, Verdict, Work};
use crate::nginx::log::Level;
use crate::nginx::process::{self, Stage};
use crate::nginx::response::Responder;
use crate::wire::metrics::Counters;

/// nginx's status for a client that left before its answer.
const CLIENT_CLOSED: u16 = 499;

pub type Plan<'a, I> = Vec<(&'a Rules, Expansion<'a, I>)>;

/// Work that a request asked for.
pub trait Script: Work {
    fn session(&self) -> &Session;

    fn plan(&self) -> Result<Plan<'_, Self::Input>, Refusal>;

    /// Whether any task may change something.
    fn writes(&self) -> bool;

    /// A task's target, for the log.
    fn describe(&self, group: usize, input: Option<&Self::Input>) -> String;
}

struct Job<'a, S: Script> {
    script: &'a S,
    session: &'a Session,
    fanout: Fanout<'a, S>,
    responder: &'a Responder,
    streaming: Option<Streaming<'a>>,
    counters: Option<&'static Counters>,
    outlasts_client: bool,
    /// Held by a fan-out that may go on without its request.
    permit: Option<SemaphorePermit<'a>>,
    /// Whether the request has had its answer, or has ended without one.
    settled: bool,
    /// Whether tasks were running at that point.
    detached: bool,
    /// The last stage of the worker that this has acted on.
    stage: Stage,
}

pub async fn run<S: Script>(script: S, responder: Responder) {
    let _memory = Lease::take();
    match Job::new(&script, &responder) {
        Ok(job) => job.run().await,
        Err(refusal) => handler::refuse(&responder, Some(script.session().location), &refusal),
    }
}

impl<'a, S: Script> Job<'a, S> {
    fn new(script: &'a S, responder: &'a Responder) -> Result<Self, Refusal> {
        let session = script.session();
        let (worker, settings) = (session.worker, &session.location.settings);

        let full = || {
            let message = "too many fan-outs are detached: fanout_max_detached is reached";
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", message)
        };
        let detaches = settings.stragglers == Stragglers::Detach;
        let permit = detaches.then(|| worker.detach().ok_or_else(full)).transpose()?;
        let fanout = Fanout::new(script, script.plan()?, settings.policy(), &worker.spares);

        let outlasts_client = settings.outlasts_client(|| script.writes());
        if !outlasts_client {
            responder.end_on_abort();
        }
        let streams = settings.format == Format::Ndjson;

        Ok(Self {
            script,
            session,
            fanout,
            responder,
            streaming: streams.then(|| Streaming::start(responder, session.location)),
            counters: session::counters(session.location),
            outlasts_client,
            permit,
            settled: false,
            detached: false,
            stage: Stage::Serving,
        })
    }

    async fn run(mut self) {
        let mut outcome = Verdict::Unmet;

        loop {
            match poll_fn(|cx| self.poll_event(cx)).await {
                Event::Ended(task) => self.record(task),
                Event::Starved => self.warn_of_runners(),
                Event::Decided(verdict) => {
                    outcome = verdict;
                    self.answer(verdict);
                }
                Event::Finished => break,
            }
        }

        if self.detached {
            self.log_detached();
        }
        if let Some(streaming) = self.streaming.take() {
            streaming
                .finish(&mut self.fanout, answer::status(self.session.location, outcome))
                .await;
        }
    }

    fn poll_event(&mut self, cx: &mut Context) -> Poll<Event> {
        loop {
            self.heed_worker();
            if !self.settled && self.responder.poll_ended(cx).is_ready() {
                self.lose_client();
            }

            // Lines go out once the engine has nothing more to say, and until they have, no new
            // task starts.
            let behind = self.streaming.as_ref().is_some_and(Streaming::is_behind);
            self.fanout.pause(behind);
            if let Poll::Ready(event) = self.fanout.poll_event(cx) {
                return Poll::Ready(event);
            }
            match &mut self.streaming {
                Some(streaming) if behind => ready!(streaming.poll_send(cx, &mut self.fanout)),
                _ => return Poll::Pending,
            }
        }
    }

    fn heed_worker(&mut self) {
        let stage = process::stage();
        if std::mem::replace(&mut self.stage, stage) == stage {
            return;
        }

        let open = self.fanout.ledger().totals().unfinished;
        if stage == Stage::Exiting {
            self.log(Level::Warn, format_args!("worker is exiting, finishing {open} fanout tasks"));
        } else {
            let reason = "worker_shutdown_timeout expired";
            self.log(Level::Error, format_args!("{reason}, cancelling {open} fanout tasks"));
            self.fanout.cancel(reason);
        }
    }

    fn lose_client(&mut self) {
        self.settle(StatusCode::from_u16(CLIENT_CLOSED).expect("a valid status"));

        if self.outlasts_client && self.permit.is_none() {
            self.permit = self.session.worker.detach();
            if self.permit.is_none() {
                let message = "the client left and fanout_max_detached is reached, cancelling";
                self.log(Level::Error, format_args!("{message}"));
            }
        }

        self.detached = self.permit.is_some();
        if !self.detached {
            self.fanout.cancel("the client left");
        }
    }

    fn answer(&mut self, verdict: Verdict) {
        if self.settled {
            return;
        }

        let (location, ledger) = (self.session.location, self.fanout.ledger());
        self.detached = ledger.iter().any(|task| matches!(task.outcome, Outcome::Pending));

        if self.streaming.is_some() {
            self.settle(answer::status(location, verdict));
        } else {
            let (head, body) = answer::render(location, ledger, verdict);
            self.settle(head.status);
            self.responder.answer(&head, body);
        }

        if self.detached {
            self.fanout.drop_bodies();
        }
    }

    fn settle(&mut self, status: StatusCode) {
        self.settled = true;
        self.session.summary.stop_clock();
        self.counters.inspect(|counters| counters.count_request(status));
    }

    fn record(&mut self, task: TaskId) {
        let record = &self.fanout.ledger()[task];
        self.counters.inspect(|counters| counters.count_task(record));

        if record.outcome.failed() {
            let cause = match &record.outcome {
                Outcome::Failed(failure) => failure.to_string(),
                outcome => format!("status {}", outcome.reply().map_or(0, |it| it.status.as_u16())),
            };
            let target = self.script.describe(record.group, self.fanout.input(task));
            let key = record.key.escape_debug();
            self.log(
                Level::Error,
                format_args!("fanout task \"{key}\" failed: {cause}, target: {target}"),
            );
        }

        if self.settled {
            self.fanout.drop_body(task);
        } else {
            self.session.summary.count(task, record);
            if let Some(streaming) = &mut self.streaming {
                streaming.push(task);
            }
        }
    }

    fn warn_of_runners(&self) {
        if self.session.worker.may_warn() {
            let message = "no spare runner (fanout_max_runners), running tasks one by one";
            self.log(Level::Warn, format_args!("{message} until some are free"));
        }
    }

    fn log_detached(&self) {
        let totals = self.fanout.ledger().totals();
        let level = if totals.failed + totals.unfinished > 0 { Level::Warn } else { Level::Notice };
        self.log(
            level,
            format_args!(
                "detached fanout finished: {} succeeded, {} failed, {} cancelled, location: \"{}\"",
                totals.succeeded, totals.failed, totals.unfinished, self.session.location.name
            ),
        );
    }

    fn log(&self, level: Level, message: std::fmt::Arguments) {
        self.responder.log(level, message);
    }
}
