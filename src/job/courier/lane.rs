//! The pace of one lane. As in TCP, its window grows with each success and halves with each failure.

use std::cell::Cell;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::engine::Concurrency;

/// The attempts that a lane has in flight at first, and at most.
const FIRST: usize = 8;
const MOST: usize = 32;

/// The bodies that it holds, unless one alone is larger.
const BYTES: usize = 8 << 20;

pub struct Lane {
    window: Cell<f32>,
    most: usize,
    bytes: Semaphore,
}

impl Lane {
    pub fn new(concurrency: Concurrency) -> Self {
        let most = match concurrency {
            Concurrency::Count(count) => count.min(MOST),
            Concurrency::Percent(_) => MOST,
        };
        Self { window: Cell::new(FIRST.min(most) as f32), most, bytes: Semaphore::new(BYTES) }
    }

    pub fn window(&self) -> usize {
        self.window.get() as usize
    }

    /// Hears whether the server could take an attempt.
    pub fn adapt(&self, was_taken: bool) {
        let window = self.window.get();
        let next = if was_taken { window + window.recip() } else { window / 2.0 };
        self.window.set(next.clamp(1.0, self.most as f32));
    }

    pub async fn make_room(&self, bytes: usize) -> SemaphorePermit<'_> {
        self.bytes.acquire_many(bytes.min(BYTES) as u32).await.expect("it is never closed")
    }
}
