//! The response that a fan-out's results make, in each format.

use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};

use super::config::{Format, Location};
use crate::engine::{Ledger, Reply, Verdict};
use crate::nginx::response::Head;
use crate::wire::report::{self, Detail};
use crate::wire::{batch, html, merge, prometheus};

pub const JSON: &str = "application/json";
pub const NDJSON: &str = "application/x-ndjson";
pub const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";
const HTML: &str = "text/html; charset=utf-8";
const NO_STORE: HeaderValue = HeaderValue::from_static("no-store");

/// A request that is turned down before anything is sent.
pub struct Refusal {
    pub status: StatusCode,
    code: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", message.to_string())
    }

    pub fn render(&self) -> (Head, Vec<Bytes>) {
        let mut head = head(self.status, JSON, true);
        if self.status == StatusCode::METHOD_NOT_ALLOWED {
            head.headers.push((ALLOW, HeaderValue::from_static("POST")));
        }
        (head, whole(report::render_refusal(self.code, &self.message)))
    }
}

pub fn head(status: StatusCode, content_type: &'static str, no_store: bool) -> Head {
    let mut headers = vec![(CONTENT_TYPE, HeaderValue::from_static(content_type))];
    headers.extend(no_store.then_some((CACHE_CONTROL, NO_STORE)));
    Head { status, headers }
}

/// A body of one piece.
pub fn whole(body: impl Into<Bytes>) -> Vec<Bytes> {
    vec![body.into()]
}

pub fn status(location: &Location, verdict: Verdict) -> StatusCode {
    match verdict {
        _ if location.is_batch() => StatusCode::OK,
        Verdict::Met => StatusCode::OK,
        Verdict::Accepted => StatusCode::ACCEPTED,
        Verdict::Unmet => StatusCode::BAD_GATEWAY,
        Verdict::Expired => StatusCode::GATEWAY_TIMEOUT,
    }
}

pub fn detail(location: &Location) -> Detail {
    let settings = &location.settings;
    Detail { body: settings.report_body, headers: !settings.report_headers.is_empty() }
}

pub fn render(location: &Location, ledger: &Ledger, verdict: Verdict) -> (Head, Vec<Bytes>) {
    let status = status(location, verdict);
    let (met, format) = (status.is_success(), location.settings.format);
    let no_store = !met || ledger.iter().any(|task| task.outcome.failed());

    if let Some(reply) = (format == Format::Raw).then(|| chosen(ledger)).flatten() {
        return (verbatim(reply, no_store), vec![reply.body.share(&reply.body)]);
    }

    let (content_type, body) = match format {
        _ if location.is_batch() => (JSON, batch::render(ledger)),
        Format::Json | Format::Ndjson => (JSON, report::render(ledger, detail(location))),
        Format::Html => (HTML, whole(html::render(ledger, status))),
        Format::Bodies if met => (JSON, report::render_bodies(ledger)),
        Format::Merge if met => (JSON, whole(merge::render(ledger))),
        Format::Prometheus if met => (PROMETHEUS, whole(prometheus::render(ledger))),
        Format::Bodies | Format::Merge | Format::Prometheus | Format::Raw => {
            (JSON, report::render(ledger, Detail { body: false, ..detail(location) }))
        }
    };
    (head(status, content_type, no_store), body)
}

/// The first success, or else the last response.
fn chosen(ledger: &Ledger) -> Option<&Reply> {
    let replies = ledger.iter().filter_map(|task| Some((task.ended, task.outcome.reply()?)));
    let first = replies.clone().filter(|(_, reply)| reply.ok).min_by_key(|&(ended, _)| ended);
    first.or_else(|| replies.max_by_key(|&(ended, _)| ended)).map(|(_, reply)| reply)
}

fn verbatim(reply: &Reply, no_store: bool) -> Head {
    let mut headers = reply.headers.clone();
    // What `proxy_pass` hides too.
    headers.retain(|(name, _)| {
        !(matches!(name.as_str(), "date" | "server") || name.as_str().starts_with("x-accel-"))
    });
    if no_store {
        headers.retain(|(name, _)| name != CACHE_CONTROL);
        headers.push((CACHE_CONTROL, NO_STORE));
    }
    Head { status: reply.status, headers }
}
