//! Gets the responses for the items of a chunk.

use std::cell::RefCell;
use std::rc::Rc;

use super::attempt::SharedAttempt;
use super::fetch::{NEED_COST, fetch};
use super::fetcher::Fetcher;
use super::need::Need;
use super::one::MakeRequest;
use super::split::Splitter;
use crate::attempt::chunk::Chunk;
use crate::attempt::filter::{self, Stage};
use crate::attempt::state::{Attempt, TaskInput};
use crate::location::{Fetching, Split};
use crate::request::list::Item;
use crate::response::{AttemptResult, Response};
use crate::slices;

/// Gives each item of a chunk its outcome. The result is only for the decision about a retry: it is
/// that of an item which has failed, and if possible of one that is worth a retry.
pub(super) async fn fetch_items(
    fetcher: Fetcher,
    attempt: &Rc<Attempt>,
    chunk: &Chunk,
    (fetching, split): (&Fetching, &'static Split),
    make_request: impl MakeRequest,
) -> AttemptResult {
    let worst = RefCell::new(Ok(Response { ok: true, ..Response::default() }.into()));
    let done = async |need: Need, mut result: AttemptResult| {
        if let Ok(response) = &mut result {
            result = filter::apply(&need.attempt, Stage::Take, response).await.and(result);
        }
        if urgency(fetching, &result) > urgency(fetching, &worst.borrow()) {
            *worst.borrow_mut() = result.clone();
        }
        let distance = (need.attempt.task - attempt.task) as u32;
        let position = chunk.distances.binary_search(&distance).map_or(0, |it| it + 1);
        let result = result.map_err(|failure| failure.at(need.attempt.server()));
        chunk.items[position].outcome.replace(Some(result.into()));
    };

    let mut missing = Vec::new();
    for (item, &distance) in chunk.items.iter().zip([&0].into_iter().chain(&chunk.distances)) {
        if !item.is_settled() {
            item.outcome.take();
            let mut need = Need::new(
                fetcher,
                attempt.for_item(item, distance),
                chunk.sample.clone(),
                item.key,
            );
            if let Some(result) = need.look_up().await {
                done(need, result).await;
                attempt.deadline.suspend(slices::spend(NEED_COST)).await;
            } else {
                // A pause here would let the item reach the cache unnoticed, and be asked for twice.
                slices::add(NEED_COST);
                need.join();
                missing.push(need);
            }
        }
    }

    let start = |needs: &[Need]| {
        let items = Item::chunk(needs.iter().filter_map(|need| need.attempt.input.item()));
        let request = make_request(&TaskInput::Item(items.clone()), None)?;
        let splitter = Splitter::new(attempt, &split.call, items);
        Ok(SharedAttempt::start(
            fetcher.client,
            attempt,
            request,
            chunk.sample.clone(),
            Some(splitter),
        ))
    };
    if !missing.is_empty() {
        Box::pin(fetch(attempt, missing, start, done)).await;
    }
    worst.into_inner()
}

fn urgency(fetching: &Fetching, result: &AttemptResult) -> u8 {
    match result {
        Ok(response) if response.settles_item() => 0,
        _ => 1 + u8::from(fetching.retries.covers(result)),
    }
}
