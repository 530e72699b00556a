//! The three kinds of attempt that have no request of their own: for one response, for the items of a
//! chunk, and for a page.

use std::rc::Rc;

use super::fetcher::Fetcher;
use super::items::fetch_items;
use super::one::{MakeRequest, fetch_one, key_of};
use super::page::fetch_page;
use crate::attempt::filter::{self, Stage};
use crate::attempt::state::{Attempt, TaskInput};
use crate::location::Fetching;
use crate::response::AttemptResult;

pub async fn run(
    fetcher: Fetcher,
    attempt: Rc<Attempt>,
    fetching: &'static Fetching,
    make_request: impl MakeRequest,
) -> AttemptResult {
    let mut response = match (&attempt.input, &fetching.split, &fetching.paging) {
        (TaskInput::Chunk(chunk), Some(split), _) => {
            return Box::pin(fetch_items(
                fetcher,
                &attempt,
                chunk,
                (fetching, split),
                make_request,
            ))
            .await;
        }
        (_, _, Some(paging)) => {
            Box::pin(fetch_page(fetcher, &attempt, fetching, paging, make_request)).await?
        }
        (input, ..) => {
            let request = make_request(input, None)?;
            let key = key_of(&attempt, fetching, &request, None).await;
            fetch_one(fetcher, &attempt, request, key).await?
        }
    };
    if !response.has_next_page {
        filter::apply(&attempt, Stage::Take, &mut response).await?;
    }
    Ok(response)
}
