//! Reads the posted document, and checks the references between its items.

use std::rc::Rc;

use bytes::Bytes;
use foldhash::{HashMap, HashMapExt};

use super::bounds::Dialect;
use super::error::{Error, ItemError};
use super::item::{self, BatchItem};
use super::outline::{self, Members};
use crate::engine::find_cycle;
use crate::proto::Header;
use crate::slices;

/// Names that OData reserves after a `$`; they never refer to an item.
const SYSTEM_RESOURCES: [&str; 6] = ["all", "batch", "entity", "id", "metadata", "root"];

/// Reads a batch, or says which item is wrong and why.
pub async fn parse(
    text: Bytes,
    max_items: usize,
    dialect: Dialect,
) -> Result<Vec<BatchItem>, Error> {
    let requests = outline::read(&text, max_items).await?;
    let mut items = Vec::with_capacity(requests.len());

    for (index, members) in requests.iter().enumerate() {
        let id = item::id(members).map_err(|cause| Error::Nameless { index, cause })?;
        let item = BatchItem::new(&id, members, &text, dialect).await;
        items.push(item.map_err(|cause| item_error(index, &id, cause))?);
        slices::spend(1024).await;
    }

    let positions = positions(&items).await?;
    for (index, (item, members)) in items.iter_mut().zip(&requests).enumerate() {
        link(item, members, &positions)
            .await
            .map_err(|cause| item_error(index, &item.id, cause))?;
    }

    match find_cycle(items.len(), |index| &items[index].after) {
        Some(index) => Err(item_error(index, &items[index].id, ItemError::Cycle)),
        None => Ok(items),
    }
}

/// The item that each id, and each `atomicityGroup`, stands for.
type Positions = HashMap<Rc<str>, usize>;

async fn positions(items: &[BatchItem]) -> Result<Positions, Error> {
    let mut positions = Positions::with_capacity(items.len());
    for (index, item) in items.iter().enumerate() {
        if let Some(first) = positions.insert(item.id.clone(), index) {
            return Err(item_error(index, &item.id, ItemError::DuplicateId(first)));
        }
        slices::spend(item.id.len()).await;
    }

    for (index, item) in items.iter().enumerate() {
        let Some(group) = &item.group else { continue };
        // Nothing here could undo one request when another fails.
        if let Some(other) = positions.insert(group.clone(), index).filter(|&it| it != index) {
            let cause = ItemError::SharedGroup { name: group.to_string(), other };
            return Err(item_error(index, &item.id, cause));
        }
        slices::spend(group.len()).await;
    }
    Ok(positions)
}

/// Turns the names that an item depends on, and refers to, into positions.
async fn link(
    item: &mut BatchItem,
    members: &Members<'_>,
    positions: &Positions,
) -> Result<(), ItemError> {
    for id in item::depends_on(members)? {
        let id = id?;
        item.after.push(*positions.get(&*id).ok_or_else(|| ItemError::UnknownId(id.into()))?);
        slices::spend(128).await;
    }
    item.after.sort_unstable();
    item.after.dedup();
    item.after.shrink_to_fit();

    let position = |name: Option<&str>| match name.and_then(|it| positions.get_key_value(it)) {
        Some((name, at)) if !item.after.contains(at) => Err(ItemError::Reference(name.to_string())),
        found => Ok(found.map(|(_, &at)| at)),
    };
    let condition = item.headers.get("if-match").map(Header::text).unwrap_or_default();
    item.location_of = position(reference(&item.url).map(|(name, _)| name))?;
    item.etag_of = position(condition.strip_prefix('$'))?;
    Ok(())
}

/// Splits a URL such as `$1/orders` into `1` and `/orders`.
pub(super) fn reference(url: &str) -> Option<(&str, &str)> {
    let url = url.strip_prefix('$')?;
    let (name, rest) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
    (!SYSTEM_RESOURCES.contains(&name)).then_some((name, rest))
}

fn item_error(index: usize, id: &str, cause: ItemError) -> Error {
    match cause {
        ItemError::Memory(full) => Error::Memory(full),
        _ => Error::Item { index, id: id.into(), cause },
    }
}
