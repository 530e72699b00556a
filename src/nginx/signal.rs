//! Where an nginx handler finds the task that waits for it.

use std::cell::RefCell;
use std::task::{Context, Waker};

#[derive(Default)]
pub struct Signal(RefCell<Option<Waker>>);

impl Signal {
    pub fn register(&self, cx: &Context) {
        self.0.borrow_mut().get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
    }

    pub fn wake(&self) {
        self.0.borrow().as_ref().inspect(|waker| waker.wake_by_ref());
    }

    /// Wakes, and then stays quiet until someone registers again.
    pub fn wake_once(&self) {
        self.0.take().into_iter().for_each(Waker::wake);
    }
}
