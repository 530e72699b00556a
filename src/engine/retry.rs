//! Whether a task gets another attempt, and after how long.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::failure::{Cause, Failure, RetrySafety};
use super::outcome::Response;

/// Without `max=`, the backoff stops doubling at this many times its base.
const MAX_GROWTH: u32 = 64;

/// Without `max=`, the backoff of a stored task stops doubling here.
const STORED_MAX: Duration = Duration::from_secs(30);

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
    /// Stored tasks must be delivered, so more is retried, whatever the method.
    pub is_stored: bool,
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
        let (count, max, non_idempotent, on, budget, is_stored) = Default::default();
        Self { count, backoff, max, non_idempotent, on, budget, is_stored }
    }
}

impl Retries {
    /// The pause before the next attempt, after `retried` retries ended in `result`. The fan-out has
    /// so much time `left`.
    pub fn pause(
        &self,
        retried: usize,
        result: &Result<Box<Response>, Failure>,
        left: Duration,
        idempotent: impl FnOnce() -> bool,
    ) -> Option<Duration> {
        let (is_sent, asked) = match result {
            _ if retried >= self.count || !self.covers(result) => return None,
            Ok(response) => (true, response.retry_after),
            Err(failure) => (
                failure.retry_safety != RetrySafety::Any && failure.cause != Cause::Unavailable,
                None,
            ),
        };
        if is_sent && !(self.non_idempotent || self.is_stored || idempotent()) {
            return None;
        }

        // From the full backoff to half as much again, so that tasks which failed together part.
        let longest = self.max.or(self.is_stored.then(|| STORED_MAX.max(self.backoff)));
        let doublings = if longest.is_some() { u32::MAX } else { MAX_GROWTH }.ilog2();
        let backoff =
            self.backoff.max(MIN_BACKOFF).saturating_mul(1 << retried.min(doublings as usize));
        let jitter = (backoff / 2).mul_f32(fastrand::f32());
        let own = backoff.saturating_add(jitter).min(longest.unwrap_or(Duration::MAX));

        // To wait past its deadline would be to give a stored task up while there is time to try it.
        let asked = asked.map(|time| if self.is_stored && time >= left { left / 2 } else { time });
        Some(own.max(asked.unwrap_or_default()).min(self.max.unwrap_or(Duration::MAX)))
    }

    fn covers(&self, result: &Result<Box<Response>, Failure>) -> bool {
        match (result, &self.on) {
            (Ok(response), _) if response.ok || response.forbids_retry => false,
            (Ok(response), None) if self.is_stored => {
                response.is_key_in_use
                    || matches!(response.meaning().as_u16(), 408 | 425 | 429 | 500..=599)
            }
            (Ok(response), None) => matches!(response.meaning().as_u16(), 429 | 502..=504),
            (Ok(response), Some(on)) => on.iter().any(|trigger| match trigger {
                Trigger::Status(all) => all.contains(&response.meaning().as_u16()),
                Trigger::Rejected => response.rejected,
                Trigger::Error(_) => false,
            }),
            (Err(failure), None) => failure.retry_safety != RetrySafety::Never,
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::Head;

    const DAY: Duration = Duration::from_secs(24 * 3600);

    fn stored() -> Retries {
        Retries { count: usize::MAX, is_stored: true, ..Retries::default() }
    }

    /// The pause of a POST that has got a 500.
    fn pause(retries: &Retries, retried: usize, retry_after: Option<Duration>) -> Duration {
        let head = Head { status: http::StatusCode::INTERNAL_SERVER_ERROR, ..Head::default() };
        let response = Response { head, retry_after, ..Response::default() };
        retries.pause(retried, &Ok(response.into()), DAY, || false).unwrap()
    }

    #[test]
    fn the_pause_of_a_stored_task_doubles_from_50_ms_to_30_s() {
        for retried in 0..10 {
            let least = Duration::from_millis(50 << retried);
            let most = (least * 3 / 2).min(STORED_MAX) + Duration::from_micros(1);
            assert!((least..=most).contains(&pause(&stored(), retried, None)), "{retried}");
        }
        for retried in [10, 31, 32, 100_000] {
            assert_eq!(pause(&stored(), retried, None), Duration::from_secs(30));
        }
    }

    #[test]
    fn a_longer_backoff_is_not_cut_by_the_default_limit() {
        let hour = Duration::from_secs(3600);
        assert_eq!(pause(&Retries { backoff: hour, ..stored() }, 5, None), hour);
    }

    #[test]
    fn a_stored_task_obeys_retry_after_as_far_as_max_and_its_deadline_allow() {
        let (second, hour) = (Duration::from_secs(1), Duration::from_secs(3600));
        assert_eq!(pause(&stored(), 0, Some(hour)), hour);
        assert_eq!(pause(&stored(), 0, Some(2 * DAY)), DAY / 2);
        assert_eq!(pause(&Retries { max: Some(second), ..stored() }, 0, Some(hour)), second);
    }
}
