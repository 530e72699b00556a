//! What has gone wrong with a server lately. Times are the milliseconds of nginx's clock, which is the
//! same in all workers.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::runtime;

const TIME_BITS: u32 = 40;
const MAX_TIME: u64 = (1 << TIME_BITS) - 1;
const MAX_COUNT: u64 = u64::MAX >> TIME_BITS;

#[derive(Default)]
#[repr(C)]
pub struct Marks {
    /// These failures count towards `max_fails`.
    pub fails: Streak,
    /// These errors count towards the breaker.
    pub errors: Streak,
    /// The limit and the time of the breaker that last counted an error, packed as a `Streak` is.
    breaker: AtomicU64,
    /// The time for which the server has asked to be left alone.
    pub cooling: Period,
}

/// A count of failures, with the time of the last one or of the last attempt that was let through.
#[derive(Default)]
#[repr(C)]
pub struct Streak(AtomicU64);

/// When it ends, or 0.
#[derive(Default)]
#[repr(C)]
pub struct Period(AtomicU64);

impl Marks {
    pub fn note_breaker(&self, limit: usize, time: Duration) {
        let millis = (time.as_millis() as u64).min(MAX_TIME);
        self.breaker.store((limit as u64).min(MAX_COUNT) << TIME_BITS | millis, Relaxed);
    }

    /// Whether the breaker that last counted an error is open.
    pub fn is_barred(&self) -> bool {
        let (limit, millis) = unpack(self.breaker.load(Relaxed));
        self.errors.blocks(limit, Duration::from_millis(millis))
    }

    pub(super) fn clear(&self) {
        self.fails.clear();
        self.errors.clear();
        self.cooling.0.store(0, Relaxed);
    }
}

impl Streak {
    /// Counts a failure, and returns the new count.
    pub fn add(&self) -> usize {
        let next = |count: usize| (count + 1).min(MAX_COUNT as usize);
        self.update(|count, _| Some((next(count), now()))).map_or(0, next)
    }

    #[inline]
    pub fn count(&self) -> usize {
        unpack(self.0.load(Relaxed)).0
    }

    #[inline]
    pub fn clear(&self) {
        // A write would take the cache line from the other workers.
        if self.count() > 0 {
            self.0.store(0, Relaxed);
        }
    }

    /// Lowers the count to `most`.
    pub fn cap(&self, most: usize) {
        self.update(|count, since| Some((count.min(most), since)));
    }

    /// Returns true if the count has reached `limit` and `time` has not passed yet. 0 means no limit.
    #[inline]
    pub fn blocks(&self, limit: usize, time: Duration) -> bool {
        let (count, since) = unpack(self.0.load(Relaxed));
        count >= limit && limit > 0 && !has_passed(since, time)
    }

    /// If `time` has passed, starts that period again and returns true, to let one attempt through.
    pub fn renew(&self, time: Duration) -> bool {
        self.update(|count, since| (count > 0 && has_passed(since, time)).then(|| (count, now())))
            .is_some()
    }

    /// Returns the count before the change, if there was one.
    fn update(&self, change: impl Fn(usize, u64) -> Option<(usize, u64)>) -> Option<usize> {
        let next = |word| {
            let (count, since) = unpack(word);
            change(count, since).map(|(count, since)| (count as u64) << TIME_BITS | since)
        };
        self.0.fetch_update(Relaxed, Relaxed, next).ok().map(|word| unpack(word).0)
    }
}

impl Period {
    pub fn start(&self, time: Duration) {
        self.0.store(now() + time.as_millis() as u64, Relaxed);
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.0.load(Relaxed) > now()
    }
}

fn unpack(word: u64) -> (usize, u64) {
    ((word >> TIME_BITS) as usize, word & MAX_TIME)
}

fn now() -> u64 {
    runtime::turn_millis() as u64 & MAX_TIME
}

/// Another worker may have read the clock later than this one has, so `since` may lie ahead.
fn has_passed(since: u64, time: Duration) -> bool {
    u128::from(now().abs_diff(since)) >= time.as_millis()
}
