//! The items of `fanout_map`.

use std::collections::HashSet;
use std::rc::Rc;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use super::error::Error;
use super::target;
use super::template::{Piece, Scope, Slot, Template};

pub type Item = Rc<[u8]>;
/// An item behind its key in the report.
pub type Keyed = (Rc<str>, Item);

/// What decoding would change in a value that is decoded already.
const FORM: &AsciiSet = &AsciiSet::EMPTY.add(b'%').add(b'+');

/// The distinct items of `list`, in order, unless there are more than `most`.
pub fn items(list: &Template, scope: &Scope, most: usize) -> Result<Vec<Keyed>, Error> {
    if let [Piece::Slot(Slot::Set(index))] = list.pieces() {
        if let Some(elements) = scope.picked(*index)?.elements() {
            return distinct(elements.map(|element| element.as_bytes().into()), most);
        }
    }

    let mut text = list.render_with(scope, |out, slot, value| {
        match slot.is_data() {
            true => target::encode(out, value, FORM),
            false => out.extend_from_slice(value),
        }
        Ok(())
    })?;

    // Browsers send a space as "+", and a comma as "%2C": decode first, then split.
    text.iter_mut().filter(|byte| **byte == b'+').for_each(|byte| *byte = b' ');
    let text: Vec<u8> = percent_decode(&text).collect();
    distinct(text.split(|&byte| byte == b',').map(|item| item.trim_ascii().into()), most)
}

fn distinct(items: impl Iterator<Item = Item>, most: usize) -> Result<Vec<Keyed>, Error> {
    let mut seen = HashSet::with_capacity(most.min(128));
    let items: Vec<Item> = items
        .filter(|item| !item.is_empty() && seen.insert(item.clone()))
        .take(most.saturating_add(1))
        .collect();

    if items.len() > most {
        return Err(Error::TooManyItems);
    }
    Ok(items.into_iter().map(|item| (key(&item, &seen), item)).collect())
}

/// A key must be UTF-8, so other bytes stay percent-encoded. Where that spells another item, a
/// comma tells them apart: a list that can hold such bytes was split at its commas.
fn key(item: &[u8], all: &HashSet<Item>) -> Rc<str> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

    if let Ok(text) = std::str::from_utf8(item) {
        return text.into();
    }
    let key = percent_encode(item, ESCAPED).to_string();
    if all.contains(key.as_bytes()) { key + "," } else { key }.into()
}
