//! What handshakes leave for later ones. Variables may choose any number of keys, so it is bounded.

use std::cell::RefCell;
use std::hash::Hash;

use indexmap::IndexMap;

pub struct Cache<K, V> {
    entries: RefCell<IndexMap<K, V>>,
    limit: usize,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(limit: usize) -> Self {
        Self { entries: RefCell::default(), limit }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.entries.borrow().get(key).cloned()
    }

    /// A full cache drops an entry at random. By age, a broadcast to one server too many would drop
    /// each entry just before its use.
    pub fn insert(&self, key: K, value: V) {
        let mut entries = self.entries.borrow_mut();
        if entries.len() == self.limit && !entries.contains_key(&key) {
            entries.swap_remove_index(fastrand::usize(..self.limit));
        }
        entries.insert(key, value);
    }
}
