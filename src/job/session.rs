//! What every job has, wherever its tasks come from: its values, and a way to send.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use http::StatusCode;

use super::location::{Location, Source};
use super::refusal::Refusal;
use super::upload;
use super::worker::{Runtime, Worker};
use crate::engine::{Budget, Clock, Deadline, Failure, Outcome, Phase, Response, TaskId};
use crate::format::{Name, Needs};
use crate::log::Log;
use crate::proto::Head;
use crate::request::batch::caller;
use crate::request::{Origin, Payload, Request, Scope, Snapshot, idempotency};
use crate::slices::{self, SLICE};
use crate::telemetry::Recorder;
use crate::upstream::{
    Candidates, KeepBody, KeepHead, NeededBodies, Options, Peer, Search, SharedOptions, Stopwatch,
    Tap, Tries,
};

/// What an attempt's body is for.
#[derive(Clone, Copy)]
pub enum Use<'a> {
    /// Whatever the format does with it.
    Shown,
    /// A pointer or a program too.
    Read,
    /// Nothing.
    Dropped,
    /// If it is a success, it goes here as it arrives.
    Streamed(&'a Tap),
}

pub struct Session<'a, R: Runtime> {
    pub worker: &'a Worker<'a, R>,
    pub location: &'a Location,
    pub snapshot: Snapshot,
    pub needs: Needs,
    pub recorder: &'a Recorder<'a>,
    /// The `Idempotency-Key` of the first task, if they are stored.
    pub first_key: Cell<Option<u128>>,
    is_answered: Cell<bool>,
    shared: SharedOptions<'a>,
}

impl<'a, R: Runtime> Session<'a, R> {
    pub fn new(
        worker: &'a Worker<'a, R>,
        location: &'a Location,
        snapshot: Snapshot,
        client_deadline: Option<Instant>,
        recorder: &'a Recorder<'a>,
    ) -> Self {
        let (needs, settings, log) = (location.format.needs(), &location.settings, &recorder.log);
        let shows_timings = needs.timings || settings.report_timing;
        let stopwatch = (shows_timings || recorder.wants_attempts())
            .then(|| Box::new(Stopwatch::new(R::Clock::now, shows_timings)));
        let scope = Scope { variables: &snapshot.variables, ..Scope::default() };
        // A stored task that the server has taken must not fail, or go again, for a report's sake.
        let is_stored = location.persist.is_some();
        let shows_failures = matches!(settings.format, Name::Json | Name::Ndjson | Name::Raw);
        let needed = NeededBodies {
            of_successes: needs.body && !(is_stored && settings.format == Name::Json),
            of_failures: needs.body && shows_failures && !is_stored,
        };
        let shared = SharedOptions {
            needed: needed.into(),
            bind: location.bind.as_ref().and_then(|bind| bind.evaluate(&scope, log)),
            connect_timeout: settings.connect_timeout,
            client_deadline,
            max_body: settings.max_body,
            budget: Budget::new(settings.max_buffered),
            coded_budget: Budget::new(settings.max_buffered),
            head: location.kept_headers.as_deref().map_or(KeepHead::Whole, KeepHead::Named),
            success: &settings.success,
            passed: &settings.pass_status,
            tries: Tries::new(settings.breaker, log, R::Clock::now(), stopwatch),
            log,
        };
        let (first_key, is_answered) = Default::default();
        Self { worker, location, snapshot, needs, recorder, first_key, is_answered, shared }
    }

    /// Hears that no more bodies will be shown.
    pub fn answered(&self) {
        self.is_answered.set(true);
        self.shared.needed.take();
    }

    pub fn tries(&self) -> &Tries<'a> {
        &self.shared.tries
    }

    pub fn log(&self) -> &'a Log {
        self.shared.log
    }

    /// The client's body, which a refusal calls `what`.
    pub async fn read(&self, body: Payload, what: &'static str) -> Result<Bytes, Refusal> {
        upload::read(body, &self.snapshot, self.location.settings.max_buffered, what).await
    }

    /// One attempt, on `server` or else on those of the request's host.
    pub fn send(
        &self,
        task: TaskId,
        request: &Request,
        server: Option<&Rc<Peer>>,
        usage: Use,
        deadline: &Deadline,
    ) -> impl Future<Output = Result<Box<Response>, Failure>> {
        let is_read = matches!(usage, Use::Read);
        let body = match self.needs {
            _ if is_read => KeepBody::Decoded,
            _ if matches!(usage, Use::Dropped) || self.is_answered.get() => KeepBody::No,
            Needs { body: false, .. } => KeepBody::No,
            Needs { verbatim: true, .. } if request.accepts_encoding => KeepBody::Verbatim,
            Needs { verbatim: true, .. } => KeepBody::Relayed,
            _ => KeepBody::Decoded,
        };

        let tap = if let Use::Streamed(tap) = usage { Some(tap) } else { None };

        self.tries().begin(task);

        async move {
            let _in_flight = self.worker.gauges.map(|gauges| gauges.in_flight.enter());
            let is_plain = self.recorder.watch.is_none() && self.first_key.get().is_none();
            let mut amended = if is_plain { None } else { self.amend(task, request) };
            let servers = match server {
                Some(server) => Candidates::Only(server),
                None => match self.search(&request.origin, false) {
                    Search::Done(found) => Candidates::Any(found?),
                    Search::Lookup(lookup) => {
                        self.tries().time(task, Phase::Resolve);
                        let found = lookup.await?;
                        self.tries().time(task, Phase::Queue);
                        Candidates::Any(found)
                    }
                },
            };

            if let (Candidates::Any(list), Some(_)) = (&servers, request.hash) {
                Box::pin(list.build_ring()).await;
            }

            if self.is_batch_to_self(&servers) {
                let request = amended.as_deref().unwrap_or(request);
                amended = Some(caller::vouch(request, &self.snapshot.remote_address).into());
            }

            let options = Options {
                task,
                request: amended.as_deref().unwrap_or(request),
                servers,
                deadline,
                body,
                is_read,
                tap,
                shared: &self.shared,
            };
            let response = self.worker.client.send(&options).await?;
            let mut response = response.decode(&options).await?;
            response.is_key_in_use = response.head.status == StatusCode::CONFLICT
                && self.first_key.get().is_some()
                && !idempotency::has_key(request);
            // For the last read, after which the exchange could not pause.
            pace(response.body.len().min(SLICE / 2) as u64).await;

            // Now, while the body is in the processor's cache, rather than all at once for the answer.
            if self.needs.json {
                response.json().await;
            }
            Ok(response)
        }
    }

    fn is_batch_to_self(&self, servers: &Candidates) -> bool {
        let network = self.worker.client.network();
        matches!(self.location.source, Source::Batch(_))
            && matches!(servers, Candidates::Any(list) if list.has_own_server(network))
    }

    /// Ends the attempt of a success that has counted at its head. If nobody has read it to its
    /// `end`, that is all that is known.
    pub fn stream_ended(
        &self,
        task: TaskId,
        status: StatusCode,
        end: Option<&Result<Box<Response>, Failure>>,
    ) {
        let head =
            || Response { head: Head { status, ..Head::default() }, ok: true, ..<_>::default() };
        let end = end.cloned().unwrap_or_else(|| Ok(head().into()));
        let outcome = end.map_or_else(Outcome::Failed, Outcome::Responded);

        let stopwatch = self.tries().stopwatch.as_ref();
        let attempt = stopwatch.and_then(|it| it.stop(task, it.now(), &outcome));
        self.recorder.attempt_ended(attempt.as_deref(), &outcome);
    }

    /// Notes an attempt's request. Returns the one to send in its place, if it gets a key or a trace.
    #[cold]
    fn amend(&self, task: TaskId, request: &Request) -> Option<Box<Request>> {
        let keyed = self
            .first_key
            .get()
            .and_then(|first| idempotency::add_key(request, first + task as u128));
        let request = keyed.as_ref().unwrap_or(request);
        let (traced, id) = self.recorder.trace().map(|trace| trace.inject(request)).unzip();
        self.tries().note(task, |it| (it.request, it.span_id) = (Some(request.label().into()), id));
        traced.or(keyed).map(Box::new)
    }

    /// `each` is whether all of the host's servers will be called.
    pub fn search(&self, origin: &Origin, each: bool) -> Search<'a> {
        self.worker.hosts.search(origin, self.location.resolver.as_deref(), each)
    }
}

/// Counts the making of a request as work. One that could not be made may have been of any size.
pub async fn paced<T: AsRef<Request>, E>(request: Result<T, E>) -> Result<T, E> {
    pace(request.as_ref().map_or(u64::MAX, |request| request.as_ref().size())).await;
    request
}

/// Small work never pauses here, so that tasks start and end in order.
fn pace(bytes: u64) -> impl Future<Output = ()> {
    let bytes = bytes.min(SLICE as u64) as usize;
    slices::spend(if bytes >= SLICE / 16 { bytes } else { 0 })
}
