//! What the peers of one host have in common, however their list changes.

use std::hash::{BuildHasher, Hash};
use std::rc::Rc;

use foldhash::quality::FixedState;

use super::balancer::Balancer;
use crate::limit::WaitQueue;
use crate::proto::Address;
use crate::zone::{Count, ServerEntry, WorkerRow};

#[derive(Default)]
pub struct HostState {
    pub(super) balancer: Balancer,
    /// Whether the backups are separate machines, and not other addresses of the primary ones.
    pub(super) has_own_backups: bool,
    /// Tasks wait here while the peers are at `max_conns`.
    pub queue: WaitQueue,
    /// An upstream has this if other workers need to know about its servers.
    pub(super) shared: Option<SharedHost>,
}

pub(super) struct SharedHost {
    name: Rc<str>,
    worker: WorkerRow,
    /// Without a `zone`, each worker goes by its own marks and counts, and only shows them to others.
    pub has_zone: bool,
    /// Counts the tasks that wait with no server chosen. Its `Attempts` are those that wait in `queue`.
    pub entry: ServerEntry,
}

/// Adds one to a count of a host until it is dropped.
pub struct Counted<'a>(&'a ServerEntry, Count);

impl HostState {
    /// Whether the workers share the counts of `max_conns`.
    pub fn has_zone(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.has_zone)
    }

    /// Shows the other workers that a task waits for any of the host's servers.
    pub fn count_waiter(&self) -> Option<Counted<'_>> {
        self.count(Count::Waiting)
    }

    /// Asks the other workers to leave this one its part of `max_conns`.
    pub fn claim_turn(&self) -> Option<Counted<'_>> {
        self.count(Count::Attempts)
    }

    fn count(&self, count: Count) -> Option<Counted<'_>> {
        let entry = &self.shared.as_ref()?.entry;
        entry.add(count, 1);
        Some(Counted(entry, count))
    }
}

impl SharedHost {
    pub fn new(name: &Rc<str>, worker: WorkerRow, has_zone: bool) -> Option<Self> {
        Some(Self { name: name.clone(), worker, has_zone, entry: worker.entry(key(name))? })
    }

    /// Whether any worker has sent a task to the upstream of this `name`.
    pub fn is_known(name: &Rc<str>, worker: WorkerRow) -> bool {
        worker.knows(key(name))
    }

    pub fn entry_of(&self, address: &Address) -> Option<ServerEntry> {
        self.worker.entry(key((&self.name, address)))
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.add(self.1, -1);
    }
}

/// The table keeps 0 for a record that is empty.
fn key(name: impl Hash) -> u64 {
    FixedState::default().hash_one(name).max(1)
}
