//! What a test asks of a fan-out, and how its servers will behave.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::ms;
use crate::engine::{Concurrency, Policy, Require, Retries, Rules, Stragglers};
use crate::fixtures::pick;
use crate::response::RetrySafety;

#[derive(Debug)]
pub struct Scenario {
    pub policy: Policy,
    pub groups: Vec<GroupSpec>,
    /// When a slow client holds the queue.
    pub pause: Range<Duration>,
    /// When the client leaves.
    pub cancel: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct GroupSpec {
    pub rules: Rules,
    pub left_out: bool,
    /// The tasks come from a dependency's answer.
    pub late: bool,
    /// The tasks are known only after this long.
    pub lookup: Option<Duration>,
    /// The most tasks that one lookup finds.
    pub page: Option<usize>,
    /// The number of further tasks that each request answers for, up to two.
    pub followers: usize,
    /// Finding the tasks fails.
    pub broken: bool,
    pub host: u32,
    /// Each task goes to a server of its own.
    pub each: bool,
    pub idempotent: bool,
    pub first: usize,
    pub reserves: usize,
    /// For each task, what each of its attempts takes and ends in.
    pub tasks: Vec<Vec<(Duration, Act)>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Answer(u16),
    /// A 503 with `Retry-After`.
    Defer(Duration),
    Fail(RetrySafety),
    Panic,
}

impl Scenario {
    /// Waits for all of `groups`, with no limit in the way.
    pub fn gather(groups: Vec<GroupSpec>) -> Self {
        let policy = Policy {
            concurrency: Concurrency::Count(usize::MAX),
            timeout: ms(60_000),
            answer_timeout: None,
            reviews: false,
            require: Require::All,
            stragglers: Stragglers::Wait,
            stagger: Duration::ZERO,
        };
        Self { policy, groups, pause: Range::default(), cancel: None }
    }

    /// Times are small, so that things often happen at the same instant.
    pub fn random(rng: &mut Rng, require: Require, stragglers: Stragglers, stagger: u64) -> Self {
        // Dependencies follow a shuffled order: they may point forward, but never in a circle.
        let mut order: Vec<usize> = (0..rng.usize(..7)).collect();
        rng.shuffle(&mut order);

        let trouble = pick(rng, &[0.0, 0.1, 0.5]);
        let mut groups: Vec<_> = order.iter().map(|_| GroupSpec::random(rng, trouble)).collect();
        for (rank, &group) in order.iter().enumerate() {
            let after = order[..rank].iter().copied().filter(|_| rng.u8(..4) == 0);
            groups[group].rules.after = after.collect();
        }

        let concurrency = pick(rng, &[1, 2, 3, 100].map(Concurrency::Count));
        let timeout = ms(if rng.u8(..4) == 0 { rng.u64(1..60) } else { 1000 });
        let pause = (rng.u8(..4) == 0).then(|| ms(rng.u64(..30))..ms(rng.u64(30..70)));

        let usual = Self::gather(Vec::new()).policy;
        Self {
            policy: Policy {
                concurrency,
                timeout,
                require,
                stragglers,
                stagger: ms(stagger),
                ..usual
            },
            groups,
            pause: pause.unwrap_or_default(),
            cancel: (rng.u8(..8) == 0).then(|| ms(rng.u64(..60))),
        }
    }
}

impl GroupSpec {
    /// `count` tasks that each answer `status` after `delay`.
    pub fn of(count: usize, delay: u64, status: u16) -> Self {
        Self { tasks: vec![vec![(ms(delay), Act::Answer(status))]; count], ..Self::default() }
    }

    fn random(rng: &mut Rng, trouble: f64) -> Self {
        let retries = Retries {
            count: rng.usize(..3),
            backoff: ms(rng.u64(..5)),
            max: (rng.u8(..4) == 0).then(|| ms(rng.u64(1..20))),
            non_idempotent: rng.u8(..4) == 0,
            ..Retries::default()
        };
        let count = pick(rng, &[0, 1, 1, 1, 2, 3, 6]);
        let task = |_| (0..=retries.count).map(|_| attempt(rng, trouble)).collect();

        Self {
            tasks: (0..count).map(task).collect(),
            rules: Rules {
                optional: rng.u8(..4) == 0,
                timeout: (rng.u8(..4) == 0).then(|| ms(rng.u64(1..30))),
                retries,
                ..Rules::default()
            },
            left_out: rng.u8(..15) == 0,
            late: rng.u8(..4) == 0,
            lookup: (rng.u8(..5) == 0).then(|| ms(rng.u64(..20))),
            broken: rng.f64() < trouble / 4.0,
            host: rng.u32(..3),
            each: rng.u8(..3) == 0,
            idempotent: rng.bool(),
            first: pick(rng, &[0, 0, 1, 7]),
            reserves: if rng.u8(..4) == 0 { rng.usize(..=count) } else { 0 },
            ..Self::default()
        }
    }
}

fn attempt(rng: &mut Rng, trouble: f64) -> (Duration, Act) {
    if rng.f64() >= trouble {
        return (ms(rng.u64(..20)), Act::Answer(200));
    }

    let act = match rng.u8(..8) {
        0 => return (ms(1_000_000), Act::Answer(200)),
        1 => Act::Panic,
        2 => Act::Defer(ms(pick(rng, &[15, 5000]))),
        3..=5 => {
            Act::Fail(pick(rng, &[RetrySafety::Never, RetrySafety::Idempotent, RetrySafety::Any]))
        }
        _ => Act::Answer(pick(rng, &[404, 429, 500, 501, 502, 503, 504, 505])),
    };
    (ms(rng.u64(..20)), act)
}
