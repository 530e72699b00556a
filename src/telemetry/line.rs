//! A line of `fanout_log`.

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;

use super::text::TextWriter;
use super::timeline::AttemptLog;
use crate::response::Outcome;

/// Of a location's name.
const NAME: usize = 256;

const TIME: DateTimePrinter = DateTimePrinter::new().precision(Some(3));

/// The members that all lines of a fan-out have in common.
pub fn common(request_id: &str, trace_id: Option<u128>, location: &str) -> Vec<u8> {
    let mut out = Vec::with_capacity(128);
    let mut text = TextWriter { out: &mut out, limit: NAME };
    text.string(r#","request_id":"#, request_id);
    trace_id.map(|id| text.string(r#","trace_id":"#, &format!("{id:032x}")));
    text.string(r#","location":"#, location);
    out
}

pub fn write(
    line: &mut TextWriter,
    common: &[u8],
    attempt: &AttemptLog,
    outcome: &Outcome,
    detached: bool,
) {
    let (timing, time) = (&attempt.timing, attempt.epoch + attempt.period.end);
    let time = Timestamp::try_from(time).unwrap_or_default();
    TIME.print_timestamp(&time, &mut *line.put(r#"{"time":""#).out).expect("it goes to memory");

    line.put("\"").put(common);
    line.string(r#","task":"#, attempt.label()).number(r#","attempt":"#, timing.number);
    if let Some(request) = &attempt.request {
        line.string(r#","method":"#, request.method.as_str());
        line.string(r#","host":"#, &request.origin.host_header);
        line.string(r#","path":"#, &request.path);
    }
    if let Some((server, reused)) = timing.server.as_ref().zip(timing.is_reused()) {
        line.string(r#","server":"#, server).flag(r#","reused":"#, reused);
    }

    line.flag(r#","ok":"#, outcome.succeeded());
    if let Outcome::Failed(failure) = outcome {
        line.string(r#","error":"#, failure.cause.name());
        line.string(r#","message":"#, failure.detail());
    } else if let Some(response) = outcome.response() {
        line.number(r#","status":"#, response.head.status.as_u16());
        response.grpc.as_ref().map(|status| line.number(r#","grpc_status":"#, status.code));
        response.rejected.then(|| line.put(r#","rejected":true"#));
        response.body_error.map(|cause| line.string(r#","body_error":"#, cause.name()));
    }
    line.number(r#","bytes":"#, attempt.bytes).flag(r#","detached":"#, detached);

    for (phase, time) in timing.phases() {
        line.put(",\"").put(phase.name()).milliseconds(r#"_ms":"#, time);
    }
    line.milliseconds(r#","time_ms":"#, timing.time()).put("}\n");
}
