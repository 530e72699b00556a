//! The items of `fanout_map`.

use std::collections::HashSet;
use std::rc::Rc;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use super::error::Error;
use super::escape;
use super::template::{Piece, Scope, Slot, Template};
use super::value::{Spelling, Value};
use crate::json::Picked;

#[derive(Clone, Debug)]
pub struct Item {
    bytes: Rc<[u8]>,
    spelling: Spelling,
}

/// An item behind its key in the report.
pub type Keyed = (Rc<str>, Item);

impl Item {
    pub fn value(&self) -> Value<'_> {
        Value { bytes: &self.bytes, spelling: self.spelling }
    }
}

/// The distinct items of `list`, in order, unless there are more than `most`.
pub fn items(list: &Template, scope: &Scope, most: usize) -> Result<Vec<Keyed>, Error> {
    const PLUS: &AsciiSet = &AsciiSet::EMPTY.add(b'+');
    const FORM: &AsciiSet = &PLUS.add(b'%');

    if let [Piece::Slot(Slot::Set(index))] = list.pieces() {
        if let Some(elements) = scope.picked(*index)?.elements() {
            let item =
                |it: Picked| Item { spelling: Spelling::of(&it), bytes: it.text.as_bytes().into() };
            return distinct(elements.map(item), most);
        }
    }

    // All is made a form's value first, so that each part is decoded exactly once.
    let mut text = list.render_with(scope, |out, Value { bytes, spelling }, _| {
        match spelling {
            Spelling::Text | Spelling::Header | Spelling::Query => out.extend_from_slice(bytes),
            Spelling::Uri | Spelling::Path => escape::encode(out, bytes, PLUS),
            _ => escape::encode(out, bytes, FORM),
        }
        Ok(())
    })?;

    // Browsers send a space as "+", and a comma as "%2C": decode first, then split.
    text.iter_mut().filter(|byte| **byte == b'+').for_each(|byte| *byte = b' ');
    let text: Vec<u8> = percent_decode(&text).collect();
    let item = |text: &[u8]| Item { bytes: text.trim_ascii().into(), spelling: Spelling::Item };
    distinct(text.split(|&byte| byte == b',').map(item), most)
}

fn distinct(items: impl Iterator<Item = Item>, most: usize) -> Result<Vec<Keyed>, Error> {
    let mut seen = HashSet::with_capacity(most.min(128));
    let items: Vec<Item> = items
        .filter(|item| !item.bytes.is_empty() && seen.insert(item.bytes.clone()))
        .take(most.saturating_add(1))
        .collect();

    if items.len() > most {
        return Err(Error::TooManyItems);
    }
    Ok(items.into_iter().map(|item| (key(&item.bytes, &seen), item)).collect())
}

/// A key must be UTF-8, so other bytes stay percent-encoded. Where that spells another item, a
/// comma tells them apart: a list that can hold such bytes was split at its commas.
fn key(item: &[u8], all: &HashSet<Rc<[u8]>>) -> Rc<str> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

    if let Ok(text) = std::str::from_utf8(item) {
        return text.into();
    }
    let key = percent_encode(item, ESCAPED).to_string();
    if all.contains(key.as_bytes()) { key + "," } else { key }.into()
}
