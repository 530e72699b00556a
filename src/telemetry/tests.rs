use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::*;
use crate::engine::Record;
use crate::fixtures::*;
use crate::response::Cause;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const SPAN: &str = "00f067aa0ba902b7";

fn context(headers: &[(&str, &str)]) -> Option<TraceContext> {
    TraceContext::read(headers.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())))
}

fn parent(text: &str) -> Option<TraceContext> {
    context(&[("TraceParent", &text.replace('T', TRACE).replace('S', SPAN))])
}

fn state(lists: &[&str]) -> String {
    let parent = format!("00-{TRACE}-{SPAN}-01");
    let states = lists.iter().map(|list| ("tracestate", *list));
    context(&Vec::from_iter(states.chain([("traceparent", &*parent)]))).unwrap().state
}

#[test]
fn a_traceparent_is_continued_with_the_flags_that_are_defined() {
    for (text, flags) in [
        ("00-T-S-00", 0),
        (" 00-T-S-01\t", 1),
        ("00-T-S-ff", 3),
        ("cc-T-S-09", 1),
        ("cc-T-S-01-what-comes-later", 1),
    ] {
        let (trace_id, state) = (0x4bf92f3577b34da6a3ce929d0e0e4736, String::new());
        let expected = TraceContext { trace_id, parent: Some(0xf067aa0ba902b7), flags, state };
        assert_eq!(parent(text), Some(expected), "{text}");
    }
}

#[test]
fn a_malformed_traceparent_is_none() {
    let (no_trace, no_span) = (format!("00-{:032}-S-01", 0), format!("00-T-{:016}-01", 0));
    let (upper, signed) =
        (format!("00-{}-S-01", TRACE.to_uppercase()), format!("00-T-+{}-01", &SPAN[1..]));
    let others =
        "|00-T-S|00-T-S-1|00-T-S-011|00-T-S-01-|00-T-S-0g|ff-T-S-01|0-T-S-01|cc-T-S-01.x|00-S-T-01";
    for text in others.split('|').chain([&*no_trace, &no_span, &upper, &signed]) {
        assert_eq!(parent(text), None, "{text}");
    }

    let valid = format!("00-{TRACE}-{SPAN}-01");
    assert_eq!(context(&[("traceparent", &valid), ("traceparent", &valid)]), None);
}

#[test]
fn a_tracestate_is_joined_checked_and_cut_at_whole_members() {
    assert_eq!(state(&["a=1 ,\t, 2b@c= x", "", "d=4"]), "a=1,2b@c= x,d=4");
    let many = Vec::from_iter((0..33).map(|key| format!("k{key}=1")));
    for malformed in ["a=1,B=2", "a", "a=", "a=b=c", "@a=1", "a=é", &many.join(",")] {
        assert_eq!(state(&[malformed]), "", "{malformed}");
    }

    let member = |key: &str, size: usize| format!("{key}={}", "x".repeat(size - 2));
    let [a, b, c, d, e] = ["a", "b", "c", "d", "e"].map(|key| member(key, 127));
    assert_eq!(state(&[&member("z", 129), &a, &b, &c, &d, &e]), [a, b, c, d].join(","));
}

#[derive(Clone, Default)]
struct Pipe(Rc<RefCell<Vec<Vec<u8>>>>);

impl LogFile for Pipe {
    fn limit(&self) -> usize {
        4096
    }

    fn write(&self, lines: &[u8]) {
        self.0.borrow_mut().push(lines.into());
    }
}

#[test]
fn each_write_is_whole_lines_of_json_within_the_limit() {
    for_seeds(200, |rng| {
        let (pipe, location) = (Pipe::default(), awkward(rng).repeat(rng.usize(..200)));
        let log = TaskLog::new(Box::new(pipe.clone()), false);
        let watch = Watch::new(&location, awkward(rng), vec![&log], None, Some(1));
        let stopwatch = Stopwatch::new(false);

        let keys =
            Vec::from_iter((0..20).map(|_| awkward(rng).repeat(pick(rng, &[1, 1, 9, 2000]))));
        for key in &keys {
            let record = record(key, failure(Cause::Invalid, key));
            let timeline = stopwatch.start(None, &record, None);
            let attempt = timeline.borrow_mut().stop(Duration::ZERO, &record.outcome).unwrap();
            watch.add(&attempt, &record.outcome, false);
        }
        drop(watch);

        let writes = pipe.0.take();
        assert!(writes.iter().all(|write| write.len() <= 4096 && write.ends_with(b"\n")));
        let text = String::from_utf8(writes.concat()).unwrap();
        assert_eq!(text.lines().count(), keys.len());
        for (line, key) in text.lines().zip(&keys) {
            let line: Value = serde_json::from_str(line).unwrap();
            let message = line["message"].as_str().unwrap();
            let is_cut = message.strip_suffix("...").is_some_and(|it| key.starts_with(it));
            assert!(message == key || is_cut && key.len() > 100, "{message:?} for {key:?}");
        }
    });
}

#[test]
fn server_timing_is_the_slowest_as_tokens_for_any_keys() {
    for_seeds(300, |rng| {
        let mut times = Vec::from_iter((0..rng.usize(1..40)).map(|_| rng.u64(..100_000)));
        let task = |&time| Record {
            started: Some(Duration::ZERO),
            ended: Duration::from_millis(time),
            ..record(&awkward(rng).repeat(9), response(200, "", ""))
        };
        let summary = Summary::new(true);
        summary.settle(&results(times.iter().map(task)));
        let text = summary.server_timing();

        times.sort_by(|a, b| b.cmp(a));
        assert!(text.len() <= 2200 && text.split(',').count() == times.len().min(20));
        for (metric, time) in text.split(", ").zip(times) {
            let parts = Vec::from_iter(metric.split(';'));
            let is_token = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            assert!(!parts[0].is_empty() && parts[0].chars().all(is_token), "{metric}");
            assert_eq!(parts[1], format!("dur={time}.000"));

            let desc = parts[2..].concat();
            let quoted = desc.strip_prefix("desc=\"").and_then(|it| it.strip_suffix('"'));
            let is_plain = |c| matches!(c, ' '..='~') && !"\"\\".contains(c);
            assert!(desc.is_empty() || quoted.unwrap().chars().all(is_plain), "{metric}");
        }
    });
}
