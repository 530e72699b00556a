//! Keeps hyper's futures from waking their driver while it is running.
//!
//! They wake each other at every step. Each such call would have the driver poll them all again, and
//! after two polls it would have to wait for the next turn of nginx's loop.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Wake, Waker};

const PASSES: u8 = 0;
const HELD: u8 = 1;
const WOKEN: u8 = 2;

/// A waker that passes its calls on to the driver, or holds them for it.
pub struct Wakeup {
    shared: Arc<WakeupState>,
    waker: Waker,
}

struct WakeupState {
    state: AtomicU8,
    driver: Waker,
}

impl Wakeup {
    pub fn new(driver: Waker) -> Self {
        let shared = Arc::new(WakeupState { state: PASSES.into(), driver });
        Self { waker: shared.clone().into(), shared }
    }

    pub fn context(&self) -> Context<'_> {
        Context::from_waker(&self.waker)
    }

    /// Holds the calls from now on. Returns whether there has been one since this was last called.
    pub fn hold(&self) -> bool {
        self.replace(HELD) == WOKEN
    }

    /// Passes on the calls again, with any that has come since `hold`.
    pub fn release(&self) {
        if self.replace(PASSES) == WOKEN {
            self.shared.driver.wake_by_ref();
        }
    }

    /// Only the worker's thread uses the state, so this needs no atomic swap.
    fn replace(&self, state: u8) -> u8 {
        let before = self.shared.state.load(Relaxed);
        self.shared.state.store(state, Relaxed);
        before
    }
}

impl Wake for WakeupState {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        match self.state.load(Relaxed) {
            PASSES => self.driver.wake_by_ref(),
            _ => self.state.store(WOKEN, Relaxed),
        }
    }
}
