//! Something that each job holds until its tasks have ended, such as its client's connection.
//!
//! A job cannot wait for it, so jobs that a stalled server holds up would use it all. Two rules keep
//! room for the others. A stalled server gets no more tasks once three quarters are taken for good.
//! And once seven eighths are taken, the jobs whose tasks wait are asked to give up those tasks.

use std::rc::Rc;
use std::time::Duration;

use super::count::Limit;
use super::queue::WaitQueue;
use crate::runtime::{self, Capacity};

/// Not every change is announced, so the oldest job that waits looks again this often.
const RECHECK: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Pressure {
    /// With `None`, this is about the worker's connection slots.
    pub limit: Option<Rc<Limit>>,
    /// The jobs that have tasks which wait, oldest first.
    waiting: WaitQueue,
}

impl Pressure {
    pub fn new(limit: Rc<Limit>) -> Self {
        Self { limit: Some(limit), waiting: WaitQueue::default() }
    }

    pub fn room(&self) -> Capacity {
        self.limit.as_ref().map_or_else(runtime::room, |limit| Capacity {
            free: limit.max.saturating_sub(limit.used()),
            total: limit.max,
        })
    }

    pub fn is_short(&self) -> bool {
        let Capacity { free, total } = self.room();
        free < total / 8
    }

    /// Whether a stalled server that has `held` attempts may get another. What the waiting jobs hold
    /// counts as room, until shedding has failed to free it. A server may always hold as much as is left.
    pub fn admits(&self, held: usize) -> bool {
        let Capacity { free, total } = self.room();
        let waiting = if free < total / 8 { 0 } else { self.waiting.len() };
        free + waiting >= (total / 4).min(held)
    }

    /// Counts a job as waiting. It ends when room is short, and no job has waited for longer.
    pub async fn until_short(&self) {
        self.check();
        let waiter = self.waiting.join();
        loop {
            waiter.turn(Some(RECHECK)).await;
            if self.is_short() {
                return;
            }
        }
    }

    /// Is called when there may be less room than before.
    pub fn check(&self) {
        if !self.waiting.is_empty() && self.is_short() {
            self.waiting.wake_first();
        }
    }
}
