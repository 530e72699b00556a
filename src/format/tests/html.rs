use std::ops::Range;
use std::time::Duration;

use super::render;
use crate::engine::{Cause, Outcome, Record};
use crate::fixtures::*;
use crate::format::html::{Axis, Html, peak, stretches};

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn ran(key: &str, span: Range<u64>, outcome: Outcome) -> Record {
    Record { started: Some(ms(span.start)), ended: ms(span.end), ..record(key, outcome) }
}

fn page(records: impl IntoIterator<Item = Record>) -> String {
    render(&Html, &ledger(records))
}

#[test]
fn a_row_shows_queueing_attempts_and_pauses() {
    let task = Record { pauses: vec![ms(30)..ms(50)], ..ran("a", 10..100, reply(200, "", "")) };
    let page = page([task]);

    for bar in [
        r#""queued" style="left:0%;width:10%""#,
        r#""retried" style="left:10%;width:20%""#,
        r#""paused" style="left:30%;width:20%""#,
        r#""succeeded" style="left:50%;width:50%""#,
        "<b>200</b> <em>2 tries</em>",
        "<td>90 ms</td>",
    ] {
        assert!(page.contains(bar), "{bar} in {page}");
    }
}

#[test]
fn a_pause_ends_with_its_task() {
    let timeout = failure(Cause::Timeout, "");
    let task = Record { pauses: vec![ms(5)..ms(900)], ..ran("a", 0..10, timeout) };
    assert_eq!(stretches(&task)[2..], [("paused", ms(5)..ms(10)), ("failed", ms(10)..ms(10))]);
}

#[test]
fn the_slowest_is_the_longest_running_not_the_last() {
    let ok = || reply(200, "", "");
    let never_ran = Record { ended: ms(99), ..record("c", failure(Cause::Dependency, "")) };
    let page = page([ran("a", 0..50, ok()), ran("b", 50..90, ok()), never_ran]);

    assert_eq!(page.matches("<mark>").count(), 1);
    assert!(page.contains("<td>a <mark>slowest</mark>"));
}

#[test]
fn a_runner_that_moves_on_counts_once() {
    let tasks = [0..10, 0..20, 10..30, 20..30].map(|span| ran("a", span, Outcome::Pending));
    assert_eq!(peak(&ledger(tasks)), 2);
    assert_eq!(peak(&ledger([ran("a", 0..0, Outcome::Pending)])), 1);
    assert_eq!(peak(&ledger([])), 0);
}

#[test]
fn the_axis_is_round_and_covers_the_fan_out() {
    for (elapsed, step, steps) in [(0, 1, 1), (8, 1, 8), (9, 2, 5), (60_001, 10_000, 7)] {
        let axis = Axis::covering(ms(elapsed));
        assert_eq!((axis.step, axis.steps), (ms(step), steps));
    }
}

#[test]
fn no_tasks_make_a_page_too() {
    assert!(page([]).contains("0 of 0 succeeded in 0.0 ms"));
}

#[test]
fn text_never_becomes_markup() {
    let markup = |text: &str| {
        let page = page([ran(text, 0..1, failure(Cause::Connect, text))]);
        page.replace(|c| !"<>\"'".contains(c), "")
    };

    let plain = markup("x");
    for_seeds(300, |rng| assert_eq!(markup(&format!("x{}", awkward(rng))), plain));
    assert!(page([record("&lt;", Outcome::Pending)]).contains("&#38;lt;"));
}

#[test]
fn many_tasks_get_an_overview() {
    let tasks = |count| page((0..count).map(|at| ran("a", at..at + 9, reply(200, "", ""))));
    assert!(!tasks(3).contains("<svg"));
    assert_eq!(tasks(1000).matches(r#"<rect class="succeeded""#).count(), 1000);
}
