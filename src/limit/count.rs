//! A limit on how much of something is in use, such as bytes or jobs.

use std::cell::Cell;
use std::rc::Rc;

use super::queue::WaitQueue;

pub struct Limit {
    pub max: usize,
    used: Cell<usize>,
    queue: WaitQueue,
}

/// An amount that counts against a limit until this is dropped.
pub struct Permit {
    limit: Rc<Limit>,
    amount: usize,
}

impl Limit {
    pub fn new(max: usize) -> Rc<Self> {
        Rc::new(Self { max, used: Cell::new(0), queue: WaitQueue::default() })
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    /// Takes `amount`, even if that passes the limit.
    pub fn force(self: &Rc<Self>, amount: usize) -> Permit {
        self.used.set(self.used() + amount);
        Permit { limit: self.clone(), amount }
    }

    pub fn try_acquire(self: &Rc<Self>, amount: usize) -> Option<Permit> {
        self.has_room(amount).then(|| self.force(amount))
    }

    /// Waits for room, behind those who came earlier. An amount over the limit takes all of it.
    pub async fn acquire(self: &Rc<Self>, amount: usize) -> Permit {
        let waiter = self.queue.join();
        loop {
            waiter.turn(None).await;
            if let Some(permit) = self.try_acquire(amount.min(self.max)) {
                return permit;
            }
        }
    }

    fn has_room(&self, amount: usize) -> bool {
        amount <= self.max.saturating_sub(self.used())
    }
}

impl Permit {
    pub fn limit(&self) -> &Limit {
        &self.limit
    }

    /// Raises its amount to `amount`. Returns false if the limit has no room for that.
    pub fn try_grow_to(&mut self, amount: usize) -> bool {
        let more = amount.saturating_sub(self.amount);
        let fits = self.limit.has_room(more);
        if fits {
            self.limit.used.set(self.limit.used() + more);
            self.amount += more;
        }
        fits
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limit.used.set(self.limit.used() - self.amount);
        self.limit.queue.wake_first();
    }
}
