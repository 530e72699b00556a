//! Whole jobs, with no request and no nginx.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::*;
use crate::engine::tests::block_on;
use crate::fixtures::{Lines, Spawner, awkward, for_seeds};
use crate::format::Batch;
use crate::program::{self, Threads};
use crate::proto::{Head, Headers};
use crate::request::batch::{Bounds, Dialect, Gateway};
use crate::request::{Prefix, Snapshot};
use crate::telemetry::{Recorder, Summary};
use crate::upstream::tests::Memory;
use crate::upstream::{Client, Hosts, Keepalive};

impl Threads for Memory {
    fn run<T: Send + 'static>(
        &self,
        work: impl FnMut() -> T + Send + 'static,
    ) -> impl Future<Output = Result<T, program::Error>> {
        Spawner.run(work)
    }
}

impl Runtime for Memory {
    fn shutdown(&self) -> Option<Shutdown> {
        None
    }
}

#[derive(Default)]
struct Answer {
    status: Cell<Option<StatusCode>>,
    body: RefCell<Vec<u8>>,
}

impl Answer {
    fn json(&self) -> Value {
        serde_json::from_slice(&self.body.borrow()).unwrap()
    }
}

impl Sink for Answer {
    type Writer<'a> = &'a Self;

    fn poll_closed(&self, _: &Context) -> Poll<()> {
        Poll::Pending
    }

    fn close_on_abort(&self) {}

    fn send(&self, head: &Head, body: Vec<Bytes>) {
        self.start(head, None).body.replace(body.concat());
    }

    fn fail(&self, _: &Head) {
        unreachable!("nothing here intercepts errors");
    }

    fn start(&self, head: &Head, _: Option<usize>) -> &Self {
        assert_eq!(self.status.replace(Some(head.status)), None);
        self
    }
}

/// Takes a byte at a time.
impl BodyWriter for &Answer {
    fn poll_write(&mut self, _: &mut Context, bytes: &[u8]) -> Poll<usize> {
        self.body.borrow_mut().extend(bytes.first());
        Poll::Ready(bytes.len().min(1))
    }

    fn poll_flush(&mut self, _: &mut Context) -> Poll<()> {
        Poll::Ready(())
    }

    fn wants_body(&self) -> bool {
        true
    }

    fn finish(self, _: Option<&Headers>) {}

    fn abort(self) {
        unreachable!("nothing here streams a winner");
    }
}

fn respond(path: &str) -> String {
    let extra = if path == "/panic" { "X-Panic: 1\r\n" } else { "" };
    let size = path.len();
    format!(
        "HTTP/1.1 200\r\nContent-Type: text/plain\r\n{extra}Content-Length: {size}\r\n\r\n{path}"
    )
}

/// Posts each list of paths as a batch to one worker, and returns the answers and the log.
fn post(streams: bool, batches: &[&[&str]]) -> (Vec<Answer>, Vec<String>) {
    let bounds = Bounds {
        base: Prefix::parse("http://127.0.0.1").unwrap(),
        allowed: Vec::new(),
        dialect: Dialect::Mixed,
    };
    let location = Location {
        name: "/".into(),
        settings: Overrides::default().settle(),
        source: Source::Batch(Gateway { bounds, envelope: Default::default() }),
        format: Box::new(Batch { streams, bodies: true, dialect: Dialect::Mixed }),
        kept_headers: None,
        bind: None,
        body_variable: None,
        resolver: None,
        persist: None,
        detached: Cell::new(0),
    };

    let (hosts, (log, lines)) = (Hosts::default(), Lines::log());
    let keepalive = Keepalive { connections: 8, timeout: Duration::from_secs(1) };
    let worker = Worker::new(Client::new(Memory(respond), keepalive), &hosts, None, 8, 8, None);

    let answer = |paths: &&[&str]| {
        let items = paths.iter().map(|path| json!({"id": path, "method": "GET", "url": path}));
        let body = Bytes::from(json!({"requests": Vec::from_iter(items)}).to_string()).into();
        let snapshot = Snapshot { method: Method::POST, body, ..Snapshot::default() };
        let (log, summary, detached) = (log.clone(), Rc::new(Summary::new(false)), false.into());
        let recorder = Recorder { log, counters: None, summary, watch: None, detached };

        let answer = Answer::default();
        block_on(run(&worker, &location, snapshot, &answer, &recorder));
        answer
    };
    (batches.iter().map(answer).collect(), lines.0.take())
}

#[test]
fn a_panic_fails_one_task_and_the_worker_goes_on() {
    let (answers, log) = post(false, &[&["/a", "/panic", "/b"], &["/c"]]);
    let bodies = |answer: &Answer| -> Value {
        answer.json()["responses"].as_array().unwrap().iter().map(|it| it["body"].clone()).collect()
    };

    let error = json!({"error": {"code": "internal", "message": "the task panicked"}});
    assert_eq!(answers.iter().map(bodies).collect::<Value>(), json!([["/a", error, "/b"], ["/c"]]));
    assert!(
        matches!(&log[..], [line] if line.contains("task \"/panic\" failed: internal")),
        "{log:?}"
    );
}

#[test]
fn a_stream_is_whole_however_little_its_sink_takes() {
    let (answers, _) = post(true, &[&["/a", "/b"]]);
    let expected = r#"{"id":"/a","status":200,"headers":{"content-type":"text/plain"},"body":"/a"}
{"id":"/b","status":200,"headers":{"content-type":"text/plain"},"body":"/b"}
{"done":true,"status":200,"succeeded":2,"failed":0,"unfinished":0}
"#;
    assert_eq!(String::from_utf8(answers[0].body.take()).unwrap(), expected);
}

#[test]
fn a_refusal_is_json_for_any_message() {
    for_seeds(300, |rng| {
        let (message, answer) = (awkward(rng), Answer::default());
        Refusal::internal(&*message).send(&answer, &Lines::log().0, false);

        assert_eq!(answer.status.get(), Some(StatusCode::INTERNAL_SERVER_ERROR));
        assert_eq!(answer.json(), json!({"error": {"code": "internal", "message": message}}));
    });
}
