//! The answers that list tasks: `json`, `ndjson` and `bodies`, and the module's refusals.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::StatusCode;
use indexmap::IndexMap;
use serde_json::json;

use super::json;
use super::output::{LARGE, Output};
use crate::engine::{Headers, Ledger, Media, Outcome, Record, Reply, Totals};

/// Room for one result, less its key and body.
const OVERHEAD: usize = 96;

/// What a result shows of its reply, besides the status.
#[derive(Clone, Copy, Debug)]
pub struct Detail {
    pub body: bool,
    pub headers: bool,
}

pub fn render(ledger: &Ledger, detail: Detail) -> Vec<Bytes> {
    let mut out = Output::with_capacity(estimate(ledger));
    out.put(b"{\"results\":");
    write_tasks(&mut out, ledger, |out, record| {
        out.put(b"{");
        write_result(out, record, detail);
    });
    write_totals(&mut out, ledger.totals());
    out.into_pieces()
}

/// Each task's body under its key, and `null` where it has none or did not succeed.
pub fn render_bodies(ledger: &Ledger) -> Vec<Bytes> {
    let mut out = Output::with_capacity(estimate(ledger));
    write_tasks(&mut out, ledger, |out, record| match &record.outcome {
        Outcome::Replied(reply) if reply.ok && !reply.body.is_empty() => {
            write_body(out, reply, [b"", b""]);
        }
        _ => out.put(b"null"),
    });
    out.put(b"\n");
    out.into_pieces()
}

/// The `ndjson` line of one task.
pub fn write_line(out: &mut Output, record: &Record, detail: Detail) {
    out.put(b"{\"name\":");
    json::write(out, &*record.key);
    out.put(b",");
    write_result(out, record, detail);
    out.put(b"\n");
}

/// The last line of `ndjson`.
pub fn render_done(status: StatusCode, totals: Totals) -> Vec<Bytes> {
    let mut out = Output::default();
    field(&mut out, "{\"done\":true,\"status\":", status.as_u16());
    write_totals(&mut out, totals);
    out.into_pieces()
}

pub fn render_refusal(code: &str, message: &str) -> Vec<u8> {
    format!("{}\n", json!({"error": {"code": code, "message": message}})).into_bytes()
}

fn estimate(ledger: &Ledger) -> usize {
    let size = |task: &Record| match task.outcome.reply() {
        Some(reply) if reply.media == Media::Json => reply.body.len().min(LARGE),
        reply => reply.map_or(0, |reply| reply.body.len()),
    };
    ledger.iter().map(|task| OVERHEAD + task.key.len() + size(task)).sum::<usize>() + OVERHEAD
}

fn field(out: &mut Output, prefix: &str, value: impl serde::Serialize) {
    out.put(prefix.as_bytes());
    json::write(out, &value);
}

fn write_tasks(out: &mut Output, ledger: &Ledger, write: impl Fn(&mut Output, &Record)) {
    out.put(b"{");
    for (index, record) in ledger.iter().enumerate() {
        field(out, if index == 0 { "" } else { "," }, &*record.key);
        out.put(b":");
        write(out, record);
    }
    out.put(b"}");
}

fn write_totals(out: &mut Output, totals: Totals) {
    field(out, ",\"succeeded\":", totals.succeeded);
    field(out, ",\"failed\":", totals.failed);
    field(out, ",\"unfinished\":", totals.unfinished);
    out.put(b"}\n");
}

/// The members of a result, and the brace that closes it.
fn write_result(out: &mut Output, record: &Record, detail: Detail) {
    field(out, "\"ok\":", record.outcome.succeeded());

    match &record.outcome {
        Outcome::Replied(reply) => field(out, ",\"status\":", reply.status.as_u16()),
        Outcome::Failed(failure) => {
            field(out, ",\"error\":", failure.cause.name());
            field(out, ",\"message\":", &failure.message);
        }
        Outcome::Pending => {
            field(out, ",\"error\":", "pending");
            field(out, ",\"message\":", "goes on after this answer");
        }
    }

    field(out, ",\"start_ms\":", record.span().start.as_millis() as u64);
    field(out, ",\"time_ms\":", record.time().as_millis() as u64);
    if record.attempts() > 1 {
        field(out, ",\"attempts\":", record.attempts());
    }

    if let Some(reply) = record.outcome.reply() {
        if detail.headers {
            field(out, ",\"headers\":", by_name(&reply.headers));
        }
        if detail.body && !reply.body.is_empty() {
            write_body(out, reply, [b",\"body\":", b",\"body_base64\":"]);
        }
    }
    out.put(b"}");
}

pub(super) fn by_name(headers: &Headers) -> IndexMap<&str, Vec<Cow<'_, str>>> {
    let mut names = IndexMap::<_, Vec<_>>::new();
    for (name, value) in headers {
        names.entry(name.as_str()).or_default().push(String::from_utf8_lossy(value.as_bytes()));
    }
    names
}

/// Writes a body as JSON, a string or base64, behind the prefix for text or the one for base64.
fn write_body(out: &mut Output, reply: &Reply, [text, binary]: [&[u8]; 2]) {
    if let Some(value) = json::value(reply) {
        out.put(text);
        out.embed(value, &reply.body);
    } else if let Ok(string) = std::str::from_utf8(&reply.body) {
        out.put(text);
        json::write(out, string);
    } else {
        out.put(binary);
        json::write(out, &STANDARD.encode(&*reply.body));
    }
}
