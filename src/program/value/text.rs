//! Strings, and the keys of an object.

use std::rc::Rc;

use hashbrown::HashTable;

use super::list::List;
use super::source::{Characters, Source};
use super::utf8;
use crate::json::Token;
use crate::program::meter::{self, Stopped};

/// An object with no more keys than this has no hash table.
const FEW_KEYS: usize = 12;

/// Copying a hash table cannot pause, so that of more keys than this is made anew.
const MANY_KEYS: usize = 100_000;

/// A string, which is always UTF-8.
#[derive(Clone)]
pub enum Text {
    Built(Rc<List<u8>>),
    /// The string is still in the text of a body.
    Lazy(Rc<Source>, Token),
    Static(&'static &'static str),
}

impl Text {
    #[inline]
    pub fn bytes(&self) -> Characters<'_> {
        match self {
            Self::Built(text) => Characters::Borrowed(text),
            Self::Lazy(source, token) => source.string(*token),
            Self::Static(text) => Characters::Borrowed(text.as_bytes()),
        }
    }

    /// Returns the bytes to append to. They are copied only if they are shared.
    pub fn into_list(mut self) -> Result<List<u8>, Stopped> {
        if let Some(own) = if let Self::Built(text) = &mut self { Rc::get_mut(text) } else { None }
        {
            return Ok(std::mem::take(own));
        }
        List::copy_of(&self.bytes())
    }
}

impl From<List<u8>> for Text {
    fn from(text: List<u8>) -> Self {
        Self::Built(Rc::new(text))
    }
}

impl From<&str> for Text {
    fn from(short: &str) -> Self {
        List::from(Vec::from(short)).into()
    }
}

/// The keys of an object, in the order of their first use. A key that is removed leaves a gap, so
/// that the others keep their positions.
#[derive(Default)]
pub struct Keys {
    pub slots: List<Option<Text>>,
    gaps: usize,
    /// While there are few slots, each has the `tag` of its key here, so that few keys need to be read.
    tags: [u8; FEW_KEYS],
    /// This is empty while there are few slots.
    positions: HashTable<u32>,
}

/// A cheap hash of a key, from its length and its ends.
#[inline]
fn tag(name: &[u8]) -> u8 {
    let ends = name.first().zip(name.last());
    ends.map_or(0, |(first, last)| first ^ last.rotate_left(3) ^ (name.len() as u8).rotate_left(5))
}

impl Keys {
    pub fn with_capacity(capacity: usize) -> Result<Self, Stopped> {
        let hashed = if capacity > FEW_KEYS { capacity.min(1024) } else { 0 };
        let (slots, positions) = (List::with_capacity(capacity)?, HashTable::with_capacity(hashed));
        Ok(Self { slots, positions, ..Self::default() })
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.gaps
    }

    #[inline]
    pub fn position(&self, name: &[u8]) -> Option<usize> {
        let is_it =
            |slot: &Option<Text>| slot.as_ref().is_some_and(|it| utf8::equal(&it.bytes(), name));
        if self.slots.len() <= FEW_KEYS {
            let tag = tag(name);
            return self.slots.iter().zip(&self.tags).position(|it| *it.1 == tag && is_it(it.0));
        }
        let found = self.positions.find(utf8::hash(name), |&it| is_it(&self.slots[it as usize]));
        found.map(|&position| position as usize)
    }

    /// Adds a key that is not there yet.
    #[inline(always)]
    pub fn push(&mut self, key: Text) -> Result<(), Stopped> {
        if let Some(own) = self.tags.get_mut(self.slots.len()) {
            *own = tag(&key.bytes());
        }
        self.slots.push(Some(key))?;
        match self.slots.len() {
            ..=FEW_KEYS => {}
            len if len == FEW_KEYS + 1 => (0..len).for_each(|position| self.enter(position)),
            len => self.enter(len - 1),
        }
        Ok(())
    }

    fn enter(&mut self, position: usize) {
        let hash = |&position: &u32| {
            meter::spend(1);
            self.slots[position as usize].as_ref().map_or(0, |key| utf8::hash(&key.bytes()))
        };
        if self.slots[position].is_some() {
            self.positions.insert_unique(hash(&(position as u32)), position as u32, hash);
        }
    }

    pub fn remove(&mut self, position: usize) {
        let Some(key) = self.slots[position].take() else { return };
        self.gaps += 1;
        let hash = utf8::hash(&key.bytes());
        if let Ok(entry) = self.positions.find_entry(hash, |&it| it as usize == position) {
            entry.remove();
        }
    }

    pub fn is_mostly_gaps(&self) -> bool {
        self.gaps > self.len() + FEW_KEYS
    }

    pub fn try_clone(&self) -> Result<Self, Stopped> {
        let slots = List::copy_of(&self.slots)?;
        if slots.len() <= MANY_KEYS {
            return Ok(Self { slots, positions: self.positions.clone(), ..*self });
        }
        let positions = HashTable::with_capacity(self.positions.capacity());
        let mut copy = Self { slots, positions, ..*self };
        for position in 0..copy.slots.len() {
            meter::tick(4)?;
            copy.enter(position);
        }
        Ok(copy)
    }
}
