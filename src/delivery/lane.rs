//! The pace of one lane. As in TCP, its window grows with each success and halves with each failure.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use crate::engine::Concurrency;
use crate::limit::Limit;
use crate::location::Location;
use crate::upstream::SLOW;

/// The window is the number of attempts that a lane may have in flight. Only a server that takes long
/// over each attempt needs the largest.
const FIRST_WINDOW: usize = 8;
pub const USUAL_WINDOW: usize = 32;
const MAX_WINDOW: usize = 256;

/// A lane holds at most this many bytes of bodies, unless one body alone is larger.
const MAX_BYTES: usize = 8 << 20;

pub struct Lane {
    window: Cell<f32>,
    most: usize,
    pub bytes: Rc<Limit>,
}

impl Lane {
    pub fn new(location: &Location) -> Self {
        let most = match location.settings.concurrency {
            // Under a rate, attempts take long because they wait for their turns.
            Concurrency::Count(count) if location.has_rate() => count.min(USUAL_WINDOW),
            Concurrency::Count(count) => count.min(MAX_WINDOW),
            Concurrency::Percent(_) => USUAL_WINDOW,
        };
        let window = Cell::new(FIRST_WINDOW.min(most) as f32);
        Self { window, most, bytes: Limit::new(MAX_BYTES) }
    }

    pub fn window(&self) -> usize {
        self.window.get() as usize
    }

    /// Changes the window according to whether the server could take an attempt, and the `time` of that.
    pub fn adapt(&self, was_taken: bool, time: Duration) {
        let window = self.window.get();
        let next = match was_taken {
            false => window / 2.0,
            true if time >= SLOW => window + 1.0,
            true => (window + window.recip()).min(window.max(USUAL_WINDOW as f32)),
        };
        self.window.set(next.clamp(1.0, self.most as f32));
    }
}
