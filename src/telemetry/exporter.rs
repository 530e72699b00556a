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

const BATCH_SIZE: usize = 256 * 1024;
const MAX_BATCHES: usize = 32;
const MAX_STRING: usize = 2048;

/// Where spans are sent, and the service name that they carry.
pub struct Collector {
    pub url: Prefix,
    pub tls: Option<Rc<Tls>>,
    pub resolver: Option<Rc<dyn Resolver>>,
    pub service: String,
    /// A method that is not in this list is reported as `_OTHER`.
    pub methods: Vec<String>,
}

pub struct Exporter<'a> {
    pub collector: &'a Collector,
    metrics: Option<&'a Metrics>,
    log: Log,
    /// The JSON that comes before the spans of each batch.
    opening: String,
    queue: SpanQueue,
}

#[derive(Default)]
struct SpanQueue {
    batches: RefCell<VecDeque<SpanBatch>>,
    batch_added: Notify,
    /// The last batch's memory is used again, which saves a page fault on every page.
    spare: Cell<Vec<u8>>,
    /// The number of spans in the batch that is being posted.
    posting: Cell<usize>,
    /// The number of fan-outs that will still add spans.
    open_traces: Cell<usize>,
    traces_closed: Notify,
    /// The number of spans that were dropped since the last warning.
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
        Self { collector, metrics, log, opening, queue: SpanQueue::default() }
    }

    /// Queues the span that `write` makes, if there is room.
    pub(super) fn add(&self, write: impl FnOnce(&mut TextWriter)) {
        let mut batches = self.queue.batches.borrow_mut();
        if batches.back().is_none_or(|batch| batch.text.len() >= BATCH_SIZE) {
            if batches.len() == MAX_BATCHES {
                return self.count_lost(1, "the queue is full");
            }
            let mut text = self.queue.spare.take();
            text.clear();
            text.reserve(BATCH_SIZE + 4 * MAX_STRING);
            text.extend_from_slice(self.opening.as_bytes());
            batches.push_back(SpanBatch { text, spans: 0 });
            self.queue.batch_added.notify_one();
        }

        let batch = batches.back_mut().expect("there is one now");
        write(&mut TextWriter { out: &mut batch.text, limit: MAX_STRING });
        batch.text.push(b',');
        batch.spans += 1;
    }

    pub(super) fn open_trace(&self) {
        self.queue.open_traces.set(self.queue.open_traces.get() + 1);
    }

    pub(super) fn close_trace(&self) {
        if self.queue.open_traces.replace(self.queue.open_traces.get() - 1) == 1 {
            self.queue.traces_closed.notify_waiters();
        }
    }

    /// Waits until every fan-out has added its last span.
    pub async fn wait_for_traces(&self) {
        while self.queue.open_traces.get() > 0 {
            self.queue.traces_closed.notified().await;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.batches.borrow().is_empty()
    }

    /// Waits until the queue has `count` batches. The last one need not be full.
    pub async fn wait_for_batches(&self, count: usize) {
        while self.queue.batches.borrow().len() < count {
            self.queue.batch_added.notified().await;
        }
    }

    /// Posts the oldest batch, and retries where OTLP allows it.
    pub async fn post_batch(&self, send: impl AsyncFn(Rc<Request>) -> AttemptResult) {
        let oldest = self.queue.batches.borrow_mut().pop_front();
        let Some(SpanBatch { mut text, spans }) = oldest else { return };
        text.pop();
        text.extend_from_slice(b"]}]}]}");
        self.queue.posting.set(spans);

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
        self.queue.spare.set(body.into());
        self.queue.posting.set(0);
        match Outcome::from(result) {
            Outcome::Responded(response) if response.ok => {
                let (rejected, why) = rejected(&response.body).unwrap_or_default();
                let rejected = rejected.min(spans);
                self.metrics.map(|it| it.spans_sent.fetch_add((spans - rejected) as u64, Relaxed));
                self.count_lost(rejected, format_args!("the collector rejected some: {why}"));
            }
            failed => self.count_lost(spans, failed),
        }
    }

    /// Drops all undelivered spans, and logs every loss that has not been logged yet.
    pub fn abandon(&self, why: &str) {
        let queued: usize = self.queue.batches.take().iter().map(|batch| batch.spans).sum();
        self.count_lost(queued + self.queue.posting.take(), why);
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
        Request::new(draft, tls.clone(), Protocol::Http1, None, 0)
    }

    fn count_lost(&self, spans: usize, why: impl Display) {
        self.metrics.map(|metrics| metrics.spans_dropped.fetch_add(spans as u64, Relaxed));
        self.queue.dropped.set(self.queue.dropped.get() + spans);
        if spans > 0 && self.queue.warning.is_due() {
            self.warn(why);
        }
    }

    fn warn(&self, why: impl Display) {
        if let count @ 1.. = self.queue.dropped.take() {
            let origin = &self.collector.url.origin;
            self.log.write(
                Level::Warn,
                format_args!("fanout_trace dropped {count} spans for {origin}: {why}"),
            );
        }
    }
}

/// Reads the count and the message of a partial success. The count may be a number or a string.
fn rejected(response: &[u8]) -> Option<(usize, String)> {
    let partial = &serde_json::from_slice::<Value>(response).ok()?["partialSuccess"];
    let count = partial["rejectedSpans"].to_string().trim_matches('"').parse().ok()?;
    Some((count, partial["errorMessage"].as_str().unwrap_or_default().into()))
}
