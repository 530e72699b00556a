//! The items for which one task asks under `split=`. Each has a task of its own for its result.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use crate::cache::Key;
use crate::request::Request;
use crate::request::list::Item;
use crate::response::{Outcome, Response};

pub struct Chunk {
    pub items: Vec<ChunkItem>,
    /// How far the task of each item but the first comes after that of the first.
    pub distances: Vec<u32>,
    /// The request for a made-up item. It stands for what the requests of all items have in common.
    pub sample: Rc<Request>,
    /// `$fanout_item` for all the items.
    pub whole: OnceCell<Item>,
}

pub struct ChunkItem {
    /// The key of its task.
    pub name: Rc<str>,
    pub item: Item,
    /// It has none unless it is cached or shared.
    pub key: Option<Key>,
    /// What the last attempt has brought for it. This outlasts the attempt, so a retry asks only for
    /// the items that have failed, and a timeout fails only those that are missing.
    pub outcome: RefCell<Option<Outcome>>,
}

impl Chunk {
    pub fn item(&self) -> &Item {
        self.whole.get_or_init(|| Item::chunk(self.items.iter().map(|it| &it.item)))
    }

    /// Takes the outcome of each item. An item that has none gets that of the `whole` task.
    pub fn take_outcomes(&self, whole: &Outcome) -> Vec<Outcome> {
        self.items.iter().map(|it| it.outcome.take().unwrap_or_else(|| whole.clone())).collect()
    }
}

impl ChunkItem {
    pub fn is_settled(&self) -> bool {
        self.outcome
            .borrow()
            .as_ref()
            .and_then(Outcome::response)
            .is_some_and(Response::settles_item)
    }
}
