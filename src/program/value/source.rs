//! One run's view of an indexed body: its strings, and the members of its containers by position
//! and by name. A container that is too large to search gets a table when it is first searched.

use std::cell::RefCell;
use std::ops::{Deref, Range};
use std::rc::Rc;

use hashbrown::HashTable;

use super::list::List;
use super::utf8;
use crate::json::{self, Index, Token};
use crate::program::meter::{self, Stopped};

/// A container with no more members than this is searched from its start.
const FEW: usize = 64;

/// A longer string is checked for escapes and decoded only once.
const SHORT_STRING: usize = 512;

pub struct Source {
    pub index: Rc<Index>,
    cache: RefCell<HashTable<(Token, Cached)>>,
}

#[derive(Clone)]
enum Cached {
    Table(Rc<Table>),
    /// This is `None` for a string that has no escape.
    String(Option<Rc<List<u8>>>),
}

/// The elements of an array, or the keys of an object. A key that is repeated has the position of
/// its first use, and the token of its last.
#[derive(Default)]
pub struct Table {
    tokens: List<Token>,
    positions: HashTable<u32>,
}

/// The characters of a string.
pub enum Characters<'a> {
    Borrowed(&'a [u8]),
    Decoded(Rc<List<u8>>),
}

impl Deref for Characters<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(text) => text,
            Self::Decoded(text) => text,
        }
    }
}

/// A position among the elements of an array, or among the keys of an object.
pub enum Cursor {
    /// `is_object` says that a value lies between each two keys.
    Tape {
        tokens: Range<Token>,
        is_object: bool,
    },
    Table(Rc<Table>, Range<usize>),
}

impl Cursor {
    #[inline]
    pub fn next(&mut self, source: &Source) -> Option<Token> {
        match self {
            Self::Tape { tokens, is_object } => {
                let token = (tokens.start < tokens.end).then_some(tokens.start)?;
                tokens.start = source.index.after(token + u32::from(*is_object));
                Some(token)
            }
            Self::Table(table, positions) => table.tokens.get(positions.next()?).copied(),
        }
    }
}

impl Source {
    pub fn new(index: Rc<Index>) -> Self {
        Self { index, cache: RefCell::default() }
    }

    /// Returns the text of a key or a scalar as it is written.
    #[inline(always)]
    pub fn scalar(&self, token: Token) -> &[u8] {
        match self.index.padded_scalar(token) {
            [text @ .., b',' | b':'] if text.last().is_some_and(|&last| last > b' ') => text,
            text @ [.., ..=b' ' | b',' | b':'] => trim_padding(text),
            text => text,
        }
    }

    #[inline(always)]
    pub fn string(&self, token: Token) -> Characters<'_> {
        let quoted = self.scalar(token);
        let inside = &quoted[1..quoted.len() - 1];
        let decoded = if self.index.has_escapes { self.decoded(token, inside) } else { None };
        decoded.map_or(Characters::Borrowed(inside), Characters::Decoded)
    }

    #[inline(never)]
    fn decoded(&self, token: Token, inside: &[u8]) -> Option<Rc<List<u8>>> {
        let decode = || {
            utf8::pieces(inside).any(|piece| memchr::memchr(b'\\', piece).is_some()).then(|| {
                let mut text = List::new();
                // A run that has been stopped has no use for the rest. The first part is always added,
                // so that a short string, which is not cached, is the same each time.
                let _ = json::decode_steps(inside).try_for_each(|part| {
                    text.extend(&part).and_then(|()| meter::tick(4 + part.len() / 8))
                });
                Rc::new(text)
            })
        };
        if inside.len() <= SHORT_STRING {
            return decode();
        }
        let Cached::String(text) = self.cached(token, || Cached::String(decode())) else {
            return None;
        };
        text
    }

    fn cached(&self, token: Token, make: impl FnOnce() -> Cached) -> Cached {
        let hash = |token: Token| utf8::hash(&token.to_ne_bytes());
        if let Some((_, found)) = self.cache.borrow().find(hash(token), |it| it.0 == token) {
            return found.clone();
        }
        let made = make();
        self.cache.borrow_mut().insert_unique(hash(token), (token, made.clone()), |it| {
            meter::spend(1);
            hash(it.0)
        });
        made
    }

    fn table(&self, container: Token) -> Rc<Table> {
        let make = || {
            let mut table = Table::default();
            // A run that has been stopped has no use for the rest.
            let _ = self.fill(&mut table, container);
            Cached::Table(table.into())
        };
        let Cached::Table(table) = self.cached(container, make) else {
            unreachable!("a container")
        };
        table
    }

    fn fill(
        &self,
        Table { tokens, positions }: &mut Table,
        container: Token,
    ) -> Result<(), Stopped> {
        let is_object = self.is_object(container);
        let mut cursor = Cursor::Tape { tokens: self.index.inside(container), is_object };
        while let Some(token) = cursor.next(self) {
            if is_object {
                let name = self.string(token);
                let name_at = |&position: &u32| self.string(tokens[position as usize]);
                let hash = utf8::hash(&name);
                if let Some(&first) = positions.find(hash, |it| utf8::equal(&name_at(it), &name)) {
                    tokens[first as usize] = token;
                    meter::tick(1)?;
                    continue;
                }
                tokens.push(token)?;
                positions.insert_unique(hash, tokens.len() as u32 - 1, |&position| {
                    meter::spend(1);
                    utf8::hash(&self.string(tokens[position as usize]))
                });
            } else {
                tokens.push(token)?;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn is_object(&self, container: Token) -> bool {
        self.index.text_from(container)[0] == b'{'
    }

    /// Returns a cursor at the element of an array that has this position.
    #[inline]
    pub fn elements_from(&self, array: Token, position: usize) -> Cursor {
        if position > FEW {
            return Cursor::Table(self.table(array), position..usize::MAX);
        }
        let mut cursor = Cursor::Tape { tokens: self.index.inside(array), is_object: false };
        (0..position).for_each(|_| _ = cursor.next(self));
        cursor
    }

    /// Returns a cursor at an object's first key, and the number of its keys.
    pub fn keys(&self, object: Token) -> (Cursor, usize) {
        let count = self.index.count(object) / 2;
        if count <= FEW && !self.few_keys_repeat(object) {
            return (Cursor::Tape { tokens: self.index.inside(object), is_object: true }, count);
        }
        let table = self.table(object);
        let count = table.tokens.len();
        (Cursor::Table(table, 0..count), count)
    }

    /// Whether an object of at most `FEW` members has some key twice.
    fn few_keys_repeat(&self, object: Token) -> bool {
        let (keys, mut seen) = (self.index.inside(object), [0u64; 16]);
        let keys_of = |tokens| {
            let mut cursor = Cursor::Tape { tokens, is_object: true };
            std::iter::from_fn(move || cursor.next(self))
        };
        meter::spend(self.index.count(object) / 4);

        // Each key sets one bit. Only a key whose bit is set already is compared with those before it.
        keys_of(keys.clone()).any(|key| {
            let name = self.string(key);
            let hash = utf8::hash(&name) as usize;
            let (word, bit) = (&mut seen[hash / 64 % 16], 1 << (hash % 64));
            let is_suspect = *word & bit != 0;
            *word |= bit;
            is_suspect && keys_of(keys.start..key).any(|it| utf8::equal(&self.string(it), &name))
        })
    }

    /// Whether any object in `container`, at any depth, has some key twice.
    pub fn has_repeated_keys(&self, container: Token) -> bool {
        self.index.containers(container).enumerate().any(|(number, token)| {
            if number % 256 == 255 {
                meter::spend(32);
            }
            token
                .is_some_and(|it| self.is_object(it) && 2 * self.keys(it).1 != self.index.count(it))
        })
    }

    /// Returns the value that an object has for `name`. Of repeated keys, the last one counts.
    #[inline]
    pub fn member(&self, object: Token, name: &[u8]) -> Option<Token> {
        if self.index.count(object) > 2 * FEW {
            let table = self.table(object);
            let is_it = |&it: &u32| utf8::equal(&self.string(table.tokens[it as usize]), name);
            let position = table.positions.find(utf8::hash(name), is_it)?;
            return Some(table.tokens[*position as usize] + 1);
        }

        let (mut keys, mut found) = (self.index.inside(object), None);
        meter::spend(self.index.count(object) / 16);
        while keys.start < keys.end {
            // Most keys can be told from the name by their first byte.
            let first = self.index.text_from(keys.start)[1];
            let may_be_it = first == b'\\' || name.first().is_none_or(|&own| own == first);
            if may_be_it && utf8::equal(&self.string(keys.start), name) {
                found = Some(keys.start + 1);
            }
            keys.start = self.index.after(keys.start + 1);
        }
        found
    }
}

/// Removes the commas, colons and spaces that follow a scalar.
#[inline(never)]
fn trim_padding(mut text: &[u8]) -> &[u8] {
    while let [rest @ .., ..=b' ' | b',' | b':'] = text {
        text = rest;
        if text.len() % 1024 == 1023 {
            meter::spend(32);
        }
    }
    text
}

impl Drop for Source {
    fn drop(&mut self) {
        if !self.cache.get_mut().is_empty() {
            self.cache.get_mut().drain().for_each(|_| meter::spend(2));
        }
    }
}
