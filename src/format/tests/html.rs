use std::ops::Range;
use std::time::Duration;

use crate::engine::{Phase, Record, Results, Role, Timing};
use crate::fixtures::*;
use crate::format::html::Html;
use crate::format::waterfall::{Axis, Links, peak_concurrency, tracks};
use crate::response::{Cause, Outcome};

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn timing(number: usize, server: &str, stretches: &[(Phase, Range<u64>)]) -> Timing {
    let stretches =
        stretches.iter().map(|(phase, it)| (*phase, ms(it.start)..ms(it.end))).collect();
    Timing { number, server: Some(server.into()), stretches, failure: None }
}

fn ran(key: &str, span: Range<u64>, outcome: Outcome) -> Record {
    let timings = [timing(1, key, &[(Phase::FirstByte, span.clone())])].into();
    Record { started: Some(ms(span.start)), ended: ms(span.end), timings, ..record(key, outcome) }
}

fn stretches_by_track(task: Record) -> Vec<Vec<(&'static str, Range<Duration>)>> {
    let results = results([task]);
    tracks(&results[0], &results, &Links::new(&results))
        .into_iter()
        .map(|it| it.stretches)
        .collect()
}

fn page(records: impl IntoIterator<Item = Record>) -> String {
    render(&Html, &results(records))
}

#[test]
fn a_row_shows_queueing_attempts_and_pauses() {
    let mut first = timing(1, "one:80", &[(Phase::Queue, 0..10), (Phase::Connect, 10..30)]);
    first.failure = Some(["timeout".into(), "timeout: in full".into()].into());
    let second = timing(2, "two:80", &[(Phase::FirstByte, 50..90), (Phase::Body, 90..100)]);
    let (pauses, timings) = (vec![ms(30)..ms(50)], [first, second].into());
    let page = page([Record { pauses, timings, ..ran("a", 10..100, response(200, "", "")) }]);

    for part in [
        r#""queue" style="left:0%;width:10%""#,
        r#""connect" style="left:10%;width:20%""#,
        r#""paused" style="left:30%;width:20%""#,
        r#""first_byte" style="left:50%;width:40%""#,
        r#""body" style="left:90%;width:10%""#,
        "<p>one:80</p><p>two:80</p>",
        r#"<p title="timeout: in full"><b class="retried">timeout</b></p><p><b class="succeeded">200"#,
        "<p>20 ms</p><p>50 ms</p>",
        "<dd>first byte, 40 ms</dd>",
    ] {
        assert!(page.contains(part), "{part} in {page}");
    }
}

#[test]
fn a_pause_ends_with_its_task() {
    let attempt = ran("a", 0..5, failure(Cause::Timeout, ""));
    let task = Record { pauses: vec![ms(5)..Duration::MAX], ended: ms(10), ..attempt };
    assert_eq!(
        stretches_by_track(task),
        [[("first_byte", ms(0)..ms(5))], [("paused", ms(5)..ms(10))]]
    );
}

#[test]
fn attempts_that_are_not_kept_are_one_bar() {
    let timings = [timing(30, "a", &[(Phase::Connect, 80..90)])].into();
    let task = Record { timings, ..ran("a", 10..90, response(200, "", "")) };
    assert_eq!(
        stretches_by_track(task),
        [[("earlier", ms(10)..ms(80))], [("connect", ms(80)..ms(90))]]
    );
}

#[test]
fn a_link_leads_from_the_last_of_a_group_to_all_that_wait_for_it() {
    let after = [vec![2], vec![], vec![], vec![1, 2]];
    let mut results = Results::default();
    results.declare(after.into_iter().map(|after| (Role::Required, after)), 0);
    for (group, ends) in [&[90][..], &[20, 10], &[30], &[90, 90]].into_iter().enumerate() {
        let task = |&end| Record { group, ..ran(&format!("g{group}/x"), 0..end, Outcome::Pending) };
        results.extend_group(group, 0, ends.iter().map(task));
    }

    let mut links = Links::new(&results);
    let rows = Vec::from_iter((0..6).map(|row| Vec::from_iter(links.through(row))));
    let (down, through, up) = ("down", "through", "up");
    assert_eq!(rows[..2], [vec![(down, ms(30))], vec![(through, ms(30)), ("from", ms(20))]]);
    assert!(rows[2..5].iter().all(|row| *row == [(through, ms(30)), (through, ms(20))]));
    assert_eq!(rows[5], [(up, ms(30)), (up, ms(20))]);
    assert_eq!(render(&Html, &results).matches("<em>after g1, g2</em>").count(), 1);
}

#[test]
fn the_slowest_is_the_longest_running_not_the_last() {
    let ok = || response(200, "", "");
    let never_ran = Record { ended: ms(99), ..record("c", failure(Cause::Dependency, "")) };
    let page = page([ran("a", 0..50, ok()), ran("b", 50..90, ok()), never_ran]);

    assert_eq!(page.matches("<mark>").count(), 1);
    assert!(page.contains("<td>a <mark>slowest</mark>"));
}

#[test]
fn a_runner_that_moves_on_counts_once() {
    let tasks = [0..10, 0..20, 10..30, 20..30].map(|span| ran("a", span, Outcome::Pending));
    assert_eq!(peak_concurrency(&results(tasks)), 2);
    assert_eq!(peak_concurrency(&results([ran("a", 0..0, Outcome::Pending)])), 1);
    assert_eq!(peak_concurrency(&results([])), 0);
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
        let failure = Some([text.into(), text.into()].into());
        let earlier = Timing { failure, ..timing(1, &format!("{text}:"), &[(Phase::Tls, 0..1)]) };
        let task = ran(text, 0..1, self::failure(Cause::Connect, text));
        let page = page([Record { timings: [earlier, task.timings[0].clone()].into(), ..task }]);
        page.replace(|c| !"<>\"'".contains(c), "")
    };

    let plain = markup("x");
    for_seeds(300, |rng| assert_eq!(markup(&format!("x{}", awkward(rng))), plain));
    assert!(page([record("&lt;", Outcome::Pending)]).contains("&#38;lt;"));
}

#[test]
fn many_tasks_get_an_overview() {
    let tasks = |count| page((0..count).map(|at| ran("a", at..at + 9, response(200, "", ""))));
    assert!(!tasks(3).contains("<svg"));
    assert_eq!(tasks(1000).matches(r#"<rect class="first_byte""#).count(), 1000);
}
