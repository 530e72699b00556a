//! Where an nginx handler finds the task that waits for it.

use std::cell::Cell;
use std::task::{Context, Waker};

#[derive(Default)]
pub struct Signal(Cell<Option<Waker>>);

impl Signal {
    pub fn register(&self, cx: &Context) {
        let current = self.0.take().filter(|waker| waker.will_wake(cx.waker()));
        self.0.set(current.or_else(|| Some(cx.waker().clone())));
    }

    pub fn wake(&self) {
        self.0.set(self.0.take().inspect(Waker::wake_by_ref));
    }

    /// Wakes, and then stays quiet until someone registers again.
    pub fn wake_once(&self) {
        self.0.take().into_iter().for_each(Waker::wake);
    }
}
