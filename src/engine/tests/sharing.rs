//! Shares and budgets: nobody starves, nothing deadlocks, and every permit comes back.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::player::{End, play};
use super::scenario::{Act, GroupSpec, Scenario};
use super::{check, ms};
use crate::engine::{Concurrency, RetryBudget};
use crate::fixtures::{for_seeds, pick};
use crate::limit::{Quota, ShareKey, SharePermit, Shares, Usage};
use crate::response::RetrySafety;
use crate::runtime::{self, block_on};

const HOUR: Duration = Duration::from_secs(3600);

async fn acquire(shares: &'static Shares, host: u32, quota: Quota) -> SharePermit {
    match shares.of_host(ShareKey { host, depth: 0 }).try_acquire(quota) {
        Ok(permit) => permit,
        Err(share) => share.acquire(|| quota, None).await,
    }
}

#[test]
fn hosts_that_hang_never_keep_another_from_its_turn() {
    for_seeds(300, |rng| {
        let reserve = rng.usize(2..12);
        let quota = Quota { common: rng.usize(..30), reserve, stretch: 2 * reserve, yields: false };
        let shares = &*Box::leak(Box::<Shares>::default());
        let hung = rng.u32(..reserve as u32);
        let served = RefCell::new(Vec::new());

        // Hosts below `hung` never answer. Some of the other tasks give up, in line or not.
        let task = |number: u64, host: u32, hold: Duration, patience: Duration| {
            let served = &served;
            async move {
                runtime::sleep_until(runtime::now() + ms(number)).await;
                let work = async {
                    let _permit = acquire(shares, host, quota).await;
                    assert!(shares.usage().total <= quota.common + quota.stretch);
                    served.borrow_mut().push((host, number));
                    runtime::sleep_until(runtime::now() + hold).await;
                };
                let is_done = runtime::within(patience, Box::pin(work)).await.is_some();
                assert!(is_done || host < hung || patience < HOUR / 2, "task {number} starved");
            }
        };
        let tasks = (0..300).map(|number| match rng.u32(..hung + 3) {
            host if host < hung => task(number, host, 2 * HOUR, HOUR),
            host => task(number, host, ms(rng.u64(..40)), pick(rng, &[ms(15), HOUR / 2, HOUR / 2])),
        });
        block_on(tasks.collect::<FuturesUnordered<_>>().count());

        assert_eq!(shares.usage(), Usage::default());
        for host in 0..hung + 3 {
            let is_in_order = served.borrow().iter().filter(|it| it.0 == host).is_sorted();
            assert!(is_in_order, "{host} kept no order");
        }
    });
}

#[test]
fn hosts_that_want_all_end_up_with_as_much() {
    let (shares, quota) = (
        &*Box::leak(Box::<Shares>::default()),
        Quota { common: 70, reserve: 10, ..Quota::default() },
    );
    let served = RefCell::new([0, 0]);

    // The second comes late, and has a tenth of the tasks in line.
    let runner = async |host: usize| {
        runtime::sleep_until(runtime::now() + ms(host as u64 * 25)).await;
        for round in 0.. {
            let _permit = acquire(shares, host as u32, quota).await;
            served.borrow_mut()[host] += 1;
            runtime::sleep_until(runtime::now() + ms(10 + round % 3)).await;
        }
    };
    block_on(async {
        let all: FuturesUnordered<_> = [0; 1000].into_iter().chain([1; 100]).map(&runner).collect();
        runtime::within(ms(1000), all.count()).await
    });

    let [first, second] = served.take();
    assert!(second * 10 > first * 8 && first + second > 6000, "{first} and {second}");
}

#[test]
fn a_host_alone_has_most_runners_and_leaves_some_for_the_next() {
    let hung = || Scenario::gather(vec![GroupSpec::of(100, 1_000_000, 200)]);
    let healthy = Scenario::gather(vec![GroupSpec { host: 1, ..GroupSpec::of(10, 10, 200) }]);
    let recordings = check(&[hung(), hung(), hung(), healthy], 160);

    assert_eq!(
        recordings[..3].iter().map(|recording| recording.calls.len()).sum::<usize>(),
        135 + 3
    );
    assert_eq!(recordings[3].finished.at, ms(10));
}

#[test]
fn a_group_passes_one_whose_host_has_its_share() {
    let groups = vec![
        GroupSpec::of(100, 1_000_000, 200),
        GroupSpec { host: 1, ..GroupSpec::of(2, 10, 200) },
    ];
    let rows = check(&[Scenario::gather(groups)], 16).remove(0).finished.rows;
    assert_eq!([rows[99].started, rows[101].started], [None, Some(ms(0))]);
}

#[test]
fn a_hung_server_holds_up_no_later_server_of_its_host() {
    for_seeds(100, |rng| {
        let mut group = GroupSpec { each: true, ..GroupSpec::of(rng.usize(2..12), 10, 200) };
        let hung = Vec::from_iter((0..rng.usize(1..4)).map(|_| rng.usize(..group.tasks.len())));
        hung.iter().for_each(|&task| group.tasks[task][0].0 = HOUR);
        let scenarios = Vec::from_iter((0..60).map(|_| Scenario::gather(vec![group.clone()])));

        for recording in play(&scenarios, 64) {
            for (task, row) in recording.finished.rows.iter().enumerate() {
                assert_eq!(row.end == End::Status(200), !hung.contains(&task), "{row:?}");
            }
        }
    });
}

#[test]
fn a_task_that_pauses_keeps_its_place_but_not_its_runner() {
    for (concurrency, start) in [(2, 1), (1, 1002)] {
        let mut group = GroupSpec::of(2, 1, 200);
        group.tasks[0].insert(0, (ms(1), Act::Defer(ms(1000))));
        (group.rules.retries.count, group.idempotent) = (1, true);
        let mut scenario = Scenario::gather(vec![group]);
        scenario.policy.concurrency = Concurrency::Count(concurrency);

        assert_eq!(check(&[scenario], 0)[0].finished.rows[1].started, Some(ms(start)));
    }
}

#[test]
fn a_budget_allows_its_share_and_ten_a_second() {
    for_seeds(100, |rng| {
        let (percent, epoch) = (pick(rng, &[0, 10, 50, 200]), Instant::now());
        let budget = RetryBudget::new(percent);
        // The first attempts and the retries of each second.
        let mut seconds = Vec::new();

        for second in 0..40 {
            let (now, first) = (epoch + ms(1000 * second), pick(rng, &[0, 0, 7, 300]));
            (0..first).for_each(|_| budget.count_first(now));
            let wanted = pick(rng, &[0, 5, 1000]);
            let retries = (0..wanted).filter(|_| budget.spend(now)).count();
            seconds.push((first, retries));

            let recent = || seconds.iter().rev().take(10);
            let share = recent().map(|it| it.0).sum::<usize>() * percent / 100;
            let beyond_ten: usize = recent().map(|it| it.1.saturating_sub(10)).sum();
            assert!(retries >= wanted.min(10) && (retries <= 10 || beyond_ten <= share));
            assert!(retries == wanted || beyond_ten >= share);
        }
    });
}

#[test]
fn a_task_that_the_budget_refuses_ends_with_its_result() {
    let failing = vec![(ms(1), Act::Fail(RetrySafety::Any)); 4];
    let mut group = GroupSpec { tasks: vec![failing; 200], ..GroupSpec::default() };
    (group.rules.retries.count, group.rules.retries.budget) = (3, Some(RetryBudget::new(10)));

    let recording = play(&[Scenario::gather(vec![group])], 1000).remove(0);
    assert_eq!(recording.calls.len(), 200 + 20 + 10);
    assert!(recording.finished.at < ms(100));
}
