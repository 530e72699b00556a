//! Queues a worker's spans for one collector, and posts them in batches over OTLP/HTTP.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::metrics::Metrics;
use super::text::TextWriter;
use crate::engine::Retries;
use crate::log::{Level, Log};
use crate::proto::{Header, Protocol, Tls};
use crate::request::{Draft, Prefix, Request};
use crate::response::{AttemptResult, Outcome};
use crate::runtime;
use crate::throttle::RateLimited;
use crate::upstream::Resolver;

/// A batch is full at this size, and the queue with so many.
const BATCH: usize = 256 * 1024;
const BATCHES: usize = 32;
/// Of a string in a span.
const STRING: usize = 2048;

/// Where spans go, and in whose name.
pub struct Collector {
    pub url: Prefix,
    pub tls: Option<Rc<Tls>>,
    pub resolver: Option<Rc<dyn Resolver>>,
    pub service: String,
    /// Any other is `_OTHER`.
    pub methods: Vec<String>,
}

pub struct Exporter<'a> {
    pub collector: &'a Collector,
    metrics: Option<&'a Metrics>,
    log: Log,
    /// What stands before the spans of a batch.
    opening: String,
    batches: RefCell<VecDeque<SpanBatch>>,
    /// The memory of the last batch, which saves the next one a fault on every page.
    spare: Cell<Vec<u8>>,
    /// The spans of the batch that is being posted.
    posting: Cell<usize>,
    /// Of a new batch.
    grown: Notify,
    /// The fan-outs that have spans to come, and word of the last one's end.
    open: Cell<usize>,
    closed: Notify,
    /// The spans dropped since the last warning.
    dropped: Cell<usize>,
    warning: RateLimited,
}

struct SpanBatch {
    /// Each span has a comma behind it.
    text: Vec<u8>,
    spans: usize,
}

impl<'a> Exporter<'a> {
    pub fn new(collector: &'a Collector, metrics: Option<&'a Metrics>, log: Log) -> Self {
        let service = json!({"key": "service.name", "value": {"stringValue": collector.service}});
        let scope = json!({"name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION")});
        let opening = format!(
            r#"{{"resourceSpans":[{{"resource":{{"attributes":[{service}]}},"scopeSpans":[{{"scope":{scope},"spans":["#
        );
        let (batches, spare, posting, grown, open, closed, dropped, warning) = Default::default();
        Self {
            collector,
            metrics,
            log,
            opening,
            batches,
            spare,
            posting,
            grown,
            open,
            closed,
            dropped,
            warning,
        }
    }

    pub(super) fn knows(&self, method: &str) -> bool {
        self.collector.methods.iter().any(|known| known == method)
    }

    /// Queues the span that `write` makes, if there is room.
    pub(super) fn add(&self, write: impl FnOnce(&mut TextWriter)) {
        let mut batches = self.batches.borrow_mut();
        if batches.back().is_none_or(|batch| batch.text.len() >= BATCH) {
            if batches.len() == BATCHES {
                return self.lose(1, "the queue is full");
            }
            let mut text = self.spare.take();
            text.clear();
            text.reserve(BATCH + 4 * STRING);
            text.extend_from_slice(self.opening.as_bytes());
            batches.push_back(SpanBatch { text, spans: 0 });
            self.grown.notify_one();
        }

        let batch = batches.back_mut().expect("there is one now");
        write(&mut TextWriter { out: &mut batch.text, limit: STRING });
        batch.text.push(b',');
        batch.spans += 1;
    }

    pub(super) fn open_trace(&self) {
        self.open.set(self.open.get() + 1);
    }

    pub(super) fn close_trace(&self) {
        if self.open.replace(self.open.get() - 1) == 1 {
            self.closed.notify_waiters();
        }
    }

    /// Ready once no fan-out has spans to come.
    pub async fn has_all(&self) {
        while self.open.get() > 0 {
            self.closed.notified().await;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.borrow().is_empty()
    }

    /// Ready once so many batches are begun.
    pub async fn has_batches(&self, count: usize) {
        while self.batches.borrow().len() < count {
            self.grown.notified().await;
        }
    }

    /// Posts the oldest batch, again and again as far as OTLP allows.
    pub async fn post_batch(&self, send: impl AsyncFn(Rc<Request>) -> AttemptResult) {
        let Some(SpanBatch { mut text, spans }) = self.batches.borrow_mut().pop_front() else {
            return;
        };
        text.pop();
        text.extend_from_slice(b"]}]}]}");
        self.posting.set(spans);

        let (backoff, max) = (Duration::from_millis(250), Some(Duration::from_secs(60)));
        let retries = Retries { count: 4, backoff, max, ..Retries::default() };
        let body = Bytes::from(text);
        let (request, mut retried) = (Rc::new(self.request(body.clone())), 0);
        let result = loop {
            let result = send(request.clone()).await;
            let Some(pause) = retries.pause(retried, &result, Duration::MAX, || true) else {
                break result;
            };
            runtime::sleep_until(runtime::now() + pause).await;
            retried += 1;
        };

        drop(request);
        self.spare.set(body.into());
        self.posting.set(0);
        match Outcome::from(result) {
            Outcome::Responded(response) if response.ok => {
                let (rejected, why) = rejected(&response.body).unwrap_or_default();
                let rejected = rejected.min(spans);
                self.metrics.map(|it| it.spans_sent.fetch_add((spans - rejected) as u64, Relaxed));
                self.lose(rejected, format_args!("the collector rejected some: {why}"));
            }
            failed => self.lose(spans, failed),
        }
    }

    /// Gives up all that are not delivered, and tells of every loss that it has not yet.
    pub fn abandon(&self, why: &str) {
        let queued: usize = self.batches.take().iter().map(|batch| batch.spans).sum();
        self.lose(queued + self.posting.take(), why);
        self.warn(why);
    }

    fn request(&self, body: Bytes) -> Request {
        let Collector { url, tls, .. } = self.collector;
        let draft = Draft {
            method: Method::POST,
            origin: url.origin.clone(),
            path: if url.path == "/" { "/v1/traces" } else { &url.path }.into(),
            headers: [Header::trusted("Content-Type", "application/json")].into_iter().collect(),
            body: body.into(),
        };
        Request::new(draft, tls.clone(), Protocol::Http1, 0)
    }

    fn lose(&self, spans: usize, why: impl Display) {
        self.metrics.map(|metrics| metrics.spans_dropped.fetch_add(spans as u64, Relaxed));
        self.dropped.set(self.dropped.get() + spans);
        if spans > 0 && self.warning.is_due() {
            self.warn(why);
        }
    }

    fn warn(&self, why: impl Display) {
        if let count @ 1.. = self.dropped.take() {
            let origin = &self.collector.url.origin;
            self.log.write(
                Level::Warn,
                format_args!("fanout_trace dropped {count} spans for {origin}: {why}"),
            );
        }
    }
}

/// What a response says of a partial success. A count may be a number or a string.
fn rejected(response: &[u8]) -> Option<(usize, String)> {
    let partial = &serde_json::from_slice::<Value>(response).ok()?["partialSuccess"];
    let count = partial["rejectedSpans"].to_string().trim_matches('"').parse().ok()?;
    Some((count, partial["errorMessage"].as_str().unwrap_or_default().into()))
}
