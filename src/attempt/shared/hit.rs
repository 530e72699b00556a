//! A shortcut for the usual hit: a small entry that no filter needs to see. Its task makes no attempt.

use std::time::Instant;

use futures_util::FutureExt;

use super::fetcher::Fetcher;
use crate::attempt::context::JobContext;
use crate::attempt::filter;
use crate::attempt::state::TaskInput;
use crate::cache::Key;
use crate::location::Handling;
use crate::request::Request;
use crate::response::{CacheUse, Response, SMALL_BODY};

impl Fetcher {
    /// Whether the hits of these tasks can take the shortcut.
    pub fn has_shortcut(job: &JobContext, handling: &Handling) -> bool {
        let Some(fetching) = &handling.fetching else { return false };
        let is_plain =
            || fetching.paging.is_none() && !filter::must_see_hits(job.location, handling);
        *fetching.has_shortcut.get_or_init(|| fetching.caching().is_some() && is_plain())
    }

    /// Returns the response to a task's `request`, if that is a success in the cache.
    #[inline]
    pub fn hit(
        self,
        job: &JobContext,
        handling: &Handling,
        input: &TaskInput,
        request: &Request,
        now: Instant,
    ) -> Option<Box<Response>> {
        let sharing = handling
            .fetching
            .as_ref()?
            .sharing
            .as_ref()
            .filter(|_| request.body.len() <= SMALL_BODY)?;
        let (scope, peer) = (job.scope(input.item()), input.peer().map(AsRef::as_ref));
        let key = Self::key(job, sharing, request, &scope, peer).now_or_never()??;
        self.hit_by_key(job, key, request, now)
    }

    #[inline]
    pub fn hit_by_key(
        self,
        job: &JobContext,
        key: Key,
        request: &Request,
        now: Instant,
    ) -> Option<Box<Response>> {
        let (settings, all_headers) = (job.settings(), job.location.shows_headers());
        let mut response = self.state.cache.as_ref()?.get_small(key, request, all_headers, now)?;
        (response.ok, response.cache) =
            (settings.success.contains(response.head.status), Some(CacheUse::Hit));
        response.body.hold_to_limits(settings.max_body, &job.budget).ok()?;
        Some(response).filter(|response| response.ok)
    }
}
