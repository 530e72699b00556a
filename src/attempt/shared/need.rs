//! One response that a task needs, on its way from the cache or from a shared attempt.
//!
//! The cache and the shared attempts have responses as their servers sent them. Each task judges its
//! own copy, by its own location's statuses, limits and programs.

use std::rc::Rc;

use super::attempt::SharedResult;
use super::fetcher::Fetcher;
use super::rules;
use crate::attempt::filter::{self, Stage};
use crate::attempt::state::Attempt;
use crate::cache::{Cache, Entry, Fingerprint, Key};
use crate::location::{Caching, Fetching};
use crate::request::Request;
use crate::response::{AttemptResult, CacheUse, Failure, Outcome, Response};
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
            self.attempt.job.location.shows_headers() || self.fetching.paging.is_some();
        let entry = cache.get(key, &self.request, all_headers).await?;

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
        if let Some(key) = self.key.filter(|_| !is_own) {
            let own = rules::share(&self.attempt, (key, &self.request), &shared.attempt, result);
            self.is_alone = own.is_none();
            result = own?;
        }

        let judged = async {
            let response = self.judge(result?).await?;
            self.check_format(&response).await.map(|()| response)
        };
        match judged.await {
            Ok(response) if !rules::is_failure_of_server(&response) => {
                self.store(&shared, &response).await;
                Some(Ok(response))
            }
            failed => {
                shared.is_closed.set(true);
                Some(self.stand_in_for(&failed).await.unwrap_or(failed))
            }
        }
    }

    /// Returns the stale entry, if there is one, and logs the `failed` result that it replaces.
    pub async fn stand_in_for(&mut self, failed: &AttemptResult) -> Option<AttemptResult> {
        let stale = self.use_stale().await.filter(Result::is_ok)?;
        let failed = failed.clone().map_err(|failure| failure.at(self.attempt.server()));
        self.attempt.log_replaced(&Outcome::from(failed), &self.request);
        Some(stale)
    }

    fn cache(&self) -> Option<(&'static Cache, &'static Caching, Key)> {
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
        response.body.hold_to_limits(job.settings().max_body, &job.budget)?;

        // The response to a whole chunk says nothing of any one item.
        let is_own_status = response.is_item || self.fetching.split.is_none();
        response.ok = is_own_status && job.settings().is_success(status, &self.request);
        if let Some(cause) = response.body_error.filter(|_| response.ok) {
            return Err(Failure::new(cause, "the body did not arrive whole"));
        }
        filter::apply(&self.attempt, Stage::Judge, &mut response).await?;
        Ok(response)
    }

    /// Fails a success whose body the format cannot use, so that it is not stored in place of a good one.
    async fn check_format(&self, response: &Response) -> Result<(), Failure> {
        let Attempt { job, handling, .. } = &*self.attempt;
        let is_checked =
            job.location.needs.check && !handling.hidden && self.fetching.paging.is_none();
        if is_checked && response.ok && self.cache().is_some() {
            job.location.format.check(response.body.to_bytes()).await?;
        }
        Ok(())
    }

    /// Puts a response into the cache if it may be there, and otherwise drops the entry that it outdates.
    async fn store(&mut self, shared: &SharedResult, response: &Response) {
        let Some((cache, caching, key)) = self.cache() else { return };
        if !shared.is_stored.get() {
            let delay = runtime::now() - shared.attempt.started;
            match rules::freshness(&self.attempt, caching, key, response, delay).await {
                _ if shared.is_stored.get() => {}
                Some(freshness) => {
                    shared.is_stored.set(true);
                    cache.put(key, &self.request, response, freshness).await;
                    shared.is_closed.set(true);
                }
                None => {
                    self.stale.take().inspect(|entry| cache.remove(entry.id));
                    shared.is_closed.set(true);
                }
            }
        }
        if caching.lifetime.is_some() {
            self.note_token(key.variant(&response.head.headers, &self.request));
        }
    }

    fn note_token(&self, id: Fingerprint) {
        if let Some((cache, Caching { lifetime: Some(_), .. }, _)) = self.cache() {
            self.attempt.job.tokens.add(self.fetching.group, cache, id);
        }
    }
}
