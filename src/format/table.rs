//! A hash table of numbers whose keys lie elsewhere. One that grew by itself would move all of its
//! entries in one go.

use std::hash::{BuildHasher, Hash};

use crate::memory::{Buffer, Full};

/// What finding a short key is worth in bytes, when it misses the processor's cache.
pub const LOOKUP: usize = 256;

#[derive(Default)]
pub struct Table {
    /// Each is one more than its number, or 0. A quarter of them stay empty.
    slots: Buffer<u32>,
    hasher: foldhash::fast::RandomState,
}

/// Where a key is, or would be.
pub struct Bucket(usize);

impl Table {
    /// Makes sure that a first `reset`, and all that follow, cannot fail for up to `count` keys.
    pub fn reserve(&mut self, count: usize) -> Result<(), Full> {
        self.slots.reserve(slots(count))
    }

    /// Empties it, for up to `count` keys.
    pub async fn reset(&mut self, count: usize) -> Result<(), Full> {
        self.slots.reset(slots(count), 0).await
    }

    /// The number of `key`, if it has one. `is` tells whether a number is the key's.
    pub fn find(&self, key: impl Hash, is: impl Fn(u32) -> bool) -> (Bucket, Option<u32>) {
        let Some(start) = (self.hasher.hash_one(key) as usize).checked_rem(self.slots.len()) else {
            return (Bucket(0), None);
        };
        let number = |at: usize| self.slots[at].checked_sub(1);
        let at = (start..self.slots.len()).chain(0..start).find(|&at| number(at).is_none_or(&is));
        at.map(|at| (Bucket(at), number(at))).expect("a slot is empty")
    }

    pub fn set(&mut self, slot: Bucket, number: u32) {
        self.slots[slot.0] = number + 1;
    }
}

fn slots(count: usize) -> usize {
    count + count / 3 + 1
}
