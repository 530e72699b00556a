//! Keeps what fails many times over from flooding the error log.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::log::{Level, Log};

/// The worker's lines about failures in one second.
const LINES: usize = 100;

thread_local! {
    static THROTTLE: RefCell<Throttle> = RefCell::default();
}

#[derive(Default)]
struct Throttle {
    second: RateLimited<1>,
    lines: usize,
    /// How many failures had no line, and the log of the first.
    left_out: Option<(usize, Log)>,
    watcher: Option<Waker>,
}

/// Whether a failure may have a line in `log`. If not, and the log would have shown it, it is counted.
pub fn admits(log: &Log, level: Level) -> bool {
    log.shows(level)
        && THROTTLE.with_borrow_mut(|throttle| {
            throttle.lines = if throttle.second.is_due() { 1 } else { throttle.lines + 1 };
            if throttle.lines > LINES {
                throttle.left_out.get_or_insert_with(|| (0, log.clone())).0 += 1;
                throttle.watcher.take().inspect(Waker::wake_by_ref);
            }
            throttle.lines <= LINES
        })
}

/// Ready once there is something to sum up.
pub fn overflowed() -> impl Future<Output = ()> {
    poll_fn(|cx| {
        THROTTLE.with_borrow_mut(|throttle| {
            throttle.watcher = throttle.left_out.is_none().then(|| cx.waker().clone());
            if throttle.left_out.is_some() { Poll::Ready(()) } else { Poll::Pending }
        })
    })
}

pub fn sum_up() {
    if let Some((count, log)) = THROTTLE.with_borrow_mut(|throttle| throttle.left_out.take()) {
        log.write(
            Level::Error,
            format_args!(
                "fanout: {count} more failures were not logged, past {LINES} lines a second"
            ),
        );
    }
}

/// For a warning that every request would repeat.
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
