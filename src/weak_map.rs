//! A map whose values live only as long as something else refers to them.

use std::cell::{Cell, RefCell, RefMut};
use std::hash::Hash;
use std::rc::{Rc, Weak};

use foldhash::HashMap;

pub struct WeakMap<K, V> {
    entries: RefCell<HashMap<K, Weak<V>>>,
    /// At this size the map removes the entries whose values are gone.
    prune_at: Cell<usize>,
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    /// Returns the value of `key`, which `new` makes if nothing refers to one.
    pub fn get(&self, key: K, new: impl FnOnce() -> Rc<V>) -> Rc<V> {
        let mut entries = self.pruned();
        let entry = entries.entry(key).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let value = new();
            *entry = Rc::downgrade(&value);
            value
        })
    }

    pub fn find(&self, key: &K) -> Option<Rc<V>> {
        self.entries.borrow().get(key)?.upgrade()
    }

    pub fn insert(&self, key: K, value: &Rc<V>) {
        self.pruned().insert(key, Rc::downgrade(value));
    }

    fn pruned(&self) -> RefMut<'_, HashMap<K, Weak<V>>> {
        let mut entries = self.entries.borrow_mut();
        if entries.len() >= self.prune_at.get() {
            entries.retain(|_, value| value.strong_count() > 0);
            self.prune_at.set(2 * entries.len() + 16);
        }
        entries
    }
}

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self { entries: RefCell::default(), prune_at: Cell::new(0) }
    }
}

#[test]
fn a_key_has_one_value_and_only_while_it_is_used() {
    let map = WeakMap::default();
    let get = |key: usize, value: usize| map.get(key, || Rc::new(value));

    let kept = get(0, 1);
    (1..1000).for_each(|key| drop(get(key, 1)));
    assert_eq!([*get(0, 2), *get(999, 2), *kept], [1, 2, 1]);
    assert!(map.entries.borrow().len() <= 18);
}
