//! The items of `fanout_map`.

use std::cell::OnceCell;
use std::num::NonZeroU32;
use std::rc::Rc;

use foldhash::HashSet;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::error::Error;
use super::escape;
use super::template::{Piece, Scope, Slot, Template};
use super::value::{Spelling, Value, decode_field};
use crate::json::{Element, Picked};

#[derive(Clone, Debug)]
pub struct Item {
    bytes: Rc<[u8]>,
    spelling: Spelling,
    /// Its place in an array of objects, from 1. Only the items of such an array can be equal.
    pub number: Option<NonZeroU32>,
    /// See `Scope::fields`. Behind a thin pointer, since every queued task holds an item.
    pub fields: Option<Rc<Vec<OnceCell<Picked>>>>,
}

/// An item behind its key in the report.
pub type Keyed = (Rc<str>, Item);

impl Item {
    fn new(Value { bytes, spelling }: Value) -> Self {
        Self { bytes: bytes.into(), spelling, number: None, fields: None }
    }

    /// Its text, if it is JSON other than a string.
    pub fn json(&self) -> Option<&[u8]> {
        (self.spelling == Spelling::Json).then_some(&self.bytes)
    }

    pub fn value(&self) -> Value<'_> {
        Value { bytes: &self.bytes, spelling: self.spelling }
    }
}

/// The items of `list`, in order, unless there are more than `most`.
pub fn items(list: &Template, scope: &Scope, most: usize) -> Result<Vec<Keyed>, Error> {
    const PLUS: &AsciiSet = &AsciiSet::EMPTY.add(b'+');
    const FORM: &AsciiSet = &PLUS.add(b'%');

    if let Some(elements) = only_set(list).and_then(|set| scope.sets[set].elements.get()) {
        return of_array(elements.as_ref().ok_or(Error::TooManyItems)?, most);
    }

    // All is made a form's value first, so that each part is decoded exactly once.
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
    distinct(items.map(|bytes| Value { bytes, spelling: Spelling::Item }), most)
}

/// The `fanout_set` value that is the whole of a list.
pub fn only_set(list: &Template) -> Option<usize> {
    if let [Piece::Slot(Slot::Set(set))] = *list.pieces() { Some(set) } else { None }
}

fn of_array(elements: &[Element], most: usize) -> Result<Vec<Keyed>, Error> {
    let values = elements
        .iter()
        .map(|Element { value, .. }| Value { bytes: &value.text, spelling: Spelling::of(value) });
    let Some(indices) = elements.iter().map(|it| it.index).collect::<Option<Vec<_>>>() else {
        return distinct(values, most);
    };

    let keyed = |(index, value): (usize, _)| {
        (
            index.to_string().into(),
            Item { number: NonZeroU32::new(index as u32 + 1), ..Item::new(value) },
        )
    };
    (elements.len() <= most)
        .then(|| indices.into_iter().zip(values).map(keyed).collect())
        .ok_or(Error::TooManyItems)
}

fn distinct<'a>(items: impl Iterator<Item = Value<'a>>, most: usize) -> Result<Vec<Keyed>, Error> {
    let mut seen = HashSet::default();
    let items: Vec<_> = items
        .filter(|item| !item.bytes.is_empty() && seen.insert(item.bytes))
        .take(most.saturating_add(1))
        .collect();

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
