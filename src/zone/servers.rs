//! What the workers know of each server of an upstream.
//!
//! A count is never kept as a total, which a killed worker would leave too high. Each worker has a
//! row of cells that it alone writes, and a reader adds up the rows of the workers that live.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize, fence};

use super::marks::Marks;
use super::places::places;

/// This equals nginx's `NGX_MAX_PROCESSES`. Only the rows of processes that have run take memory.
const WORKERS: usize = if cfg!(test) { 4 } else { 1024 };
const RECORDS: usize = if cfg!(test) { 4 } else { 8192 };

#[cfg_attr(test, derive(Default))]
#[repr(C)]
pub struct ServerTable {
    rows_used: AtomicUsize,
    /// The process that has each row, or 0.
    pids: [AtomicI32; WORKERS],
    records: [ServerRecord; RECORDS],
    cells: [[AtomicU64; RECORDS]; WORKERS],
}

/// What is not kept for each worker.
#[derive(Default)]
#[repr(C)]
pub struct ServerRecord {
    key: AtomicU64,
    pub marks: Marks,
    /// Counts all attempts that ended in an error or a 5xx.
    pub failures: AtomicU64,
    /// The row of the worker that last took a place under `max_conns`.
    pub last_row: AtomicUsize,
}

/// The numbers in a cell. Each is the position of its lowest bit.
#[derive(Clone, Copy)]
pub enum Count {
    /// The attempts that have chosen the server.
    Attempts = 0,
    /// The attempts that the worker holds back.
    Waiting = 24,
    /// The worker's entries for the record. A record that has none may go to another server.
    Entries = 48,
    /// A `ServerState` as a number.
    State = 61,
}

/// One worker's access to the table.
#[derive(Clone, Copy)]
pub struct WorkerRow {
    table: &'static ServerTable,
    row: usize,
}

/// A worker's hold on the record of one server.
pub struct ServerEntry {
    worker: WorkerRow,
    index: usize,
    cell: &'static AtomicU64,
}

impl Count {
    fn of(self, cell: u64) -> usize {
        let bits = match self {
            Self::Attempts | Self::Waiting => 24,
            Self::Entries => 13,
            Self::State => 3,
        };
        (cell >> self as u32) as usize & ((1 << bits) - 1)
    }
}

impl ServerTable {
    /// Takes over the row of whichever process had nginx's `slot` before.
    pub fn join(&'static self, slot: usize, pid: i32) -> WorkerRow {
        let row = slot % WORKERS;
        if self.rows_used.fetch_max(row + 1, SeqCst) > row {
            self.cells[row].iter().for_each(|cell| cell.store(0, Relaxed));
        }
        self.pids[row].store(pid, SeqCst);
        WorkerRow { table: self, row }
    }

    /// Leaves out the workers that have ended. One that is killed while it exits is not replaced.
    pub fn forget_dead(&self, is_alive: impl Fn(i32) -> bool) {
        for row in self.rows() {
            let pid = self.pids[row].load(SeqCst);
            if !is_alive(pid) {
                let _ = self.pids[row].compare_exchange(pid, 0, SeqCst, SeqCst);
            }
        }
    }

    fn rows(&self) -> impl Iterator<Item = usize> {
        (0..self.rows_used.load(Relaxed)).filter(|&row| self.pids[row].load(Relaxed) != 0)
    }
}

impl WorkerRow {
    pub fn table(self) -> &'static ServerTable {
        self.table
    }

    /// Whether any worker has had an entry for `key`.
    pub fn knows(self, key: u64) -> bool {
        places(key, RECORDS).any(|index| self.table.records[index].key.load(SeqCst) == key)
    }

    /// Finds or makes the record of `key`. Returns `None` if the table is full.
    pub fn entry(self, key: u64) -> Option<ServerEntry> {
        let places = places(key, RECORDS);
        let owner = |index: usize| self.table.records[index].key.load(SeqCst);
        // The records of servers that have gone are taken last, since a reload may bring them back.
        let own = places.clone().filter(|&index| owner(index) == key);
        let empty = places.clone().filter(|&index| [0, key].contains(&owner(index)));
        own.chain(empty).chain(places).find_map(|index| self.claim(index, key))
    }

    /// Each worker adds its entry before it reads the key. So of two workers that want one record for
    /// different servers, at least one sees the other.
    fn claim(self, index: usize, key: u64) -> Option<ServerEntry> {
        let entry = ServerEntry { worker: self, index, cell: &self.table.cells[self.row][index] };
        entry.add(Count::Entries, 1);
        fence(SeqCst);

        let record = entry.record();
        let owner = record.key.load(SeqCst);
        let is_free = owner != key && (owner == 0 || entry.total(Count::Entries) == 1);
        if is_free && record.key.compare_exchange(owner, key, SeqCst, SeqCst).is_ok() {
            record.marks.clear();
            record.failures.store(0, Relaxed);
        }
        (record.key.load(SeqCst) == key).then_some(entry)
    }
}

impl ServerEntry {
    pub fn record(&self) -> &'static ServerRecord {
        &self.worker.table.records[self.index]
    }

    pub fn row(&self) -> usize {
        self.worker.row
    }

    #[inline]
    pub fn add(&self, count: Count, change: isize) {
        let change = (change as i64) << count as u32;
        self.cell.store(self.cell.load(Relaxed).wrapping_add_signed(change), Relaxed);
    }

    pub fn set(&self, count: Count, value: usize) {
        self.add(count, value as isize - self.of_row(self.row(), count) as isize);
    }

    pub fn of_row(&self, row: usize, count: Count) -> usize {
        count.of(self.worker.table.cells[row][self.index].load(Relaxed))
    }

    /// Returns the row of each worker that lives, with that worker's count.
    pub fn by_row(&self, count: Count) -> impl Iterator<Item = (usize, usize)> {
        self.worker.table.rows().map(move |row| (row, self.of_row(row, count)))
    }

    pub fn total(&self, count: Count) -> usize {
        self.by_row(count).map(|(_, count)| count).sum()
    }
}

impl Drop for ServerEntry {
    fn drop(&mut self) {
        self.add(Count::Entries, -1);
        if self.of_row(self.row(), Count::Entries) == 0 {
            self.set(Count::State, 0);
        }
    }
}

#[test]
fn a_total_is_that_of_the_live_workers_and_no_two_servers_share_a_record() {
    crate::fixtures::for_seeds(300, |rng| {
        let table = &*Box::leak(Box::<ServerTable>::default());
        // Each slot has its worker, and that worker's entries with their keys.
        type Slot = Option<(WorkerRow, Vec<(u64, ServerEntry)>)>;
        let mut slots: [Slot; WORKERS] = Default::default();

        for _ in 0..200 {
            let (slot, key) = (rng.usize(..WORKERS), rng.u64(1..7));
            let in_use = slots.iter().flatten().flat_map(|(_, held)| held).map(|(key, _)| *key);
            let in_use = std::collections::BTreeSet::from_iter(in_use);
            match (rng.u8(..12), &mut slots[slot]) {
                (_, None) => slots[slot] = Some((table.join(slot, slot as i32 + 1), Vec::new())),
                (0, _) => {
                    std::mem::forget(slots[slot].take());
                    match rng.bool() {
                        true => table.forget_dead(|pid| pid != slot as i32 + 1),
                        false => slots[slot] = Some((table.join(slot, slot as i32 + 1), vec![])),
                    }
                }
                (1..6, Some((_, held))) => {
                    held.pop().inspect(|(_, entry)| entry.add(Count::Attempts, -1));
                }
                (_, Some((worker, held))) => {
                    let entry = worker.entry(key);
                    assert_eq!(entry.is_some(), in_use.contains(&key) || in_use.len() < RECORDS);
                    entry.iter().for_each(|entry| entry.add(Count::Attempts, 1));
                    held.extend(entry.map(|entry| (key, entry)));
                }
            }

            let all = || slots.iter().flatten().flat_map(|(_, held)| held);
            for (key, entry) in all() {
                assert_eq!(entry.total(Count::Attempts), all().filter(|it| it.0 == *key).count());
            }
        }
    });
}
