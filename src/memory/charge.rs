//! Counts the memory in use, and decides who may add to it.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

/// A peak below this size is not worth giving back to the system.
const BURST: usize = 2 * 1024 * 1024;

thread_local! {
    static LIMIT: Cell<usize> = const { Cell::new(usize::MAX) };
    static HELD: Cell<usize> = const { Cell::new(0) };
    /// The part of `HELD` that is only kept for reuse.
    static SPARE: Cell<usize> = const { Cell::new(0) };
    /// Other processes read `HELD` less `SPARE` here.
    static GAUGE: Cell<Option<&'static AtomicUsize>> = const { Cell::new(None) };
    /// The most that was held since memory last went back to the system.
    static PEAK: Cell<usize> = const { Cell::new(0) };
    static WATCHER: Cell<Option<Waker>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Full {
    #[error("the worker is near fanout_max_memory ({0} bytes)")]
    Limit(usize),
    #[error("cannot allocate {0} bytes")]
    System(usize),
}

/// Bytes that count as held until this is dropped.
#[derive(Debug, Default)]
pub struct Charge(usize);

impl Charge {
    pub fn size(&self) -> usize {
        self.0
    }

    /// Adds `more` for a holder that will then have `own` bytes in all.
    pub(super) fn grow(&mut self, more: usize, own: usize) -> Result<(), Full> {
        if !fits(more, own) {
            return Err(Full::Limit(limit()));
        }
        self.set(self.0 + more);
        Ok(())
    }

    /// Counts `bytes` that already exist, even if that exceeds the limit.
    pub fn set(&mut self, bytes: usize) {
        let held = HELD.get() + bytes - std::mem::replace(&mut self.0, bytes);
        HELD.set(held);
        publish();
        raise_peak(held);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.0 > 0 {
            self.set(0);
        }
    }
}

fn raise_peak(bytes: usize) {
    if bytes >= BURST && bytes > PEAK.get() {
        PEAK.set(bytes);
        WATCHER.take().inspect(Waker::wake_by_ref);
    }
}

pub fn set_limit(bytes: usize) {
    LIMIT.set(bytes);
}

pub fn set_gauge(gauge: &'static AtomicUsize) {
    GAUGE.set(Some(gauge));
}

pub(super) fn set_spare(bytes: usize) {
    SPARE.set(bytes);
    publish();
}

fn publish() {
    GAUGE.get().inspect(|gauge| gauge.store(in_use(), Relaxed));
}

/// Returns the bytes that are held, less those that are only kept for reuse.
pub(super) fn in_use() -> usize {
    HELD.get().saturating_sub(SPARE.get())
}

pub(super) fn limit() -> usize {
    LIMIT.get()
}

/// Returns the most that one holder can have when it is alone.
pub fn most() -> usize {
    limit() - limit() / 8
}

/// Whether even the largest holder could have `more`.
pub fn has_room(more: usize) -> bool {
    fits(more, usize::MAX)
}

/// A holder must leave eight times its own size free, up to an eighth of the limit. So the large
/// ones are refused first, and small ones go on.
fn fits(more: usize, own: usize) -> bool {
    HELD.get().saturating_add(more) <= limit() - own.saturating_mul(8).min(limit() / 8)
}

/// Waits until a burst has begun since `has_shrunk` last returned true.
pub fn grown() -> impl Future<Output = ()> {
    poll_fn(|cx| {
        if PEAK.get() >= BURST {
            return Poll::Ready(());
        }
        WATCHER.set(Some(cx.waker().clone()));
        Poll::Pending
    })
}

/// Whether half of the peak is free again. If so, the next peak counts from here.
pub fn has_shrunk() -> bool {
    let shrunk = HELD.get() <= PEAK.get() / 2;
    if shrunk {
        PEAK.set(HELD.get());
    }
    shrunk
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::for_seeds;
    use crate::memory::hold;

    #[test]
    fn large_holders_leave_room_for_small_ones_and_all_is_given_back() {
        const MOST: usize = 1 << 20;
        set_limit(MOST);

        for_seeds(200, |rng| {
            let mut charges = Vec::new();
            for _ in 0..200 {
                charges.extend(hold(rng.usize(MOST / 64..MOST / 2)));
                charges.retain(|_| rng.u8(..20) > 0);
                assert!(hold(MOST / 100).is_ok() && HELD.get() <= MOST);
            }
            assert_eq!(hold(MOST).unwrap_err(), Full::Limit(MOST));
            drop(charges);
            assert_eq!(HELD.get(), 0);
        });
    }
}
