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

/// Among a span's flags: that it knows whether its parent is remote, and that it is.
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
    /// Of the fan-out's span.
    pub(super) id: u64,
    start: SystemTime,
    /// How the span of each attempt begins.
    child: Vec<u8>,
}

impl<'a> Trace<'a> {
    pub fn new(exporter: &'a Exporter<'a>, context: TraceContext) -> Self {
        let id = span_id();
        let child = context.is_sampled().then(|| begin(&context, Some(id), 0));
        child.as_ref().inspect(|_| exporter.open_trace());
        Self { exporter, context, id, start: SystemTime::now(), child: child.unwrap_or_default() }
    }

    /// `request` with a `traceparent` of its own, and the id in that.
    pub fn inject(&self, request: &Request) -> (Request, u64) {
        let id = span_id();
        (self.context.inject(request, id), id)
    }

    pub(super) fn add_attempt(&self, attempt: &AttemptLog, outcome: &Outcome, detached: bool) {
        let AttemptLog { timing, epoch, period, .. } = attempt;
        let request = attempt.request.as_deref();
        let method = request.map(|it| it.method.as_str()).filter(|it| self.exporter.knows(it));

        self.exporter.add(|text| {
            // With no request, it is no client's span.
            let (kind, name) =
                request.map_or((INTERNAL, "task"), |_| (CLIENT, method.unwrap_or("HTTP")));
            text.put(&self.child).number(r#","kind":"#, kind).string(r#","name":"#, name);
            identify(
                text,
                attempt.span_id.unwrap_or_else(span_id),
                *epoch + period.start,
                *epoch + period.end,
            );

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
            detached.then(|| attribute!(text, "fanout.detached": flag));
            write_outcome(text, outcome);
        });
    }

    /// The last of a trace that is sampled. `status` is that of the answer, if it came to one.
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
            text.put(begin(&self.context, self.context.parent, remote))
                .number(r#","kind":"#, INTERNAL);
            text.string(r#","name":"#, &format!("fanout {location}"));
            identify(text, self.id, self.start, SystemTime::now().max(self.start));

            attribute!(text, "fanout.location": string location);
            attribute!(text, "fanout.request_id": string request_id);
            attribute!(text, "fanout.succeeded": int totals.succeeded);
            attribute!(text, "fanout.failed": int totals.failed);
            attribute!(text, "fanout.unfinished": int totals.unfinished);
            status.map(|it| attribute!(text, "http.response.status_code": int it.as_u16()));
            end(
                text,
                status.as_ref().filter(|it| it.is_server_error()).map(|it| (it.as_str(), "")),
            );
        });
    }
}

fn begin(context: &TraceContext, parent: Option<u64>, flags: u32) -> Vec<u8> {
    let mut out = format!(r#"{{"traceId":"{:032x}""#, context.trace_id).into_bytes();
    let mut text = TextWriter { out: &mut out, limit: usize::MAX };
    text.number(r#","flags":"#, u32::from(context.flags) | KNOWS_PARENT | flags);
    parent.map(|id| text.string(r#","parentSpanId":"#, &format!("{id:016x}")));
    if !context.state.is_empty() {
        text.string(r#","traceState":"#, &context.state);
    }
    out
}

/// Up to the first attribute.
fn identify(text: &mut TextWriter, id: u64, start: SystemTime, end: SystemTime) {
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

/// `server` is an address as text, which has been made once for all attempts.
fn write_peer(text: &mut TextWriter, server: &str) {
    if let Some(path) = server.strip_prefix(UNIX) {
        attribute!(text, "network.peer.address": string path);
    } else if let Some((ip, port)) = server.rsplit_once(':') {
        attribute!(text, "network.peer.address": string ip.trim_matches(['[', ']']));
        text.put(attribute!("network.peer.port", "intValue", "\"")).put(port).put("\"}},");
    }
}

/// Whether it is an error is for `fanout_success` to say. One that was cancelled is none.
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
    end(text, error);
}

/// After the last attribute. An error has a type, and perhaps a message.
fn end(text: &mut TextWriter, error: Option<(&str, &str)>) {
    error.map(|(kind, _)| attribute!(text, "error.type": string kind));
    text.out.pop();
    text.put("]");
    error.map(|(_, message)| text.string(r#","status":{"code":2,"message":"#, message).put("}"));
    text.put("}");
}
