//! A hash table of numbers whose keys are stored elsewhere. It never grows by itself, because that
//! would move all of its entries without a pause.

use std::hash::{BuildHasher, Hash};

use crate::memory::{Buffer, Full};
use crate::slices;

/// The cost in bytes of finding a short key that is not in the processor's cache.
pub const LOOKUP: usize = 256;

#[derive(Default)]
pub struct Table {
    /// A slot holds its number plus one, or 0 if it is empty. A quarter of the slots stay empty.
    slots: Buffer<u32>,
    hasher: foldhash::fast::RandomState,
}

/// The slot where a key is, or where it would go.
pub struct Bucket(usize);

impl Table {
    /// Makes sure that a first `reset`, and all that follow, cannot fail for up to `count` keys.
    pub fn reserve(&mut self, count: usize) -> Result<(), Full> {
        self.slots.reserve(slots(count))
    }

    /// Empties the table, and sizes it for up to `count` keys.
    pub async fn reset(&mut self, count: usize) -> Result<(), Full> {
        self.slots.reset(slots(count), 0).await
    }

    /// Returns the slot of `key`, and its number if it has one. `is` tells if a number is the key's.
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

/// Numbers any amount of names, in the order in which they are first seen.
#[derive(Default)]
pub struct Names {
    text: Buffer<u8>,
    /// Where each name ends in `text`.
    ends: Buffer<u32>,
    table: Table,
    capacity: usize,
}

impl Names {
    pub fn get(&self, number: u32) -> &[u8] {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.text[start as usize..self.ends[number as usize] as usize]
    }

    pub fn find(&self, name: &[u8]) -> Option<u32> {
        self.table.find(name, |number| self.get(number) == name).1
    }

    /// Returns the number of `name`. A new name gets the next number.
    pub async fn add(&mut self, name: &[u8]) -> Result<u32, Full> {
        let count = self.ends.len() as u32;
        if self.ends.len() == self.capacity {
            self.capacity = (2 * self.capacity).max(16);
            self.table.reset(self.capacity).await?;
            for number in 0..count {
                self.table.set(self.table.find(self.get(number), |_| false).0, number);
                slices::spend(LOOKUP + self.get(number).len()).await;
            }
        }

        let (slot, known) = self.table.find(name, |number| self.get(number) == name);
        if known.is_none() {
            self.text.extend(name)?;
            self.ends.push(self.text.len() as u32)?;
            self.table.set(slot, count);
        }
        Ok(known.unwrap_or(count))
    }
}
