//! The three kinds of attempt that have no request of their own: for one response, for the items of a
//! chunk, and for a page.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;

use super::attempt::SharedAttempt;
use super::fetch::fetch;
use super::fetcher::Fetcher;
use super::need::Need;
use super::split::Splitter;
use crate::attempt::chunk::Chunk;
use crate::attempt::filter::{self, Stage};
use crate::attempt::state::{Attempt, TaskInput};
use crate::attempt::values::Subject;
use crate::json::Picked;
use crate::location::{Fetching, NextPage, Paging, Split};
use crate::memory::Buffer;
use crate::program::{Error, Json, VariableText};
use crate::request::list::Item;
use crate::request::{Page, Request, Scope};
use crate::response::{AttemptResult, Cause, Failure, Response};
use crate::slices;

/// Taking one item from the cache counts as this many bytes of work.
const ITEM_COST: usize = 1024;

/// Makes the request for a task's input, and for one of its pages.
pub trait MakeRequest: Fn(&TaskInput, Option<&Page>) -> Result<Rc<Request>, Failure> {}

impl<F: Fn(&TaskInput, Option<&Page>) -> Result<Rc<Request>, Failure>> MakeRequest for F {}

pub async fn run(
    fetcher: Fetcher,
    attempt: Rc<Attempt>,
    fetching: &'static Fetching,
    make_request: impl MakeRequest,
) -> AttemptResult {
    let mut response = match (&attempt.input, &fetching.split, &fetching.paging) {
        (TaskInput::Chunk(chunk), Some(split), _) => {
            return Box::pin(fetch_items(fetcher, &attempt, chunk, split, make_request)).await;
        }
        (_, _, Some(paging)) => {
            Box::pin(fetch_page(fetcher, &attempt, fetching, paging, make_request)).await?
        }
        (input, ..) => {
            fetch_one(fetcher, &attempt, fetching, make_request(input, None)?, None).await?
        }
    };
    if !response.has_next_page {
        filter::apply(&attempt, Stage::Take, &mut response).await?;
    }
    Ok(response)
}

/// Returns the judged response to `request`.
async fn fetch_one(
    fetcher: Fetcher,
    attempt: &Rc<Attempt>,
    fetching: &Fetching,
    request: Rc<Request>,
    cursor: Option<&Picked>,
) -> AttemptResult {
    let (job, peer) = (&attempt.job, attempt.input.peer().map(Rc::as_ref));
    let key = match &fetching.sharing {
        Some(sharing) => {
            let scope = Scope { cursor, ..job.scope(attempt.input.item()) };
            Fetcher::key(job, sharing, &request, &scope, peer).await
        }
        None => None,
    };
    attempt.note(|log| log.request = Some(request.label().into()));
    let mut need = Need::new(fetcher, attempt.clone(), request, key);
    if let Some(result) = need.look_up().await {
        attempt.deadline.stop();
        return result;
    }

    let start = |needs: &[Need]| {
        let request = &needs[0].request;
        Ok(SharedAttempt::start(fetcher.client, attempt, request.clone(), request.clone(), None))
    };
    let mut own = None;
    Box::pin(fetch(attempt, vec![need], 1, start, async |_, result| own = Some(result))).await;
    own.expect("each need gets a result")
}

/// Gives each item of a chunk its outcome. The result is only for the decision about a retry: it is
/// that of the item which has fared worst.
async fn fetch_items(
    fetcher: Fetcher,
    attempt: &Rc<Attempt>,
    chunk: &Chunk,
    split: &'static Split,
    make_request: impl MakeRequest,
) -> AttemptResult {
    let worst = RefCell::new(Ok(Response { ok: true, ..Response::default() }.into()));
    let done = async |need: Need, mut result: AttemptResult| {
        if let Ok(response) = &mut result {
            result = filter::apply(&need.attempt, Stage::Take, response).await.and(result);
        }
        if severity(&result) > severity(&worst.borrow()) {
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
                attempt.deadline.suspend(slices::spend(ITEM_COST)).await;
            } else {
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
        Box::pin(fetch(attempt, missing, split.size, start, done)).await;
    }
    worst.into_inner()
}

fn severity(result: &AttemptResult) -> u16 {
    match result {
        Ok(response) if response.settles_item() => 0,
        Ok(response) => response.head.status.as_u16(),
        Err(_) => u16::MAX,
    }
}

/// Gets one more page. After the last one, it returns the response that has them all.
async fn fetch_page(
    fetcher: Fetcher,
    attempt: &Rc<Attempt>,
    fetching: &Fetching,
    paging: &Paging,
    make_request: impl MakeRequest,
) -> AttemptResult {
    let shared = attempt.pages.get_or_init(Rc::default);
    let (own, is_retry) =
        (shared.borrow().next.clone(), shared.borrow().attempts < attempt.earlier);
    if !is_retry {
        // The server of the last page is as good as any other.
        attempt.selection.take();
    }
    let request = make_request(&attempt.input, own.as_ref())?;
    let mut page =
        fetch_one(fetcher, attempt, fetching, request.clone(), own.as_ref().and_then(Page::cursor))
            .await?;
    if !page.ok {
        return Ok(page);
    }
    let next = next_page(attempt, paging, &page, &request).await?;
    let value = page_as_json(attempt, paging, &page).await?;
    // From here on, the body counts against `fanout_max_buffered` as a part of the array.
    page.body = Default::default();

    // If this fails, a retry begins with the first page.
    let mut pages = shared.take();
    pages.add(&page, value, &attempt.job.budget).await?;
    let Some(next) = next else { return pages.finish(&page) };
    pages.turn_to(next, &request, paging.max_pages).await?;
    (pages.attempts, page.has_next_page) = (attempt.earlier + 1, true);
    shared.replace(pages);
    Ok(page)
}

async fn next_page(
    attempt: &Attempt,
    paging: &Paging,
    page: &Response,
    request: &Request,
) -> Result<Option<Page>, Failure> {
    let call = match &paging.next {
        NextPage::Link(allowed) => return Ok(Page::linked(&page.head.headers, request, allowed)?),
        NextPage::Program(call) => call,
    };
    let (text, is_string) = match attempt.job.run(call, Subject::of(attempt, page)).await {
        Err(Error::Failed(_)) => {
            return Err(Failure::new(Cause::Protocol, "the program of next= failed"));
        }
        value => match value? {
            VariableText::String(text) if !text.is_empty() => (text, true),
            VariableText::Json(text) if text != b"false" => (text, false),
            _ => return Ok(None),
        },
    };
    Ok(Some(Page::Cursor(Picked { text: Buffer::try_from(text)?.freeze(), is_string })))
}

/// Returns the value that a program would see of a page, or `null` if the page has no body.
async fn page_as_json(
    attempt: &Attempt,
    paging: &Paging,
    page: &Response,
) -> Result<Bytes, Failure> {
    if page.body.is_empty() {
        return Ok(Bytes::from_static(b"null"));
    } else if let Some(value) = page.json().await {
        return Ok(page.body.to_bytes().slice_ref(value));
    }
    let Json(text) = attempt.job.run(&paging.identity, Subject::of(attempt, page)).await?;
    Ok(Buffer::try_from(text)?.freeze())
}
