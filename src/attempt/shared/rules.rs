//! Which results may go to another task or into the cache, and for how long.

use std::time::Duration;

use http::StatusCode;

use super::attempt::SharedAttempt;
use crate::attempt::state::Attempt;
use crate::attempt::values::Subject;
use crate::cache::{Freshness, Key};
use crate::location::{Caching, Settings};
use crate::program::VariableText;
use crate::proto::{Head, cache_control};
use crate::request::Request;
use crate::response::{AttemptResult, CacheUse, Cause, Failure, Response};

/// Returns what the task of `attempt` gets of the result of another task's request, if anything. Its
/// own request would be `request`.
pub(super) fn share(
    attempt: &Attempt,
    (key, request): (Key, &Request),
    shared: &SharedAttempt,
    result: AttemptResult,
) -> Option<AttemptResult> {
    let mut response = match result {
        Ok(response) => response,
        Err(failure) => return share_failure(attempt, shared, failure).map(Err),
    };

    let variant = |request| key.variant(&response.head.headers, request);
    let is_of_chunk = attempt.handling.split().is_some() && !response.is_item;
    if (key.is_partial || is_of_chunk) && response.head.status.is_server_error() {
        // Its body and its headers may quote the credentials or the items of the other task.
        let head = Head { status: response.head.status, ..Head::default() };
        *response = Response { head, retry_after: response.retry_after, ..Response::default() };
    } else if is_of_chunk
        || !is_for_others(attempt, key, &response)
        || variant(request) != variant(&shared.keyed_request)
    {
        return None;
    }
    response.head.headers.retain(|header| !header.is("set-cookie"));
    (response.sets_cookie, response.cache) = (false, Some(CacheUse::Shared));
    Some(Ok(response))
}

/// A failure is not shared if it may be due to the settings of the other task's location.
fn share_failure(
    attempt: &Attempt,
    shared: &SharedAttempt,
    mut failure: Failure,
) -> Option<Failure> {
    let timeouts = |it: &Settings| (it.connect_timeout, it.read_timeout);
    failure.is_shared = match failure.cause {
        Cause::Resolve | Cause::Connect | Cause::Tls | Cause::Protocol => true,
        Cause::Timeout => {
            timeouts(attempt.job.settings()) == timeouts(shared.sender.job.settings())
        }
        _ => false,
    };
    Some(failure).filter(|failure| failure.is_shared)
}

/// Whether a response may go to other requests that have its `key`.
fn is_for_others(attempt: &Attempt, key: Key, response: &Response) -> bool {
    let Head { headers, status, .. } = &response.head;
    let overrides_headers = attempt.handling.caching().is_some_and(|it| it.lifetime.is_some());
    let is_personal = if key.is_partial {
        // A server seldom marks an error as private, although it may be about one client's credentials.
        let is_usual = response.is_item || attempt.job.settings().success.contains(*status);
        let is_private = match overrides_headers {
            true => cache_control::directive(headers, "private").is_some(),
            false => cache_control::is_restricted(headers),
        };
        !is_usual || is_incomplete(*status) || is_private || response.sets_cookie
    } else {
        response.sets_cookie && !(overrides_headers && status.is_success())
    };
    let varies_by_all = cache_control::elements(headers, "vary").any(|name| name == b"*");
    !is_personal && !varies_by_all && response.body_error.is_none()
}

/// Returns `None` if a judged response is not to be stored. Its request was sent `delay` ago.
pub(super) async fn freshness(
    attempt: &Attempt,
    caching: &Caching,
    key: Key,
    response: &Response,
    delay: Duration,
) -> Option<Freshness> {
    let Head { headers, status, .. } = &response.head;
    if !response.ok || is_incomplete(*status) || !is_for_others(attempt, key, response) {
        return None;
    }
    let value = match &caching.lifetime {
        Some(call) => attempt.job.run(call, Subject::of(attempt, response)).await.ok()?,
        None => VariableText::Null,
    };
    let freshness = match value {
        VariableText::Null if !caching.follows_headers || response.sets_cookie => return None,
        VariableText::Null => Freshness::of(headers, delay, caching.default_lifetime)?,
        VariableText::String(text) | VariableText::Json(text) => {
            let seconds =
                std::str::from_utf8(&text).ok()?.parse::<f64>().ok().filter(|&it| it > 0.0)?;
            Freshness::fixed(headers, delay, Duration::from_secs_f64(seconds.min(u32::MAX.into())))
        }
    };
    Some(freshness).filter(|it| !it.left.is_zero() || it.may_be_stale && !caching.stale.is_zero())
}

/// Whether a server has failed to answer. Any other status, such as 403 or 404, is its answer, and no
/// stale entry may hide that.
pub(super) fn is_failure_of_server(response: &Response) -> bool {
    !response.ok
        && (response.rejected || matches!(response.head.status.as_u16(), 408 | 429 | 500..))
}

fn is_incomplete(status: StatusCode) -> bool {
    matches!(status, StatusCode::PARTIAL_CONTENT | StatusCode::NOT_MODIFIED)
}
