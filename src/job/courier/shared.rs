//! Values that last as long as some delivery has them.

use std::cell::RefCell;
use std::hash::Hash;
use std::rc::{Rc, Weak};

use foldhash::HashMap;

pub struct Shared<K, V>(RefCell<HashMap<K, Weak<V>>>);

impl<K: Eq + Hash, V> Shared<K, V> {
    pub fn get(&self, key: K, new: impl FnOnce() -> V) -> Rc<V> {
        let mut values = self.0.borrow_mut();
        let known = values.entry(key).or_default();
        known.upgrade().unwrap_or_else(|| {
            let value = Rc::new(new());
            *known = Rc::downgrade(&value);
            value
        })
    }

    pub fn prune(&self) {
        self.0.borrow_mut().retain(|_, value| value.strong_count() > 0);
    }
}

impl<K, V> Default for Shared<K, V> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}
