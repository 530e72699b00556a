//! The items of `fanout_map`.

use std::cell::OnceCell;
use std::convert::Infallible;
use std::num::NonZeroU32;
use std::rc::Rc;

use foldhash::HashSet;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::error::Error;
use super::escape;
use super::template::{Piece, Scope, Slot, Template};
use super::value::{Spelling, Value, decode_field};
use crate::json::{self, Element, Picked};

#[derive(Clone, Debug)]
pub struct Item {
    bytes: Rc<[u8]>,
    spelling: Spelling,
    /// This is the item's position in an array of objects, from 1. Only such items can be equal.
    pub number: Option<NonZeroU32>,
    /// See `Scope::fields`. The pointer is thin, because every queued task holds an item.
    pub fields: Option<Rc<Vec<OnceCell<Picked>>>>,
}

/// An item with its key in the report.
pub type Keyed = (Rc<str>, Item);

impl Item {
    fn new(Value { bytes, spelling }: Value) -> Self {
        Self { bytes: bytes.into(), spelling, number: None, fields: None }
    }

    /// Makes the one item that stands for these in a request.
    pub fn chunk<'a>(items: impl Iterator<Item = &'a Self>) -> Self {
        let mut bytes = Vec::new();
        items.for_each(|item| item.value().add_to_chunk(&mut bytes));
        Self::new(Value { bytes: &bytes, spelling: Spelling::Chunk })
    }

    /// Makes a chunk of one item that fits in any place.
    pub fn sample() -> Self {
        Self::chunk([&Self::new(Value { bytes: b"0", spelling: Spelling::Item })].into_iter())
    }

    /// Returns the item as a program sees it: a string, any other JSON value, or an array for a chunk.
    pub fn to_json(&self) -> Vec<u8> {
        let (mut out, is_chunk) = (Vec::new(), self.spelling == Spelling::Chunk);
        out.extend(is_chunk.then_some(b'['));
        let Ok(()) = self.value().write_each::<Infallible>(&mut out, |out, it| {
            match it.is_json() {
                true => out.extend_from_slice(it.bytes),
                false => json::write_string(out, it.bytes),
            }
            Ok(())
        });
        out.extend(is_chunk.then_some(b']'));
        out
    }

    pub fn is_string(&self) -> bool {
        !matches!(self.spelling, Spelling::Json | Spelling::Chunk)
    }

    pub fn value(&self) -> Value<'_> {
        Value { bytes: &self.bytes, spelling: self.spelling }
    }
}

/// Returns the items of `list` in order. Fails if there are more than `most`.
pub fn items(list: &Template, scope: &Scope, most: usize) -> Result<Vec<Keyed>, Error> {
    const PLUS: &AsciiSet = &AsciiSet::EMPTY.add(b'+');
    const FORM: &AsciiSet = &PLUS.add(b'%');

    if let Some(elements) = only_set(list).and_then(|set| scope.sets[set].elements.get()) {
        return of_array(elements.as_ref().ok_or(Error::TooManyItems)?, most);
    }

    // Each part is first encoded as a form's value, so that it is decoded exactly once.
    let text = list.render_with(scope, |out, Value { bytes, spelling }, _| {
        match spelling {
            Spelling::Text | Spelling::Header | Spelling::Query | Spelling::Argument => {
                out.extend_from_slice(bytes)
            }
            Spelling::Uri | Spelling::Path => escape::encode(out, bytes, PLUS),
            _ => escape::encode(out, bytes, FORM),
        }
        Ok(())
    })?;

    // Browsers send a space as "+", and a comma as "%2C": decode first, then split.
    let text = decode_field(&text);
    let items = text.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
    distinct(
        items.map(|bytes| Value { bytes, spelling: Spelling::Item }),
        memchr::memchr_iter(b',', &text).count() + 1,
        most,
    )
}

/// If the list is one `fanout_set` variable and nothing else, returns that variable's index.
pub fn only_set(list: &Template) -> Option<usize> {
    if let [Piece::Slot(Slot::Set(set))] = *list.pieces() { Some(set) } else { None }
}

fn of_array(elements: &[Element], most: usize) -> Result<Vec<Keyed>, Error> {
    let values = elements.iter().map(|it| Value::from(&it.value));
    let Some(indices) = elements.iter().map(|it| it.index).collect::<Option<Vec<_>>>() else {
        return distinct(values, elements.len(), most);
    };
    if elements.len() > most {
        return Err(Error::TooManyItems);
    }

    let keyed = |(index, value): (usize, _)| {
        let number = NonZeroU32::new(index as u32 + 1);
        (index.to_string().into(), Item { number, ..Item::new(value) })
    };
    Ok(indices.into_iter().zip(values).map(keyed).collect())
}

/// There are `count` items, with the repeated ones.
fn distinct<'a>(
    items: impl Iterator<Item = Value<'a>>,
    count: usize,
    most: usize,
) -> Result<Vec<Keyed>, Error> {
    let mut seen = HashSet::with_capacity_and_hasher(count.min(most), Default::default());
    let items = items.filter(|item| !item.bytes.is_empty() && seen.insert(item.bytes));
    let items = Vec::from_iter(items.take(most.saturating_add(1)));
    if items.len() > most {
        return Err(Error::TooManyItems);
    }
    Ok(items.into_iter().map(|item| (key(item.bytes, &seen), Item::new(item))).collect())
}

/// A key must be UTF-8, so other bytes stay percent-encoded. Where that spells another item, a
/// comma tells them apart: a list that can hold such bytes was split at its commas.
fn key(item: &[u8], all: &HashSet<&[u8]>) -> Rc<str> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

    if let Ok(text) = std::str::from_utf8(item) {
        return text.into();
    }
    let key = percent_encode(item, ESCAPED).to_string();
    if all.contains(key.as_bytes()) { key + "," } else { key }.into()
}
