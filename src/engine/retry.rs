//! Whether a task gets another attempt, and after how long.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::response::{AttemptResult, Cause, RetrySafety};

/// Without `max=`, the backoff stops doubling at this many times its base.
const MAX_GROWTH: u32 = 64;

/// With no backoff, attempts that fail at once would never let the worker do anything else.
const MIN_BACKOFF: Duration = Duration::from_millis(1);

/// A budget looks back `WINDOW` seconds, and allows `FREE` retries a second besides its share.
const WINDOW: usize = 10;
const FREE: usize = 10;

/// These results are retried unless the configuration names others.
const DEFAULT_TRIGGERS: &[Trigger] =
    &[Trigger::Transient, Trigger::Status(429..=429), Trigger::Status(502..=504)];

#[derive(Clone, Debug)]
pub struct Retries {
    pub count: usize,
    pub backoff: Duration,
    /// The longest pause, whatever a server asks for.
    pub max: Option<Duration>,
    /// Without `max`, the backoff stops doubling here. A server may still ask for a longer pause.
    pub max_backoff: Option<Duration>,
    /// Whether a `Retry-After` that would pass the deadline is cut short. If not, it ends the task.
    pub shortens_retry_after: bool,
    pub non_idempotent: bool,
    /// Replaces the usual triggers.
    pub on: Option<Rc<[Trigger]>>,
    pub budget: Option<Rc<RetryBudget>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// Any failure that may not happen again.
    Transient,
    Error(Cause),
    Status(RangeInclusive<u16>),
    /// `fanout_success_if` has refused a good status.
    Rejected,
    /// See `Response::is_key_in_use`.
    KeyInUse,
}

impl Default for Retries {
    fn default() -> Self {
        let backoff = Duration::from_millis(50);
        let (count, max, max_backoff, shortens_retry_after, non_idempotent, on, budget) =
            Default::default();
        Self { count, backoff, max, max_backoff, shortens_retry_after, non_idempotent, on, budget }
    }
}

impl Retries {
    /// Returns the pause before the next attempt, after `retried` retries have ended in `result`. The
    /// fan-out has so much time `left`.
    pub fn pause(
        &self,
        retried: usize,
        result: &AttemptResult,
        left: Duration,
        is_idempotent: impl FnOnce() -> bool,
    ) -> Option<Duration> {
        let (is_sent, asked) = match result {
            _ if retried >= self.count || !self.covers(result) => return None,
            Ok(response) => (true, response.retry_after),
            Err(it) => {
                (it.retry_safety != RetrySafety::Any && it.cause != Cause::Unavailable, None)
            }
        };
        if is_sent && !(self.non_idempotent || is_idempotent()) {
            return None;
        }

        // The jitter adds up to half of the backoff, so that tasks which failed together drift apart.
        let longest = self.max.or(self.max_backoff);
        let doublings = if longest.is_some() { u32::MAX } else { MAX_GROWTH }.ilog2();
        let backoff =
            self.backoff.max(MIN_BACKOFF).saturating_mul(1 << retried.min(doublings as usize));
        let jitter = (backoff / 2).mul_f32(fastrand::f32());
        let own = backoff.saturating_add(jitter).min(longest.unwrap_or(Duration::MAX));

        let asked = match asked.unwrap_or_default() {
            time if self.shortens_retry_after && time >= left => left / 2,
            time => time,
        };
        Some(own.max(asked).min(self.max.unwrap_or(Duration::MAX)))
    }

    /// Whether `result` is one of those that are retried.
    pub fn covers(&self, result: &AttemptResult) -> bool {
        let matches = |trigger: &Trigger| match (trigger, result) {
            (Trigger::Transient, Err(failure)) => failure.retry_safety != RetrySafety::Never,
            (Trigger::Error(cause), Err(failure)) => failure.cause == *cause,
            (Trigger::Status(all), Ok(response)) => all.contains(&response.meaning().as_u16()),
            (Trigger::Rejected, Ok(response)) => response.rejected,
            (Trigger::KeyInUse, Ok(response)) => response.is_key_in_use,
            _ => false,
        };
        !result.as_ref().is_ok_and(|response| response.ok || response.forbids_retry)
            && self.on.as_deref().unwrap_or(DEFAULT_TRIGGERS).iter().any(matches)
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
    /// The latest second is first.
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

    /// Returns whether there may be one more retry, and if so counts it.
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
