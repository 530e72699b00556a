//! Whole jobs, on the fake network.

use bytes::Bytes;
use http::Method;
use serde_json::{Value, json};

use super::Sink;
use crate::fixtures::gateway::{Received, TestWorker, location, reply};
use crate::fixtures::{MemoryLog, awkward, for_seeds};
use crate::format::Name;
use crate::location::{Location, Overrides, Tasks};
use crate::request::batch::{Bounds, Dialect, Gateway};
use crate::request::{Prefix, Snapshot};
use crate::runtime::{self, Pieces, block_on, set_servers};
use crate::source::Refusal;

/// Runs one task, and returns the answer, the log, and the milliseconds until each streamed byte.
fn ask(ports: &[u16], overrides: Overrides) -> (Received, Vec<String>, Vec<u128>) {
    block_on(async {
        let (worker, start) = (TestWorker::new(ports, None), runtime::now());
        let answer = worker.ask(Box::leak(location(overrides).into()), Snapshot::default()).await;
        let times = answer.times.take().into_iter().map(|it| (it - start).as_millis()).collect();
        (answer, worker.lines.0.take(), times)
    })
}

fn raw(retries: usize, buffering: bool) -> Overrides {
    let (format, buffering) = (Some(Name::Raw), Some(buffering));
    Overrides { format, buffering, retry_count: Some(Some(retries)), ..Overrides::default() }
}

fn pieces<const N: usize>(pieces: [(u64, &str); N]) -> Pieces {
    pieces.map(|(delay, piece)| (delay, piece.into())).into()
}

const HEAD: &str = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n";

#[test]
fn a_task_fails_over_past_servers_that_refuse_without_a_retry() {
    set_servers(|port, _| pieces([(1, &reply(200, "text/plain", &port.to_string()))]));
    let (answer, log, _) = ask(&[1, 2, 80], raw(0, true));
    assert_eq!((answer.status(), &*answer.text()), (200, "80"));
    assert_eq!(log.iter().filter(|line| line.contains("refused")).count(), 2, "{log:?}");
    assert_eq!(ask(&[1, 2], raw(0, true)).0.status(), 502);
}

#[test]
fn a_request_that_was_sent_goes_to_another_server_only_as_a_retry() {
    set_servers(
        |port, _| if port == 80 { pieces([(1, "")]) } else { pieces([(1, HEAD), (2, "good")]) },
    );
    assert_eq!(ask(&[80, 81], raw(0, true)).0.status(), 502);
    assert_eq!(ask(&[80, 81], raw(1, true)).0.text(), "good");
}

#[test]
fn a_streamed_body_reaches_the_client_as_it_arrives_even_after_a_retry() {
    set_servers(|port, _| match port {
        80 => pieces([(0, &reply(503, "text/plain", "busy"))]),
        _ => pieces([(0, HEAD), (0, "ab"), (500, "cd")]),
    });
    let (answer, _, times) = ask(&[80, 81], raw(1, false));
    assert_eq!((answer.status(), &*answer.text(), answer.is_aborted.get()), (200, "abcd", false));
    assert_eq!(times[2] - times[1], 500);
}

#[test]
fn a_stream_that_breaks_is_aborted_and_not_retried() {
    set_servers(|port, _| pieces([(0, HEAD), (1, "ab"), (2, if port == 80 { "" } else { "cd" })]));
    let (answer, ..) = ask(&[80, 81], raw(1, false));
    assert_eq!((answer.status(), &*answer.text(), answer.is_aborted.get()), (200, "ab", true));
}

/// Posts each list of paths as a batch to one worker, and returns the answers and the log.
fn post(format: Name, batches: &[&[&str]]) -> (Vec<Received>, Vec<String>) {
    set_servers(|_, request| match request.split(' ').nth(1).unwrap() {
        "/panic" => std::panic::resume_unwind(Box::new(())),
        path => pieces([(0, &reply(200, "text/plain", path))]),
    });
    let base = Prefix::parse("http://127.0.0.1").unwrap();
    let bounds = Bounds { base, allowed: Vec::new(), dialect: Dialect::Mixed };
    let tasks = Tasks::Batch(Gateway { bounds, envelope: Default::default() });
    let settings = Overrides { format: Some(format), ..Overrides::default() }.settle();
    let location = &*Box::leak(Box::new(Location::new("/".into(), settings, tasks)));

    let worker = TestWorker::new(&[], None);
    let answer = |paths: &&[&str]| {
        let items = paths.iter().map(|path| json!({"id": path, "method": "GET", "url": path}));
        let body = Bytes::from(json!({"requests": Vec::from_iter(items)}).to_string()).into();
        block_on(worker.ask(location, Snapshot { method: Method::POST, body, ..<_>::default() }))
    };
    (batches.iter().map(answer).collect(), worker.lines.0.take())
}

#[test]
fn a_panic_fails_one_task_and_the_worker_goes_on() {
    let (answers, log) = post(Name::Json, &[&["/a", "/panic", "/b"], &["/c"]]);
    let bodies = |answer: &Received| -> Value {
        answer.json()["responses"].as_array().unwrap().iter().map(|it| it["body"].clone()).collect()
    };

    let error = json!({"error": {"code": "internal", "message": "the task panicked"}});
    assert_eq!(answers.iter().map(bodies).collect::<Value>(), json!([["/a", error, "/b"], ["/c"]]));
    assert!(matches!(&log[..], [line] if line.contains("\"/panic\" failed: internal")), "{log:?}");
}

#[test]
fn a_stream_is_whole_however_little_its_sink_takes() {
    let expected = r#"{"id":"/a","status":200,"headers":{"content-type":"text/plain"},"body":"/a"}
{"id":"/b","status":200,"headers":{"content-type":"text/plain"},"body":"/b"}
{"done":true,"status":200,"succeeded":2,"failed":0,"unfinished":0}
"#;
    assert_eq!(post(Name::Ndjson, &[&["/a", "/b"]]).0[0].text(), expected);
}

#[test]
fn a_refusal_is_json_for_any_message() {
    for_seeds(300, |rng| {
        let (message, answer) = (awkward(rng), &Received::default());
        answer.refuse(&Refusal::internal(&*message), &MemoryLog::log().0, false);

        assert_eq!(answer.status(), 500);
        assert_eq!(answer.json(), json!({"error": {"code": "internal", "message": message}}));
    });
}
