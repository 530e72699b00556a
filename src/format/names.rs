//! Numbers for any amount of names, in the order they are first seen.

use super::table::{LOOKUP, Table};
use crate::memory::{Buffer, Full};
use crate::slices;

#[derive(Default)]
pub struct Names {
    text: Buffer<u8>,
    /// Where each ends in the text.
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

    /// The number of `name`, which is the next one if it is new.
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
