//! The posted document, and what holds between its items.

use std::rc::Rc;

use bytes::Bytes;
use foldhash::HashMap;

use super::error::{Error, ItemError};
use super::item::{self, Item};
use super::outline::{self, Members};
use crate::engine::find_cycle;
use crate::slices;

/// Names that OData reserves after a `$`; they never refer to an item.
const SYSTEM_RESOURCES: [&str; 6] = ["all", "batch", "entity", "id", "metadata", "root"];

/// Reads a batch, or says which item is wrong and why.
pub async fn parse(text: Bytes, max_items: usize) -> Result<Vec<Item>, Error> {
    let requests = outline::read(&text, max_items).await?;
    let mut items = Vec::with_capacity(requests.len());

    for (index, members) in requests.iter().enumerate() {
        let id = item::id(members).await.map_err(|cause| Error::Nameless { index, cause })?;
        items.push(Item::new(&id, members).await.map_err(|cause| blame(index, &id, cause))?);
    }

    link(&mut items, &requests).await?;
    match find_cycle(items.len(), |index| &items[index].after) {
        Some(index) => Err(blame(index, &items[index].id, ItemError::Cycle)),
        None => Ok(items),
    }
}

/// Turns the ids that each item depends on into positions.
async fn link(items: &mut [Item], requests: &[Members]) -> Result<(), Error> {
    let mut positions = HashMap::default();
    for (index, item) in items.iter().enumerate() {
        if let Some(first) = positions.insert(item.id.clone(), index) {
            return Err(blame(index, &item.id, ItemError::DuplicateId(first)));
        }
        slices::spend(item.id.len()).await;
    }

    for (index, (item, members)) in items.iter_mut().zip(requests).enumerate() {
        let after = after(&item.url, members, &positions).await;
        item.after = after.map_err(|cause| blame(index, &item.id, cause))?;
    }
    Ok(())
}

async fn after(
    url: &str,
    members: &Members,
    positions: &HashMap<Rc<str>, usize>,
) -> Result<Vec<usize>, ItemError> {
    if let Some(id) = reference(url).filter(|&id| positions.contains_key(id)) {
        return Err(ItemError::Reference(id.into()));
    }

    let mut after = Vec::new();
    for id in item::depends_on(members).await? {
        let id = id?;
        after.push(*positions.get(&*id).ok_or(ItemError::UnknownId(id))?);
        slices::spend(128).await;
    }
    after.sort_unstable();
    after.dedup();
    after.shrink_to_fit();
    Ok(after)
}

/// The `1` of `$1/orders`, which in OData stands for the entity that item 1 returned.
fn reference(url: &str) -> Option<&str> {
    let name = url.strip_prefix('$')?.split(['/', '?']).next()?;
    (!SYSTEM_RESOURCES.contains(&name)).then_some(name)
}

fn blame(index: usize, id: &str, cause: ItemError) -> Error {
    match cause {
        ItemError::Memory(full) => Error::Memory(full),
        _ => Error::Item { index, id: id.into(), cause },
    }
}
