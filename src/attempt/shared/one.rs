//! Gets the response to one request.

use std::rc::Rc;

use super::attempt::SharedAttempt;
use super::fetch::fetch;
use super::fetcher::Fetcher;
use super::need::Need;
use crate::attempt::state::{Attempt, TaskInput};
use crate::cache::Key;
use crate::json::Picked;
use crate::location::Fetching;
use crate::request::{Page, Request, Scope};
use crate::response::{AttemptResult, Failure};

/// Makes the request for a task's input, and for one of its pages.
pub trait MakeRequest: Fn(&TaskInput, Option<&Page>) -> Result<Rc<Request>, Failure> {}

impl<F: Fn(&TaskInput, Option<&Page>) -> Result<Rc<Request>, Failure>> MakeRequest for F {}

/// Returns the key of an attempt's request, if its response may be shared.
pub(super) async fn key_of(
    attempt: &Attempt,
    fetching: &Fetching,
    request: &Request,
    cursor: Option<&Picked>,
) -> Option<Key> {
    let (job, peer) = (&attempt.job, attempt.input.peer().map(Rc::as_ref));
    let scope = Scope { cursor, ..job.scope(attempt.input.item()) };
    Fetcher::key(job, fetching.sharing.as_ref()?, request, &scope, peer).await
}

/// Returns the judged response to `request`.
pub(super) async fn fetch_one(
    fetcher: Fetcher,
    attempt: &Rc<Attempt>,
    request: Rc<Request>,
    key: Option<Key>,
) -> AttemptResult {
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
    Box::pin(fetch(attempt, vec![need], start, async |_, result| own = Some(result))).await;
    own.expect("each need gets a result")
}
