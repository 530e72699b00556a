//! What every fan-out has, wherever its tasks come from: the request's values, and a way to send.

use std::rc::Rc;

use http::header::ACCEPT_ENCODING;
use http::{HeaderName, HeaderValue, StatusCode};

use super::answer::Refusal;
use super::config::{Format, Location};
use super::hosts::Search;
use super::variables::Summary;
use super::worker::Worker;
use crate::client::headers::FANOUT_DEPTH;
use crate::client::{Call, Keep, Options, Part, Payload, Reading};
use crate::engine::{Allowance, Budget, Failure, Headers, Reply};
use crate::nginx::conf::Variable;
use crate::nginx::request::{BodyPart, Request};
use crate::wire::address::{Address, Candidates};
use crate::wire::json;
use crate::wire::metrics::{Counters, Gauge};

pub struct Session {
    pub worker: &'static Worker,
    pub location: &'static Location,
    pub variables: Vec<Vec<u8>>,
    pub summary: Rc<Summary>,
    depth: HeaderValue,
    budget: Rc<Budget>,
}

/// Where a call goes.
pub enum Route<'a> {
    To(&'a Address),
    /// To one of its host's servers, in this turn.
    Turn(usize),
}

impl Session {
    pub fn new(request: &Request, location: &'static Location) -> Result<Self, Refusal> {
        let depth = depth(request, location.settings.max_depth)?;
        let variables = evaluate(request, &location.variables)?;
        let summary = Rc::new(Summary::new());
        request.attach(summary.clone()).map_err(Refusal::internal)?;

        let budget = Budget::new(location.settings.max_buffered);
        Ok(Self { worker: Worker::current(), location, variables, summary, depth, budget })
    }

    /// One attempt. `needs_body` keeps the body even if the answer will not show it.
    pub async fn send(
        &self,
        call: &Call,
        route: Route<'_>,
        needs_body: bool,
        allowance: &Allowance,
    ) -> Result<Reply, Failure> {
        let Self { worker, location, .. } = self;
        let _in_flight = worker.gauge.map(Gauge::enter);

        let servers;
        let addresses = &mut match route {
            Route::To(address) => Candidates::only(address),
            Route::Turn(turn) => {
                servers = match worker.conf.hosts.search(&call.origin, location.resolver, false) {
                    Search::Done(found) => found?,
                    Search::Lookup(lookup) => lookup.await?,
                };
                servers.in_turn(turn)
            }
        };

        let mut reply =
            worker.client.send(call, addresses, &self.options(call, needs_body, allowance)).await?;
        let status = reply.status.as_u16();
        reply.ok = location.settings.success.iter().any(|range| range.contains(&status));

        // Now, while the body is in the processor's cache, rather than all at once for the answer.
        if matches!(location.settings.format, Format::Json | Format::Bodies) {
            json::value(&reply);
        }
        Ok(reply)
    }

    fn options<'a>(
        &'a self,
        call: &Call,
        needs_body: bool,
        allowance: &'a Allowance,
    ) -> Options<'a> {
        let settings = &self.location.settings;
        let raw = settings.format == Format::Raw;
        let shown = settings.report_body && settings.format != Format::Html;

        let reading = Reading {
            max_body: settings.max_body,
            budget: (shown || needs_body).then_some(&self.budget),
            headers: match raw || self.location.is_batch() {
                true => Keep::EndToEnd,
                false => Keep::Named(&settings.report_headers),
            },
            gunzip: !raw
                || needs_body
                || call.headers.iter().all(|(name, _)| name != ACCEPT_ENCODING),
        };
        Options {
            depth: &self.depth,
            allowance,
            connect_timeout: settings.connect_timeout,
            reading,
        }
    }
}

/// Present if any location serves metrics.
pub fn counters(location: &'static Location) -> Option<&'static Counters> {
    let board = Worker::current().conf.board()?;
    Some(location.counters.get_or_init(|| board.location(&location.name)))
}

pub fn evaluate(request: &Request, variables: &[Variable]) -> Result<Vec<Vec<u8>>, Refusal> {
    let values: Option<_> = variables.iter().map(|variable| request.evaluate(variable)).collect();
    values.ok_or_else(|| Refusal::internal("a variable could not be evaluated"))
}

pub fn headers(request: &Request) -> Result<Headers, Refusal> {
    let parse = |(name, value): (&[u8], &[u8])| {
        let header = HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value).ok());
        header
            .ok_or_else(|| Refusal::invalid(format!("invalid header \"{}\"", name.escape_ascii())))
    };
    request.headers().map(parse).collect()
}

pub fn body(request: &Request) -> Result<Payload, Refusal> {
    if request.lost_body() {
        return Err(Refusal::internal("the request's body was not read whole"));
    }
    let own = |part| match part {
        BodyPart::Memory(bytes) => Part::Memory(bytes::Bytes::copy_from_slice(bytes)),
        BodyPart::File(file, range) => Part::File(Rc::new(file), range),
    };
    request.body().map(|part| part.map(own).map_err(Refusal::internal)).collect()
}

/// The `Fanout-Depth` for this request's tasks.
fn depth(request: &Request, limit: usize) -> Result<HeaderValue, Refusal> {
    let mut depth = 0;

    for (_, value) in
        request.headers().filter(|(name, _)| name.eq_ignore_ascii_case(FANOUT_DEPTH.as_ref()))
    {
        if value.is_empty() || !value.iter().all(u8::is_ascii_digit) {
            return Err(Refusal::invalid("the Fanout-Depth header is not a number"));
        }
        depth = depth.max(String::from_utf8_lossy(value).parse().unwrap_or(usize::MAX));
    }

    if depth >= limit {
        let message = format!("the request comes from a fan-out, and fanout_max_depth is {limit}");
        return Err(Refusal::new(StatusCode::LOOP_DETECTED, "loop", message));
    }
    Ok(if depth == 0 { HeaderValue::from_static("1") } else { (depth + 1).into() })
}
