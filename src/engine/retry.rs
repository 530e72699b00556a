//! Whether a task gets another attempt, and after how long.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::failure::{Cause, Failure, Replay};
use super::outcome::Reply;

/// Without `max=`, the backoff stops doubling at this many times its base.
const MAX_GROWTH: u32 = 64;

/// With none, attempts that fail at once would never let the worker do anything else.
const MIN_BACKOFF: Duration = Duration::from_millis(1);

/// The seconds that a budget looks back on, and the retries that it allows in each on top of its share.
const WINDOW: usize = 10;
const FREE: usize = 10;

#[derive(Clone, Debug)]
pub struct Retries {
    pub count: usize,
    pub backoff: Duration,
    pub max: Option<Duration>,
    pub non_idempotent: bool,
    /// In place of the failures that another attempt usually mends.
    pub on: Option<Rc<[Trigger]>>,
    pub budget: Option<Rc<RetryBudget>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    Error(Cause),
    Status(RangeInclusive<u16>),
    /// A good status that is no success all the same.
    Rejected,
}

impl Default for Retries {
    fn default() -> Self {
        let backoff = Duration::from_millis(50);
        Self { count: 0, backoff, max: None, non_idempotent: false, on: None, budget: None }
    }
}

impl Retries {
    /// The pause before the next attempt, after `retried` retries ended in `result`.
    pub fn pause(
        &self,
        retried: usize,
        result: &Result<Box<Reply>, Failure>,
        idempotent: impl FnOnce() -> bool,
    ) -> Option<Duration> {
        let (is_sent, asked) = match result {
            _ if retried >= self.count || !self.covers(result) => return None,
            Ok(reply) => (true, reply.retry_after),
            Err(failure) => {
                (failure.replay != Replay::Any && failure.cause != Cause::Unavailable, None)
            }
        };
        if is_sent && !self.non_idempotent && !idempotent() {
            return None;
        }

        // From the full backoff to half as much again, so that tasks which failed together part.
        let doublings = if self.max.is_some() { u32::MAX } else { MAX_GROWTH }.ilog2();
        let backoff =
            self.backoff.max(MIN_BACKOFF).saturating_mul(1 << retried.min(doublings as usize));
        let jitter = (backoff / 2).mul_f32(fastrand::f32());
        let pause = backoff.saturating_add(jitter).max(asked.unwrap_or_default());
        Some(pause.min(self.max.unwrap_or(pause)))
    }

    fn covers(&self, result: &Result<Box<Reply>, Failure>) -> bool {
        match (result, &self.on) {
            (Ok(reply), _) if reply.ok => false,
            (Ok(reply), None) => matches!(reply.meaning().as_u16(), 429 | 502..=504),
            (Ok(reply), Some(on)) => on.iter().any(|trigger| match trigger {
                Trigger::Status(all) => all.contains(&reply.meaning().as_u16()),
                Trigger::Rejected => reply.rejected,
                Trigger::Error(_) => false,
            }),
            (Err(failure), None) => failure.replay != Replay::Never,
            (Err(failure), Some(on)) => on.contains(&Trigger::Error(failure.cause)),
        }
    }
}

/// Holds a location's retries to a share of its recent first attempts.
#[derive(Debug)]
pub struct RetryBudget {
    pub percent: usize,
    recent: RefCell<Recent>,
}

#[derive(Debug, Default)]
struct Recent {
    /// When the latest second began.
    since: Option<Instant>,
    /// The latest is first.
    seconds: [Second; WINDOW],
}

#[derive(Clone, Copy, Debug, Default)]
struct Second {
    first: usize,
    free: usize,
    from_share: usize,
}

impl RetryBudget {
    pub fn new(percent: usize) -> Rc<Self> {
        Rc::new(Self { percent, recent: RefCell::default() })
    }

    pub(super) fn count_first(&self, now: Instant) {
        self.recent.borrow_mut().at(now)[0].first += 1;
    }

    /// Whether there may be one more retry, which is then counted.
    pub(super) fn spend(&self, now: Instant) -> bool {
        let mut recent = self.recent.borrow_mut();
        let seconds = recent.at(now);
        let sum = |count: fn(&Second) -> usize| seconds.iter().map(count).sum::<usize>();

        if seconds[0].free < FREE {
            seconds[0].free += 1;
        } else if sum(|it| it.from_share) < sum(|it| it.first) * self.percent / 100 {
            seconds[0].from_share += 1;
        } else {
            return false;
        }
        true
    }
}

impl Recent {
    fn at(&mut self, now: Instant) -> &mut [Second; WINDOW] {
        let since = self.since.get_or_insert(now);
        let passed = (now - *since).as_secs();
        *since += Duration::from_secs(passed);

        let passed = WINDOW.min(passed as usize);
        self.seconds.rotate_right(passed);
        self.seconds[..passed].fill(Second::default());
        &mut self.seconds
    }
}
