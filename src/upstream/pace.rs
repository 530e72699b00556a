//! How promptly a server answers this worker. Times are the milliseconds of nginx's clock.

use std::cell::Cell;
use std::time::Duration;

use crate::runtime;

/// A server that takes longer than this is slow.
pub const SLOW: Duration = Duration::from_millis(250);

/// A server that has open attempts is silent after this many milliseconds with no answer, or after
/// twice the time of its last answer if that is more.
const SILENCE: usize = 1000;

#[derive(Default)]
pub struct Pace {
    /// The attempts that wait for the server, and the sum of the times at which they began to.
    open: Cell<usize>,
    began: Cell<usize>,
    /// When the last answer came, or the first open attempt began if that is later.
    progress: Cell<usize>,
    /// How long the last answer took.
    latency: Cell<usize>,
}

impl Pace {
    /// Counts an attempt as open. Returns the time, for `close`.
    #[inline]
    pub(super) fn open(&self) -> usize {
        let now = runtime::turn_millis();
        if self.open.replace(self.open.get() + 1) == 0 {
            self.progress.set(now);
        }
        self.began.set(self.began.get().wrapping_add(now));
        now
    }

    #[inline]
    pub(super) fn close(&self, began: usize, is_answered: bool) {
        self.open.set(self.open.get() - 1);
        self.began.set(self.began.get().wrapping_sub(began));
        if is_answered {
            self.progress.set(runtime::turn_millis());
            self.latency.set(self.progress.get().wrapping_sub(began));
        }
    }

    pub fn open_attempts(&self) -> usize {
        self.open.get()
    }

    /// Whether the server has open attempts, and takes longer than `patience`. That may show in the
    /// time of its last answer, the time since then, or the mean age of those attempts.
    #[inline]
    pub fn is_slower_than(&self, patience: Duration) -> bool {
        let (open, patience) = (self.open.get(), patience.as_millis() as usize);
        let waited = || runtime::turn_millis().wrapping_mul(open).wrapping_sub(self.began.get());
        open > 0
            && (self.latency.get().max(self.silence()) > patience || waited() > open * patience)
    }

    /// Whether the server takes long over each answer, but keeps them coming.
    pub fn is_slow_but_steady(&self) -> bool {
        self.latency.get() >= SLOW.as_millis() as usize && self.silence() < self.latency.get()
    }

    pub fn is_silent(&self) -> bool {
        self.open.get() > 0 && self.silence() > SILENCE.max(2 * self.latency.get())
    }

    fn silence(&self) -> usize {
        runtime::turn_millis().wrapping_sub(self.progress.get())
    }
}
