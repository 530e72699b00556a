//! `chunk=`: makes the tasks of a list whose items go several to a request.

use std::rc::Rc;

use super::seam::Source;
use crate::attempt::{Chunk, ChunkItem, Fetcher, JobContext, TaskInput};
use crate::cache::Key;
use crate::engine::NewTask;
use crate::location::{Fetching, Split};
use crate::request::Request;
use crate::request::list::Item;
use crate::response::{Failure, Outcome};
use crate::{runtime, slices};

/// Making the key of an item and looking for it count as this many bytes of work.
const ITEM_COST: usize = 1024;

/// Returns one task for each chunk of `tasks`. `name` makes its key from its index.
pub fn whole(
    tasks: &[NewTask<TaskInput>],
    size: usize,
    name: impl Fn(Rc<str>) -> Rc<str>,
) -> Vec<NewTask<TaskInput>> {
    let task = |(tasks, index): (&[NewTask<TaskInput>], u32)| {
        let items = tasks.iter().filter_map(|task| task.input.as_ref()?.item());
        let input = Some(TaskInput::Item(Item::chunk(items)));
        NewTask { key: name(index.to_string().into()), index: Some(index), input }
    };
    tasks.chunks(size).zip(0..).map(task).collect()
}

/// Gives the items of `tasks` to a few of them, which get the results for the others too.
///
/// The items that are in the cache have chunks of their own, and so have those that other tasks have
/// asked for. So neither kind takes a place in a request, or waits for one.
pub async fn split(
    source: &impl Source,
    (job, fetcher): (&JobContext, Fetcher),
    (fetching, split): (&Fetching, &Split),
    tasks: &mut [NewTask<TaskInput>],
) -> Result<(), Failure> {
    let sample = TaskInput::Item(Item::sample());
    let request = source.request(fetching.group, &sample)?;
    let common = common_key(job, fetching, split, &request, &sample).await;

    let (mut cached, mut under_way, mut missing) =
        (Vec::with_capacity(tasks.len()), Vec::new(), Vec::new());
    let (has_shortcut, now) =
        (Fetcher::has_shortcut(job, source.handling(fetching.group)), runtime::now());
    for (position, task) in tasks.iter_mut().enumerate() {
        let Some(TaskInput::Item(item)) = task.input.take() else {
            unreachable!("a list has items")
        };
        let key = common.map(|key| key.with((item.value().spelling as u8, item.value().bytes)));
        let hit = key
            .filter(|_| has_shortcut)
            .and_then(|key| fetcher.hit_by_key(job, key, &request, now));
        let kind = match key {
            _ if hit.is_some() => &mut cached,
            Some(key) if fetcher.is_cached(fetching, key, &request, now) => &mut cached,
            Some(key) if fetcher.is_under_way(fetching, key) => &mut under_way,
            _ => &mut missing,
        };
        let (cost, outcome) =
            (ITEM_COST + item.value().bytes.len(), hit.map(Outcome::Responded).into());
        kind.push((position, ChunkItem { name: task.key.clone(), item, key, outcome }));
        slices::spend(cost).await;
    }

    for kind in [cached, under_way, missing] {
        let mut rest = kind.into_iter();
        while let Some(&(first, _)) = rest.as_slice().first() {
            let others = rest.as_slice().iter().take(split.size).skip(1);
            let distances = others.map(|(position, _)| (position - first) as u32).collect();
            let items = rest.by_ref().take(split.size).map(|(_, item)| item).collect();
            let chunk =
                Chunk { items, distances, sample: request.clone(), whole: Default::default() };
            tasks[first].input = Some(TaskInput::Chunk(chunk.into()));
        }
    }
    Ok(())
}

/// Returns what the keys of all items have in common. That includes the variables of the program.
async fn common_key(
    job: &JobContext,
    fetching: &Fetching,
    split: &Split,
    request: &Request,
    sample: &TaskInput,
) -> Option<Key> {
    let scope = job.scope(sample.item());
    let mut key = Fetcher::key(job, fetching.sharing.as_ref()?, request, &scope, None).await?;
    for slot in split.call.slots() {
        let value = job.input(slot, sample.item()).into_text();
        key = key.with(value.as_ref().map(|&(_, is_json)| is_json));
        key.id = key.id.with_text(&value.unwrap_or_default().0).await;
    }
    Some(key)
}
