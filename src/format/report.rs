//! The `json` format: a result for each task. The other formats that list tasks use its parts.

use std::time::Duration;

use base64::engine::general_purpose::STANDARD;
use foldhash::HashMap;
use futures_util::FutureExt;
use serde_json::json;
use smallvec::SmallVec;

use super::answer::{Decision, Format, Needs, Sliced};
use super::output::{LARGE, Output};
use crate::engine::{KeyPrivacy, Record, Results, Timing, Totals};
use crate::json;
use crate::proto::{Header, Media};
use crate::response::{Cause, Outcome, Response};

/// The size of one result, less its key and body.
const OVERHEAD: usize = 96;

/// The size of a report is estimated from this many results.
const SAMPLE: usize = 16;

pub struct Report(pub Detail);

/// A report without bodies, in place of an answer that there was no memory to make.
pub struct Overloaded(pub String);

/// What a result shows of its response, besides the status.
#[derive(Clone, Debug, Default)]
pub struct Detail {
    pub body: bool,
    /// In lower case.
    pub headers: Vec<String>,
}

impl Format for Report {
    fn needs(&self) -> Needs {
        Needs { body: self.0.body, json: true, ..Needs::default() }
    }

    fn render<'a>(&'a self, decision: Decision<'a>, out: &'a mut Output) -> Sliced<'a> {
        write_report(out, "{", decision.results, &self.0).boxed_local()
    }
}

impl Format for Overloaded {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn render<'a>(&'a self, decision: Decision<'a>, out: &'a mut Output) -> Sliced<'a> {
        let start = format!(r#"{{"error":{{"code":"overloaded","message":{}}},"#, json!(self.0));
        async move { write_report(out, &start, decision.results, &Detail::default()).await }
            .boxed_local()
    }
}

async fn write_report(out: &mut Output, start: &str, results: &Results, detail: &Detail) {
    out.make_room(estimate(results));
    out.put(start);
    if let Some(job) = &results.job {
        out.field(r#""job":"#, &**job);
        out.put(",");
    }
    out.put(r#""results":{"#);
    for (index, task) in results.iter().enumerate() {
        if index > 0 {
            out.put(",");
        }
        match task.key_privacy {
            KeyPrivacy::Nowhere => out.text_field("", &*task.key),
            _ => out.text_field("", &*task.report_key()),
        }
        out.put(":{");
        write_result(out, task, detail).await;
    }
    out.put("}");
    write_totals(out, results.totals());
}

/// Estimates how many bytes a report copies, from its first results.
pub fn estimate(results: &Results) -> usize {
    let copied = |response: &Response| match (response.media, response.body.len()) {
        (Media::Json, LARGE..) => 0,
        (Media::Json, size) => size,
        // This is the size of base64. Text with its escapes is seldom larger.
        (_, size) => size + size / 3,
    };
    let size =
        |task: &Record| OVERHEAD + task.key.len() + task.outcome.response().map_or(0, copied);
    let count = results.ids().count().max(SAMPLE);
    OVERHEAD + results.iter().take(SAMPLE).map(size).sum::<usize>() * count / SAMPLE
}

/// Writes the last members of the answer, and its end.
pub fn write_totals(out: &mut Output, totals: Totals) {
    out.field(r#","succeeded":"#, totals.succeeded);
    out.field(r#","failed":"#, totals.failed);
    out.field(r#","unfinished":"#, totals.unfinished);
    out.put("}\n");
}

/// Writes the members of a result, and the brace that closes it.
pub async fn write_result(out: &mut Output, task: &Record, detail: &Detail) {
    write_outcome(out, task);
    if let Some(response) = task.outcome.response().filter(|_| !task.hidden) {
        write_headers(out, response, Some(&detail.headers));
        if let Some(value) = response.checked_json().filter(|_| detail.body && !out.is_of_lines) {
            out.put(r#","body":"#);
            out.embed_as_is(value, &response.body);
        } else if detail.body && !response.body.is_empty() {
            write_body(out, response, [r#","body":"#, r#","body_base64":"#]).await;
        }
    }
    out.put("}");
    out.pace(OVERHEAD).await;
}

/// A result as a program sees it, less its body: with the headers of those `names`, or with all.
pub fn result(task: &Record, names: Option<&[String]>) -> Vec<u8> {
    let mut out = Output::default();
    out.put("{");
    write_outcome(&mut out, task);
    task.outcome.response().inspect(|response| write_headers(&mut out, response, names));
    out.put("}");
    out.text
}

#[inline(always)]
fn write_outcome(out: &mut Output, task: &Record) {
    match &task.outcome {
        Outcome::Responded(response) => {
            match (response.ok, response.head.status.as_u16()) {
                (true, 200) => out.put(r#""ok":true,"status":200"#),
                (true, status) => out.field(r#""ok":true,"status":"#, status),
                (false, status) => out.field(r#""ok":false,"status":"#, status),
            }
            if let Some(status) = &response.grpc {
                out.field(r#","grpc_status":"#, status.code);
                if !status.message.is_empty() && !task.hidden {
                    out.field(r#","grpc_message":"#, &status.message);
                }
            }
            if response.rejected {
                out.put(r#","rejected":true"#);
            }
            response.body_error.inspect(|cause| out.field(r#","body_error":"#, cause.name()));
            response.agrees.inspect(|agrees| out.field(r#","agrees":"#, agrees));
            if response.pages > 0 {
                out.field(r#","pages":"#, response.pages);
            }
        }
        Outcome::Failed(failure) => {
            out.field(r#""ok":false,"error":"#, failure.cause.name());
            out.field(r#","message":"#, failure.message());
            if matches!(failure.cause, Cause::Cancelled | Cause::Timeout | Cause::Unavailable) {
                out.field(r#","sent":"#, task.sent);
            }
        }
        Outcome::Pending => {
            out.put(r#""ok":false,"error":"pending","message":"goes on after this answer""#)
        }
    }

    if let Some(cache) = task.outcome.cache() {
        [r#","cache":""#, cache.name(), "\""].iter().for_each(|part| out.put(part));
    }
    out.milliseconds(r#","start_ms":"#, task.span().start);
    match task.timings.last() {
        Some(timing) => write_timing(out, timing, task.time()),
        None => out.milliseconds(r#","time_ms":"#, task.time()),
    }
    if (task.earlier > 0 || !task.pauses.is_empty()) && task.attempts() > 1 {
        out.field(r#","attempts":"#, task.attempts());
    }
}

/// Writes the timing of a task's last attempt. `time` covers all its attempts.
fn write_timing(out: &mut Output, timing: &Timing, time: Duration) {
    timing.server.as_deref().inspect(|server| out.field(r#","server":"#, server));
    for (name, time) in timing.phases().map(|(it, time)| (it.name(), time)).chain([("time", time)])
    {
        [",\"", name, r#"_ms":"#].iter().for_each(|part| out.put(part));
        json::write_milliseconds(&mut out.text, time);
    }
}

#[inline]
fn write_headers(out: &mut Output, response: &Response, names: Option<&[String]>) {
    let all = || response.head.headers.iter();
    let headers = match names {
        Some([]) => return,
        Some(names) => by_name(names.iter().flat_map(|name| all().filter(|it| it.is(name)))),
        None => by_name(all()),
    };
    out.put(r#","headers":{"#);
    for (index, lines) in headers.chunk_by(has_same_name).enumerate() {
        write_name(out, index, lines[0]);
        write_values(out, lines);
    }
    out.put("}");
}

/// Returns the headers with each repeated name moved up to the first line that has it.
pub fn by_name<'a>(headers: impl Iterator<Item = Header<'a>>) -> SmallVec<[Header<'a>; 16]> {
    let mut all = SmallVec::<[_; 16]>::from_iter(headers);
    let repeats = |at: usize| all[..at].iter().any(|earlier| has_same_name(earlier, &all[at]));
    if all.spilled() || (1..all.len()).any(repeats) {
        let mut places = HashMap::default();
        all.sort_by_cached_key(|header| {
            let next = places.len();
            *places.entry(header.lower_case_name()).or_insert(next)
        });
    }
    all
}

pub fn has_same_name(one: &Header, other: &Header) -> bool {
    one.name().eq_ignore_ascii_case(other.name())
}

/// Begins the member at `index` of an object. A header's name needs no escapes.
pub fn write_name(out: &mut Output, index: usize, header: Header) {
    out.put(if index == 0 { "\"" } else { ",\"" });
    out.text.extend(header.name().iter().map(u8::to_ascii_lowercase));
    out.put("\":");
}

pub fn write_values(out: &mut Output, lines: &[Header]) {
    for (index, line) in lines.iter().enumerate() {
        out.text_field(if index == 0 { "[" } else { "," }, line.value());
    }
    out.put("]");
}

/// Writes a body as JSON, a string or base64, behind the prefix for text or the one for base64.
pub async fn write_body(out: &mut Output, response: &Response, [text, binary]: [&str; 2]) {
    if let Some(value) = response.json().await {
        out.put(text);
        out.embed(value, &response.body).await;
    } else if json::check_utf8(&response.body).await.is_ok() {
        out.put(text);
        out.string(&response.body).await;
    } else {
        out.put(binary);
        out.base64(&STANDARD, &response.body).await;
    }
}
