//! Bounds the stored jobs that one server keeps in the worker's memory after their answers.

use std::cell::RefCell;

use foldhash::HashMap;

pub struct Seats {
    /// For each lane.
    limit: usize,
    taken: RefCell<HashMap<i64, usize>>,
}

pub struct Seat<'a>(&'a Seats, i64);

impl Seats {
    pub fn new(limit: usize) -> Self {
        Self { limit, taken: RefCell::default() }
    }

    pub fn take(&self, lane: i64) -> Option<Seat<'_>> {
        let mut taken = self.taken.borrow_mut();
        let count = taken.get(&lane).map_or(1, |count| count + 1);
        (count <= self.limit).then(|| taken.insert(lane, count)).map(|_| Seat(self, lane))
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut taken = self.0.taken.borrow_mut();
        if let Some(count @ 2..) = taken.remove(&self.1) {
            taken.insert(self.1, count - 1);
        }
    }
}
