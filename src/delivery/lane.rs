//! The pace of one lane. As in TCP, its window grows with each success and halves with each failure.

use std::cell::Cell;
use std::rc::Rc;

use crate::engine::Concurrency;
use crate::limit::Limit;

/// The attempts that a lane has in flight at first, and at most.
const FIRST: usize = 8;
const MOST: usize = 32;

/// The bytes of bodies that it holds, unless one body alone is larger.
const BYTES: usize = 8 << 20;

pub struct Lane {
    window: Cell<f32>,
    most: usize,
    pub bytes: Rc<Limit>,
}

impl Lane {
    pub fn new(concurrency: Concurrency) -> Self {
        let most = match concurrency {
            Concurrency::Count(count) => count.min(MOST),
            Concurrency::Percent(_) => MOST,
        };
        Self { window: Cell::new(FIRST.min(most) as f32), most, bytes: Limit::new(BYTES) }
    }

    pub fn window(&self) -> usize {
        self.window.get() as usize
    }

    /// Changes the window according to whether the server could take an attempt.
    pub fn adapt(&self, was_taken: bool) {
        let window = self.window.get();
        let next = if was_taken { window + window.recip() } else { window / 2.0 };
        self.window.set(next.clamp(1.0, self.most as f32));
    }
}
