//! One response that a task needs, and the rules on where it may come from.
//!
//! The cache and the shared attempts have responses as their servers sent them. Each task judges its
//! own copy, by its own location's statuses, limits and programs.

use std::rc::Rc;
use std::time::Duration;

use http::StatusCode;

use super::attempt::SharedResult;
use super::fetcher::Fetcher;
use crate::attempt::filter::{self, Stage};
use crate::attempt::state::Attempt;
use crate::attempt::values::Subject;
use crate::cache::{Cache, Entry, Fingerprint, Freshness, Key};
use crate::location::{Caching, Fetching};
use crate::program::VariableText;
use crate::proto::cache_control;
use crate::request::Request;
use crate::response::{
    AttemptResult, Body, BodyCollector, CacheUse, Cause, Failure, Outcome, Response,
};
use crate::runtime;

pub(super) struct Need {
    fetcher: Fetcher,
    fetching: &'static Fetching,
    /// Under `split=`, this is an attempt of the item's own task.
    pub attempt: Rc<Attempt>,
    /// The request from which the key was made.
    pub request: Rc<Request>,
    key: Option<Key>,
    /// An entry that has expired, but may stand in.
    stale: Option<Entry>,
    /// What it waits for, and whether its own task has begun that attempt.
    pub awaited: Option<(Rc<SharedResult>, bool)>,
    /// Whether another task's result has turned out not to be for this one.
    is_alone: bool,
}

impl Need {
    pub fn new(
        fetcher: Fetcher,
        attempt: Rc<Attempt>,
        request: Rc<Request>,
        key: Option<Key>,
    ) -> Self {
        let fetching =
            attempt.handling.fetching.as_deref().expect("the task has no request of its own");
        Self {
            fetcher,
            fetching,
            attempt,
            request,
            key,
            stale: None,
            awaited: None,
            is_alone: false,
        }
    }

    /// Returns a result from the cache, if that needs no wait. An entry that this task rejects is a miss.
    pub async fn look_up(&mut self) -> Option<AttemptResult> {
        let (cache, caching, key) = self.cache()?;
        let all_headers =
            self.attempt.job.location.kept_headers.as_ref().is_none_or(|it| !it.is_empty());
        let entry =
            cache.get(key, &self.request, all_headers || self.fetching.paging.is_some()).await?;

        match entry.staleness {
            None => self.use_entry(entry, CacheUse::Hit).await,
            Some(time) if entry.may_be_stale && time < caching.stale => {
                self.stale = Some(entry);
                self.fetcher.find(self.fetching, key).filter(|it| !it.attempt.has_ended())?;
                Box::pin(self.use_stale()).await
            }
            Some(_) => None,
        }
    }

    /// Begins to wait for the attempt of another task, if there is one.
    pub fn join(&mut self) {
        if let Some(key) = self.key.filter(|_| self.awaited.is_none() && !self.is_alone) {
            // A retry must not get the very result that has caused it.
            let is_new =
                |it: &Rc<SharedResult>| self.attempt.earlier == 0 || !it.attempt.has_ended();
            self.awaited =
                self.fetcher.find(self.fetching, key).filter(is_new).map(|it| (it, false));
        }
    }

    /// Begins to wait for an attempt of its own task, and lets other tasks wait for that too.
    pub fn lead(&mut self, result: Rc<SharedResult>) {
        self.key.filter(|_| !self.is_alone).inspect(|&key| self.fetcher.offer(key, &result));
        self.awaited = Some((result, true));
    }

    pub fn has_stale(&self) -> bool {
        self.stale.is_some()
    }

    /// Returns the task's result, if the attempt that it waits for has ended. If that attempt's result
    /// is not for this task, it waits for nothing afterwards.
    pub async fn settle(&mut self) -> Option<AttemptResult> {
        let mut result = self.awaited.as_ref()?.0.get()?;
        let (shared, is_own) = self.awaited.take()?;
        if !is_own && !self.share(&shared, &mut result) {
            self.is_alone = true;
            return None;
        }

        let result = match result {
            Ok(response) => self.judge(response).await,
            Err(failure) => Err(failure),
        };
        if result.as_ref().is_ok_and(|response| !is_failure_of_server(response)) {
            let response = result.as_ref().expect("it has just been checked");
            self.store(&shared, response).await;
            return Some(result);
        }
        Some(self.stand_in_for(&result).await.unwrap_or(result))
    }

    /// Returns the stale entry, if there is one, and logs the `failed` result that it replaces.
    pub async fn stand_in_for(&mut self, failed: &AttemptResult) -> Option<AttemptResult> {
        let stale = self.use_stale().await.filter(Result::is_ok)?;
        let failed = failed.clone().map_err(|failure| failure.at(self.attempt.server()));
        self.attempt.log_replaced(&Outcome::from(failed), &self.request);
        Some(stale)
    }

    fn cache(&self) -> Option<(Cache, &'static Caching, Key)> {
        Some((self.fetcher.cache(self.fetching)?, self.fetching.caching()?, self.key?))
    }

    async fn use_stale(&mut self) -> Option<AttemptResult> {
        let entry = self.stale.take()?;
        self.use_entry(entry, CacheUse::Stale).await
    }

    async fn use_entry(
        &self,
        Entry { mut response, id, .. }: Entry,
        how: CacheUse,
    ) -> Option<AttemptResult> {
        (response.cache, response.is_item) = (Some(how), self.fetching.split.is_some());
        let result = self.judge(response).await;
        self.note_token(id);
        Some(result).filter(|result| !result.as_ref().is_ok_and(|response| !response.ok))
    }

    /// Holds a response to this task's limits, and finds out whether it is a success here.
    async fn judge(&self, mut response: Box<Response>) -> AttemptResult {
        let (job, status) = (&self.attempt.job, response.head.status);
        let body = std::mem::take(&mut response.body).into_bytes();
        response.body =
            Body::Full(BodyCollector::adopt(body, job.settings().max_body, &job.budget)?);

        // The response to a whole chunk says nothing of any one item.
        let is_own_status = response.is_item || self.fetching.split.is_none();
        response.ok = is_own_status && job.settings().is_success(status, &self.request);
        if let Some(cause) = response.body_error.filter(|_| response.ok) {
            return Err(Failure::new(cause, "the body did not arrive whole"));
        }
        filter::apply(&self.attempt, Stage::Judge, &mut response).await?;
        Ok(response)
    }

    /// Marks the result of another task's request as shared. Returns false if this task may not have it.
    fn share(&self, shared: &SharedResult, result: &mut AttemptResult) -> bool {
        use Cause::{Connect, Protocol, Resolve, Timeout, Tls};
        let (key, response) = match result {
            Ok(response) => (self.key.expect("it has found the attempt by its key"), response),
            Err(failure) => {
                // Any other failure may be due to the limits of the other task's location.
                failure.is_shared = true;
                return matches!(failure.cause, Resolve | Connect | Tls | Timeout | Protocol);
            }
        };

        // The failure of a chunk may be due to another of its items, and may quote those.
        let is_of_chunk = self.fetching.split.is_some() && !response.is_item;
        let variant = |request| key.variant(&response.head.headers, request);
        let may_share = self.is_for_others(key, response)
            && variant(&self.request) == variant(&shared.attempt.keyed_request)
            && (!is_of_chunk || is_failure_of_server(response));
        if is_of_chunk {
            **response = response.with_json_body(Body::default());
        }
        response.head.headers.retain(|header| !header.is("set-cookie"));
        (response.sets_cookie, response.cache) = (false, Some(CacheUse::Shared));
        may_share
    }

    /// Whether a response may go to other requests that have its `key`.
    fn is_for_others(&self, key: Key, response: &Response) -> bool {
        let (headers, status) = (&response.head.headers, response.head.status.as_u16());
        let overrides_headers = self.fetching.caching().is_some_and(|it| it.lifetime.is_some());
        let is_personal = match key.is_partial {
            false => {
                response.sets_cookie && !(overrides_headers && response.head.status.is_success())
            }
            // These statuses are about the headers of one request, such as its credentials.
            true if matches!(status, 206 | 304 | 400..=403 | 405..=409 | 411..=499) => true,
            true if overrides_headers => {
                response.sets_cookie || cache_control::directive(headers, "private").is_some()
            }
            true => response.sets_cookie || cache_control::is_restricted(headers),
        };
        let varies_by_all = cache_control::elements(headers, "vary").any(|name| name == b"*");
        !is_personal && !varies_by_all && response.body_error.is_none()
    }

    /// Puts a response into the cache if it may be there, and otherwise drops the entry that it outdates.
    async fn store(&mut self, shared: &SharedResult, response: &Response) {
        let Some((cache, caching, key)) = self.cache() else { return };
        if !shared.is_stored.get() {
            let delay = runtime::now() - shared.attempt.started;
            match self.freshness(caching, key, response, delay).await {
                _ if shared.is_stored.get() => {}
                Some(freshness) => {
                    shared.is_stored.set(true);
                    cache.put(key, &self.request, response, freshness).await;
                }
                None => self.stale.take().into_iter().for_each(|entry| cache.remove(entry.id)),
            }
        }
        if caching.lifetime.is_some() {
            self.note_token(key.variant(&response.head.headers, &self.request));
        }
    }

    /// Returns `None` if the response is not to be stored.
    async fn freshness(
        &self,
        caching: &Caching,
        key: Key,
        response: &Response,
        delay: Duration,
    ) -> Option<Freshness> {
        let (Attempt { job, handling, .. }, head) = (&*self.attempt, &response.head);
        let is_partial =
            matches!(head.status, StatusCode::PARTIAL_CONTENT | StatusCode::NOT_MODIFIED);
        if !response.ok || is_partial || !self.is_for_others(key, response) {
            return None;
        }
        if job.location.needs.check && !handling.hidden && self.fetching.paging.is_none() {
            job.location.format.check(response.body.to_bytes()).await.ok()?;
        }

        let value = match &caching.lifetime {
            Some(call) => job.run(call, Subject::of(&self.attempt, response)).await.ok()?,
            None => VariableText::Null,
        };
        let freshness = match value {
            VariableText::Null if !caching.follows_headers || response.sets_cookie => return None,
            VariableText::Null => Freshness::of(&head.headers, delay, caching.default_lifetime)?,
            VariableText::String(text) | VariableText::Json(text) => {
                let seconds =
                    std::str::from_utf8(&text).ok()?.parse::<f64>().ok().filter(|&it| it > 0.0)?;
                Freshness::fixed(
                    &head.headers,
                    delay,
                    Duration::from_secs_f64(seconds.min(u32::MAX.into())),
                )
            }
        };
        Some(freshness)
            .filter(|it| !it.left.is_zero() || it.may_be_stale && !caching.stale.is_zero())
    }

    fn note_token(&self, id: Fingerprint) {
        if let Some((cache, Caching { lifetime: Some(_), .. }, _)) = self.cache() {
            self.attempt.job.tokens.add(self.fetching.group, cache, id);
        }
    }
}

/// Whether a server has failed to answer. Any other status, such as 403 or 404, is its answer, and no
/// stale entry may hide that.
fn is_failure_of_server(response: &Response) -> bool {
    !response.ok
        && (response.rejected || matches!(response.head.status.as_u16(), 408 | 429 | 500..))
}
