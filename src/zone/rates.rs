//! Spaces out the attempts to each host, by the generic cell rate algorithm.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::places::places;

const COUNTS: usize = if cfg!(test) { 8 } else { 1 << 16 };

/// The arguments of `fanout_rate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub interval: Duration,
    pub burst: u32,
}

#[cfg_attr(test, derive(Default))]
#[repr(C)]
pub struct RateTable([RateCount; COUNTS]);

#[derive(Default)]
#[repr(C)]
pub struct RateCount {
    key: AtomicU64,
    /// When the next attempt would be due if there were no bursts, in nanoseconds. Once that has
    /// passed, the count says nothing, and may go to another key.
    due: AtomicU64,
}

impl RateCount {
    /// Counts an attempt, or says how long it must wait. It counts as made at `ready`, if it could
    /// have been made then. That is a little before `now` for a task whose timer was late.
    pub fn take(&self, rate: Rate, ready: Duration, now: Duration) -> Result<(), Duration> {
        let latest = rate.latest_due(now);
        let next = |due: u64| (due <= latest).then(|| due.max(nanos(ready)) + nanos(rate.interval));
        let taken = self.due.fetch_update(Relaxed, Relaxed, next);
        taken.map(drop).map_err(|due| Duration::from_nanos(due - latest))
    }

    /// Counts an attempt for the next turn that is free, and returns the time until then.
    pub fn reserve(&self, rate: Rate, now: Duration) -> Duration {
        let next = |due: u64| Some(due.max(nanos(now)) + nanos(rate.interval));
        let (Ok(due) | Err(due)) = self.due.fetch_update(Relaxed, Relaxed, next);
        Duration::from_nanos(due.saturating_sub(rate.latest_due(now)))
    }
}

impl Rate {
    /// An attempt may go `now` if its count is due by this time.
    fn latest_due(self, now: Duration) -> u64 {
        nanos(now).saturating_add(nanos(self.interval).saturating_mul(u64::from(self.burst) - 1))
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

impl RateTable {
    /// If the table is full, the key shares the count of another, and both are slowed down.
    pub fn find(&self, key: u64, now: Duration) -> &RateCount {
        let counts = places(key, COUNTS).map(|place| &self.0[place]);
        let claim = |count: &&RateCount| {
            let owner = count.key.load(SeqCst);
            if count.due.load(Relaxed) <= nanos(now) {
                let _ = count.key.compare_exchange(owner, key, SeqCst, SeqCst);
            }
            count.key.load(SeqCst) == key
        };
        (counts.clone().find(|count| count.key.load(SeqCst) == key))
            .or_else(|| counts.clone().find(claim))
            .unwrap_or(&self.0[key as usize % COUNTS])
    }
}

#[test]
fn no_host_is_ever_ahead_of_its_rate_and_none_waits_without_reason() {
    crate::fixtures::for_seeds(300, |rng| {
        let (table, hosts) = (RateTable::default(), rng.usize(1..=COUNTS));
        let rate = Rate { interval: Duration::from_millis(rng.u64(1..50)), burst: rng.u32(1..5) };
        let (mut now, mut times) = (Duration::from_secs(9), vec![Vec::new(); hosts]);

        for _ in 0..300 {
            now += Duration::from_millis(rng.u64(..5));
            let host = rng.usize(..hosts);
            let fits = |at: Duration| {
                let is_far = |(&before, later): (&Duration, u32)| {
                    at - before >= rate.interval * (later + 1).saturating_sub(rate.burst)
                };
                times[host].iter().rev().zip(1..).all(is_far)
            };
            match table.find(host as u64 * 3 + 1, now).take(rate, now, now) {
                Ok(()) => {
                    assert!(fits(now));
                    times[host].push(now);
                }
                Err(wait) => {
                    assert!(fits(now + wait) && !fits(now + wait - Duration::from_nanos(1)))
                }
            }
        }
    });
}
