//! The posted document, and what holds between its items.

use std::collections::HashMap;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::error::{Error, ItemError};
use super::item::{Item, Members};
use crate::engine::find_cycle;
use crate::json;

/// Names that OData reserves after a `$`; they never refer to an item.
const SYSTEM_RESOURCES: [&str; 6] = ["all", "batch", "entity", "id", "metadata", "root"];

/// Reads a batch, or says which item is wrong and why.
pub fn parse(body: &[u8], max_items: usize) -> Result<Vec<Item>, Error> {
    // Counting takes no memory, where a list of tiny elements would take eight times the body.
    let count = requests::<IgnoredAny>(body)?.len();
    if count > max_items {
        return Err(Error::TooMany { count, limit: max_items });
    }

    let requests = requests::<&RawValue>(body)?;
    let mut items = Vec::with_capacity(requests.len());
    let mut depends_on = Vec::with_capacity(requests.len());
    for (index, request) in requests.into_iter().enumerate() {
        let nameless = |cause| Error::Nameless { index, cause };
        let members = Members::read(request).map_err(nameless)?;
        let id = members.id().map_err(nameless)?;
        let named = |cause| blame(index, &id, cause);

        items.push(members.item(&id).map_err(named)?);
        depends_on.push(members.depends_on().map_err(named)?);
    }

    link(&mut items, &depends_on)?;
    Ok(items)
}

/// Turns the ids that each item depends on into positions.
fn link(items: &mut [Item], depends_on: &[Vec<String>]) -> Result<(), Error> {
    let mut positions = HashMap::with_capacity(items.len());
    for (index, item) in items.iter().enumerate() {
        if let Some(first) = positions.insert(item.id.clone(), index) {
            return Err(blame(index, &item.id, ItemError::DuplicateId(first)));
        }
    }

    for (index, (item, ids)) in items.iter_mut().zip(depends_on).enumerate() {
        if let Some(id) = reference(&item.url).filter(|&id| positions.contains_key(id)) {
            return Err(blame(index, &item.id, ItemError::Reference(id.into())));
        }

        for id in ids {
            let unknown = || blame(index, &item.id, ItemError::UnknownId(id.clone()));
            item.after.push(*positions.get(id.as_str()).ok_or_else(unknown)?);
        }
        item.after.sort_unstable();
        item.after.dedup();
    }

    match find_cycle(items.len(), |index| &items[index].after) {
        Some(index) => Err(blame(index, &items[index].id, ItemError::Cycle)),
        None => Ok(()),
    }
}

/// The `1` of `$1/orders`, which in OData stands for the entity that item 1 returned.
fn reference(url: &str) -> Option<&str> {
    let name = url.strip_prefix('$')?.split(['/', '?']).next()?;
    (!SYSTEM_RESOURCES.contains(&name)).then_some(name)
}

fn blame(index: usize, id: &str, cause: ItemError) -> Error {
    Error::Item { index, id: id.into(), cause }
}

fn requests<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<Vec<T>, Error> {
    #[derive(serde::Deserialize)]
    struct Document<T> {
        #[serde(alias = "Requests")]
        requests: Requests<T>,
    }

    let body = json::without_bom(body);

    // serde would also fill a struct from an array.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Error::NoObject);
    }

    Ok(serde_json::from_slice::<Document<T>>(body)?.requests.0)
}

/// A `Vec` whose syntax errors say which element they are in.
struct Requests<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Requests<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Requests(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Requests<T> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("\"requests\" to be an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<Self, A::Error> {
        loop {
            match array.next_element() {
                Ok(Some(request)) => self.0.push(request),
                Ok(None) => return Ok(self),
                Err(error) => {
                    let index = self.0.len();
                    return Err(de::Error::custom(format_args!("requests[{index}]: {error}")));
                }
            }
        }
    }
}
