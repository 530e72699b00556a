//! Keeps repeated failures from flooding the error log.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::log::{Level, Log};

/// A worker logs at most this many failures in one second.
const MAX_LINES: usize = 100;

thread_local! {
    static THROTTLE: RefCell<Throttle> = RefCell::default();
}

#[derive(Default)]
struct Throttle {
    second: RateLimited<1>,
    lines: usize,
    /// How many failures were not logged, and the log that the first one was meant for.
    suppressed: Option<(usize, Log)>,
    waker: Option<Waker>,
}

/// Whether a failure may be written to `log`. A failure that the limit holds back is counted.
pub fn admits(log: &Log, level: Level) -> bool {
    log.shows(level)
        && THROTTLE.with_borrow_mut(|throttle| {
            throttle.lines = if throttle.second.is_due() { 1 } else { throttle.lines + 1 };
            if throttle.lines > MAX_LINES {
                throttle.suppressed.get_or_insert_with(|| (0, log.clone())).0 += 1;
                throttle.waker.take().inspect(Waker::wake_by_ref);
            }
            throttle.lines <= MAX_LINES
        })
}

/// Waits until the limit has held back a failure.
pub fn overflowed() -> impl Future<Output = ()> {
    poll_fn(|cx| {
        THROTTLE.with_borrow_mut(|throttle| {
            throttle.waker = throttle.suppressed.is_none().then(|| cx.waker().clone());
            if throttle.suppressed.is_some() { Poll::Ready(()) } else { Poll::Pending }
        })
    })
}

pub fn log_suppressed() {
    if let Some((count, log)) = THROTTLE.with_borrow_mut(|throttle| throttle.suppressed.take()) {
        log.write(
            Level::Error,
            format_args!(
                "fanout: {count} more failures were not logged, past {MAX_LINES} lines a second"
            ),
        );
    }
}

/// Lets a warning through once in `SECONDS`, where every request would otherwise repeat it.
#[derive(Debug, Default)]
pub struct RateLimited<const SECONDS: u64 = 10>(Cell<Option<Instant>>);

impl<const SECONDS: u64> RateLimited<SECONDS> {
    pub fn is_due(&self) -> bool {
        let due = self.0.get().is_none_or(|last| last.elapsed() >= Duration::from_secs(SECONDS));
        if due {
            self.0.set(Some(Instant::now()));
        }
        due
    }
}
