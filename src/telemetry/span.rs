//! The spans of one fan-out, in OTLP's JSON and by OpenTelemetry's conventions for HTTP clients.

use std::time::{SystemTime, UNIX_EPOCH};

use http::StatusCode;

use super::exporter::Exporter;
use super::text::TextWriter;
use super::timeline::AttemptLog;
use super::trace_context::{TraceContext, hex, span_id};
use crate::engine::Totals;
use crate::proto::UNIX;
use crate::request::{Host, Label, Request};
use crate::response::Outcome;

const INTERNAL: u8 = 1;
const CLIENT: u8 = 3;

/// These span flags say that we know whether the parent is remote, and that it is remote.
const KNOWS_PARENT: u32 = 0x100;
const REMOTE_PARENT: u32 = 0x200;

/// Appends an attribute, and a comma. OTLP wants its 64-bit integers in quotes.
macro_rules! attribute {
    ($text:ident, $key:literal: string $value:expr) => {
        $text.string(attribute!($key, "stringValue", ""), $value).put("}},")
    };
    ($text:ident, $key:literal: int $value:expr) => {
        $text.number(attribute!($key, "intValue", "\""), $value).put("\"}},")
    };
    ($text:ident, $key:literal: flag) => {
        $text.put(attribute!($key, "boolValue", "true}},"))
    };
    ($key:literal, $type:literal, $rest:literal) => {
        concat!(r#"{"key":""#, $key, r#"","value":{""#, $type, r#"":"#, $rest)
    };
}

pub struct Trace<'a> {
    exporter: &'a Exporter<'a>,
    pub(super) context: TraceContext,
    /// The id of the fan-out's own span.
    pub(super) id: u64,
    start: SystemTime,
    /// The span of each attempt begins with this JSON.
    child_opening: Vec<u8>,
}

impl<'a> Trace<'a> {
    pub fn new(exporter: &'a Exporter<'a>, context: TraceContext) -> Self {
        let id = span_id();
        let mut child_opening = Vec::new();
        if context.is_sampled() {
            child_opening = opening(&context, Some(id), 0);
            exporter.open_trace();
        }
        Self { exporter, context, id, start: SystemTime::now(), child_opening }
    }

    /// Returns a copy of `request` with a new `traceparent`, and the span id in that header.
    pub fn inject(&self, request: &Request) -> (Request, u64) {
        let id = span_id();
        (self.context.inject(request, id), id)
    }

    pub(super) fn add_attempt(&self, attempt: &AttemptLog, outcome: &Outcome, detached: bool) {
        let AttemptLog { timing, epoch, period, .. } = attempt;
        let request = attempt.request.as_deref().filter(|_| outcome.cache().is_none());
        let is_known = |name: &&str| self.exporter.collector.methods.iter().any(|it| it == name);
        let method = request.map(|it| it.method.as_str()).filter(is_known);

        self.exporter.add(|text| {
            // An attempt that made no request gets an internal span, not a client span.
            let (kind, name) =
                request.map_or((INTERNAL, "task"), |_| (CLIENT, method.unwrap_or("HTTP")));
            text.put(&self.child_opening).number(r#","kind":"#, kind).string(r#","name":"#, name);
            let id = attempt.span_id.unwrap_or_else(span_id);
            write_id_and_times(text, id, *epoch + period.start, *epoch + period.end);

            request.inspect(|request| write_request(text, request, method.is_some()));
            timing.server.as_ref().inspect(|server| write_peer(text, server));
            if let Some((version, status)) = attempt.head {
                attribute!(text, "network.protocol.version": string version);
                attribute!(text, "http.response.status_code": int status.as_u16());
                attribute!(text, "fanout.bytes": int attempt.bytes);
            }
            if timing.number > 1 {
                attribute!(text, "http.request.resend_count": int timing.number - 1);
            }

            attribute!(text, "fanout.task": string attempt.label());
            for (phase, time) in timing.phases() {
                text.put(r#"{"key":"fanout."#).put(phase.name());
                text.milliseconds(r#"_ms","value":{"doubleValue":"#, time).put("}},");
            }
            outcome.cache().map(|cache| attribute!(text, "fanout.cache": string cache.name()));
            detached.then(|| attribute!(text, "fanout.detached": flag));
            write_outcome(text, outcome);
        });
    }

    /// Adds the last span of a sampled trace. `status` is the answer's, if there was an answer.
    pub(super) fn add_fanout(
        &self,
        location: &str,
        request_id: &str,
        status: Option<StatusCode>,
        totals: Totals,
    ) {
        self.exporter.close_trace();
        let remote = if self.context.parent.is_some() { REMOTE_PARENT } else { 0 };
        self.exporter.add(|text| {
            text.put(opening(&self.context, self.context.parent, remote))
                .number(r#","kind":"#, INTERNAL);
            text.string(r#","name":"#, &format!("fanout {location}"));
            write_id_and_times(text, self.id, self.start, SystemTime::now().max(self.start));

            attribute!(text, "fanout.location": string location);
            attribute!(text, "fanout.request_id": string request_id);
            attribute!(text, "fanout.succeeded": int totals.succeeded);
            attribute!(text, "fanout.failed": int totals.failed);
            attribute!(text, "fanout.unfinished": int totals.unfinished);
            status.map(|it| attribute!(text, "http.response.status_code": int it.as_u16()));
            let error = status.filter(StatusCode::is_server_error);
            write_end(text, error.as_ref().map(|status| (status.as_str(), "")));
        });
    }
}

fn opening(context: &TraceContext, parent: Option<u64>, flags: u32) -> Vec<u8> {
    let mut out = format!(r#"{{"traceId":"{:032x}""#, context.trace_id).into_bytes();
    let mut text = TextWriter { out: &mut out, limit: usize::MAX };
    text.number(r#","flags":"#, u32::from(context.flags) | KNOWS_PARENT | flags);
    parent.map(|id| text.string(r#","parentSpanId":"#, &format!("{id:016x}")));
    if !context.state.is_empty() {
        text.string(r#","traceState":"#, &context.state);
    }
    out
}

fn write_id_and_times(text: &mut TextWriter, id: u64, start: SystemTime, end: SystemTime) {
    let nanos = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    text.put(r#","spanId":""#).put(hex(id));
    text.number(r#"","startTimeUnixNano":""#, nanos(start) as u64);
    text.number(r#"","endTimeUnixNano":""#, nanos(end) as u64).put(r#"","attributes":["#);
}

fn write_request(text: &mut TextWriter, Label { method, origin, path }: &Label, is_known: bool) {
    if is_known {
        attribute!(text, "http.request.method": string method.as_str());
    } else {
        attribute!(text, "http.request.method": string "_OTHER");
        attribute!(text, "http.request.method_original": string method.as_str());
    }

    let scheme = if origin.scheme.is_tls() { "https://" } else { "http://" };
    attribute!(text, "url.full": string &[scheme, &origin.host_header, path].concat());
    match &origin.host {
        Host::Name(name) | Host::Unix(name) => attribute!(text, "server.address": string name),
        Host::Ip(ip) => attribute!(text, "server.address": string &ip.to_string()),
    };
    attribute!(text, "server.port": int origin.port());
}

/// `server` is an address in text form, which is formatted once for all attempts.
fn write_peer(text: &mut TextWriter, server: &str) {
    if let Some(path) = server.strip_prefix(UNIX) {
        attribute!(text, "network.peer.address": string path);
    } else if let Some((ip, port)) = server.rsplit_once(':') {
        attribute!(text, "network.peer.address": string ip.trim_matches(['[', ']']));
        text.put(attribute!("network.peer.port", "intValue", "\"")).put(port).put("\"}},");
    }
}

/// `fanout_success` decides whether an attempt is an error. A cancelled attempt is not one.
fn write_outcome(text: &mut TextWriter, outcome: &Outcome) {
    let response = outcome.response();
    if let Some(status) = response.and_then(|response| response.grpc.as_ref()) {
        attribute!(text, "fanout.grpc_status": int status.code);
    }
    outcome.unfinished().then(|| attribute!(text, "fanout.cancelled": flag));

    let error = outcome.failed().then(|| match outcome {
        Outcome::Failed(failure) => (outcome.word(), failure.detail()),
        Outcome::Responded(response) if response.rejected => ("rejected", ""),
        Outcome::Responded(response) if response.is_failed_call() => ("grpc_status", ""),
        _ => (outcome.word(), ""),
    });
    write_end(text, error);
}

/// Ends the attributes and the span. `error` has a type and a message, which may be empty.
fn write_end(text: &mut TextWriter, error: Option<(&str, &str)>) {
    error.map(|(kind, _)| attribute!(text, "error.type": string kind));
    text.out.pop();
    text.put("]");
    error.map(|(_, message)| text.string(r#","status":{"code":2,"message":"#, message).put("}"));
    text.put("}");
}
