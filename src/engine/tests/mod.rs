//! The engine on a fake clock: random scenarios, checked against the rules, and a few large ones.

mod player;
mod rules;
mod scenario;
mod sharing;

use std::collections::BTreeSet;
use std::time::Duration;

use self::player::{End, Player, Recording, play};
use self::rules::Run;
use self::scenario::{GroupSpec, Scenario};
use super::{Concurrency, Require, SharedRunners, Stragglers, find_cycle, find_unordered};
use crate::fixtures::{for_seeds, pick};
use crate::response::Cause;
use crate::runtime::{self, block_on};

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Plays `scenarios` as the fan-outs of one worker, and holds them to every rule.
fn check(scenarios: &[Scenario], shared: usize) -> Vec<Recording> {
    let recordings = play(scenarios, shared);
    let runs: Vec<_> = scenarios
        .iter()
        .zip(&recordings)
        .map(|(scenario, recording)| Run { scenario, recording })
        .collect();

    for run in &runs {
        run.each_task_has_one_result();
        run.each_result_is_true();
        run.all_is_done_by_the_deadline();
        run.only_what_is_safe_is_sent_again();
        run.the_verdict_is_prompt_and_right();
        run.no_task_starts_early();
    }

    for now in runs.iter().flat_map(Run::instants).collect::<BTreeSet<_>>() {
        let borrowed: usize = runs.iter().map(|run| run.running(now).saturating_sub(1)).sum();
        assert!(borrowed <= shared, "{borrowed} runners borrowed at {now:?}");
        // A fan-out's own runner may be idle while it has borrowed others.
        let at_most: usize = runs.iter().map(|run| run.running(now)).sum();
        runs.iter().for_each(|run| {
            run.no_task_waits_without_reason(now, at_most < shared - shared / 8 - shared / 32)
        });
    }
    recordings
}

/// Tries `stragglers` with every requirement, with and without a stagger, and returns the names of
/// the verdicts and results that came up.
fn check_every_mix(stragglers: Stragglers) -> BTreeSet<String> {
    let mut seen = BTreeSet::new();
    let counts = [0, 1, 2, 5].map(Require::Count);

    for require in [Require::All, Require::Majority].into_iter().chain(counts) {
        for stagger in [0, 7] {
            println!("{require:?}, stagger {stagger}");
            for_seeds(250, |rng| {
                // The engine draws its jitter from the thread's generator.
                fastrand::seed(rng.u64(..));
                let count = rng.usize(1..4);
                let scenario = |_| Scenario::random(rng, require, stragglers, stagger);
                let scenarios: Vec<_> = (0..count).map(scenario).collect();

                for recording in check(&scenarios, pick(rng, &[0, 1, 3, 8, 1000])) {
                    seen.extend(recording.verdicts().map(|verdict| format!("{verdict:?}")));
                    seen.extend(recording.finished.rows.iter().filter_map(|row| match row.end {
                        End::Failed(cause) => Some(cause.name().into()),
                        _ => None,
                    }));
                }
            });
        }
    }
    seen
}

/// Checks that the scenarios reached every verdict and failure, so that the rules were tested.
fn assert_varied(seen: &BTreeSet<String>) {
    let expected = "Met Unmet Expired resolve timeout protocol dependency internal cancelled";
    expected.split(' ').for_each(|name| assert!(seen.contains(name), "no {name} in {seen:?}"));
}

#[test]
fn the_rules_hold_when_stragglers_are_waited_for() {
    assert_varied(&check_every_mix(Stragglers::Wait));
}

#[test]
fn the_rules_hold_when_stragglers_are_cancelled() {
    assert_varied(&check_every_mix(Stragglers::Cancel));
}

#[test]
fn the_rules_hold_when_stragglers_detach() {
    let seen = check_every_mix(Stragglers::Detach);
    assert_varied(&seen);
    assert!(seen.contains("Accepted"));
}

#[test]
fn the_rules_hold_when_stragglers_drain() {
    assert_varied(&check_every_mix(Stragglers::Drain));
}

#[test]
fn a_wave_is_a_share_of_the_tasks_and_at_least_one() {
    for (tasks, percent, wave) in [(100, 25, 25), (10, 25, 2), (3, 10, 1), (7, 100, 7)] {
        let mut scenario = Scenario::gather(vec![GroupSpec::of(tasks, 100, 200)]);
        scenario.policy.concurrency = Concurrency::Percent(percent);
        let recording = check(&[scenario], 1000).remove(0);
        assert_eq!(recording.calls.iter().map(|call| call.in_flight).max(), Some(wave));
    }
}

#[test]
fn concurrency_divides_the_time() {
    for (tasks, concurrency, time) in [(100, 1, 10_000), (100, 10, 1000), (10_000, 10_000, 100)] {
        let mut scenario = Scenario::gather(vec![GroupSpec::of(tasks, 100, 200)]);
        scenario.policy.concurrency = Concurrency::Count(concurrency);
        let recording = play(&[scenario], 20_000).remove(0);

        assert_eq!(recording.finished.at, ms(time));
        assert_eq!(recording.calls.iter().map(|call| call.in_flight).max(), Some(concurrency));
    }
}

#[test]
fn a_group_that_grows_starts_each_page_at_once_and_holds_its_dependents_to_the_end() {
    let pages = GroupSpec { lookup: Some(ms(10)), page: Some(2), ..GroupSpec::of(5, 1, 200) };
    let mut last = GroupSpec::of(1, 1, 200);
    last.rules.after = vec![0];

    let rows = play(&[Scenario::gather(vec![pages, last])], 9).remove(0).finished.rows;
    let starts = Vec::from_iter(rows.iter().map(|row| row.started.unwrap()));
    assert_eq!(starts, [10, 10, 20, 20, 30, 31].map(ms));
}

#[test]
fn one_request_answers_for_several_tasks() {
    let mut group = GroupSpec { followers: 2, ..GroupSpec::of(7, 5, 200) };
    group.tasks[3] = GroupSpec::of(1, 9, 500).tasks.remove(0);

    let recording = play(&[Scenario::gather(vec![group])], 9).remove(0);
    assert_eq!(Vec::from_iter(recording.calls.iter().map(|call| call.task)), [0, 3, 6]);
    let ends = Vec::from_iter(recording.finished.rows.iter().map(|row| row.end));
    assert_eq!(ends, [200, 200, 200, 500, 500, 500, 200].map(End::Status));
}

#[test]
fn a_long_chain_needs_no_stack() {
    std::thread::Builder::new().stack_size(256 * 1024).spawn(play_chains).unwrap().join().unwrap();
}

fn play_chains() {
    let chain = |head: GroupSpec, link: GroupSpec| {
        let links = (0..9999).map(|before| {
            let mut link = link.clone();
            link.rules.after = vec![before];
            link
        });
        let scenario = Scenario::gather([head].into_iter().chain(links).collect());

        let finished = play(&[scenario], 0).remove(0).finished;
        (finished.at, finished.rows.len(), finished.rows.last().map(|row| row.end))
    };

    let task = || GroupSpec::of(1, 1, 200);
    let blocked = Some(End::Failed(Cause::Dependency));
    assert_eq!(chain(task(), task()), (ms(10_000), 10_000, Some(End::Status(200))));
    assert_eq!(chain(GroupSpec::of(1, 1, 500), task()), (ms(1), 10_000, blocked));
    assert_eq!(chain(GroupSpec { left_out: true, ..task() }, task()), (ms(0), 0, None));

    let empty_list = GroupSpec { late: true, ..GroupSpec::default() };
    assert_eq!(chain(task(), empty_list), (ms(1), 1, Some(End::Status(200))));
}

#[test]
fn a_dropped_fan_out_leaves_nothing_behind() {
    let scenario = Scenario::gather(vec![GroupSpec::of(9, 100, 200)]);
    let shared = &*Box::leak(Box::new(SharedRunners::new(3)));

    block_on(async {
        let player = Player::new(&scenario);
        assert!(runtime::within(ms(150), Box::pin(player.play(shared))).await.is_none());
        assert_eq!(
            (player.calls.borrow().len(), player.in_flight(), shared.shares.usage().total),
            (8, 0, 0)
        );
    });
}

#[test]
fn a_cycle_is_found_exactly_when_there_is_one() {
    for_seeds(3000, |rng| {
        let count = rng.usize(..7);
        let edges = |_| (0..count).filter(|_| rng.u8(..6) == 0).collect();
        let after: Vec<Vec<usize>> = (0..count).map(edges).collect();

        let on_cycle = |start: usize| {
            let mut reached = BTreeSet::from([start]);
            (0..count).any(|_| {
                reached = reached.iter().flat_map(|&group| after[group].clone()).collect();
                reached.contains(&start)
            })
        };
        match find_cycle(count, |group| &after[group]) {
            Some(group) => assert!(on_cycle(group)),
            None => assert!(!(0..count).any(on_cycle)),
        }
    });
}

#[test]
fn a_pair_is_unordered_exactly_when_no_path_joins_it() {
    fn waits(after: &[Vec<usize>], (from, to): (usize, usize)) -> bool {
        after[from].iter().any(|&next| next == to || waits(after, (next, to)))
    }

    for_seeds(3000, |rng| {
        let after = Vec::from_iter(
            (0..7).map(|group| (0..group).filter(|_| rng.bool()).collect::<Vec<_>>()),
        );
        let pairs = Vec::from_iter((0..rng.u8(..5)).map(|_| (rng.usize(3..7), rng.usize(..4))));
        match find_unordered(7, |group| &after[group], &pairs) {
            Some(place) => assert!(!waits(&after, pairs[place])),
            None => assert!(pairs.iter().all(|&pair| waits(&after, pair))),
        }
    });
}
