//! Gets one page of a list, and finds out which comes next.

use std::rc::Rc;

use bytes::Bytes;

use super::fetcher::Fetcher;
use super::one::{MakeRequest, fetch_one, key_of};
use crate::attempt::state::Attempt;
use crate::attempt::values::Subject;
use crate::json::Picked;
use crate::location::{Fetching, NextPage, Paging};
use crate::memory::Buffer;
use crate::program::{Error, Json, VariableText};
use crate::request::{Origin, Page, Request};
use crate::response::{AttemptResult, Cause, Failure, Response};

/// Gets one more page. After the last one, it returns the response that has them all.
pub(super) async fn fetch_page(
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
    let home = shared.borrow_mut().home.get_or_insert_with(|| request.origin.clone()).clone();
    let key = key_of(attempt, fetching, &request, own.as_ref().and_then(Page::cursor)).await;
    let mut page = fetch_one(fetcher, attempt, request.clone(), key).await?;
    if !page.ok {
        return Ok(page);
    }

    // A page that leads nowhere must not stay in the cache, where it would fail every later task.
    let next = next_page(attempt, paging, &page, &request, &home).await.inspect_err(|_| {
        if let Some((cache, key)) = fetcher.cache(fetching).zip(key) {
            cache.remove(key.variant(&page.head.headers, &request));
        }
    })?;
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
    home: &Rc<Origin>,
) -> Result<Option<Page>, Failure> {
    let call = match &paging.next {
        NextPage::Link(allowed) => {
            return Ok(Page::linked(&page.head.headers, request, home, allowed)?);
        }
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
