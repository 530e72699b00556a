//! What the tasks of one worker use to get a response without a request of their own.

use std::rc::Rc;
use std::time::Instant;

use http::Method;

use super::attempt::SharedResult;
use crate::attempt::context::JobContext;
use crate::attempt::transport::Client;
use crate::cache::{Cache, Fingerprint, Key, KeyParts};
use crate::location::{Fetching, Sharing};
use crate::request::{Request, Scope};
use crate::runtime;
use crate::upstream::Peer;
use crate::weak_map::WeakMap;

#[derive(Default)]
pub struct SharedState {
    /// The worker has a cache if any task asks for one.
    pub cache: Option<Cache>,
    /// The results that tasks are waiting for, or have yet to store.
    results: WeakMap<Fingerprint, SharedResult>,
}

impl SharedState {
    pub fn new(cache: Option<Cache>) -> Self {
        Self { cache, ..Self::default() }
    }
}

#[derive(Clone, Copy)]
pub struct Fetcher {
    pub client: &'static Client,
    pub state: &'static SharedState,
}

impl Fetcher {
    /// Returns the key of a request, unless that must be sent for each task by itself.
    pub async fn key(
        job: &JobContext,
        sharing: &Sharing,
        request: &Request,
        scope: &Scope<'_>,
        peer: Option<&Peer>,
    ) -> Option<Key> {
        if !sharing.states_method && !matches!(request.method, Method::GET | Method::HEAD) {
            return None;
        }
        // A value that is missing says nothing of the client, so then the whole request is the key.
        let mut value =
            sharing.key.as_ref().and_then(|key| key.distinct_values(scope)).unwrap_or_default();
        for header in &sharing.keyed_headers {
            if !value.is_empty() {
                value = Fingerprint::of((&value, header.distinct_values(scope))).to_bytes().into();
            }
        }
        let (server, bind) = (peer.map(|peer| &peer.server.address), job.bind.as_deref());
        Key::new(KeyParts { context: sharing.context, request, server, bind, value: &value }).await
    }

    /// Whether a task would most likely find its response in the cache.
    pub fn is_cached(self, fetching: &Fetching, key: Key, request: &Request, now: Instant) -> bool {
        self.cache(fetching).is_some_and(|cache| cache.has_fresh(key, request, now))
    }

    /// Whether a task would most likely wait for an attempt that has begun.
    pub fn is_under_way(self, fetching: &Fetching, key: Key) -> bool {
        self.find(fetching, key).is_some()
    }

    pub(super) fn cache(self, fetching: &Fetching) -> Option<&'static Cache> {
        self.state.cache.as_ref().filter(|_| fetching.caching().is_some())
    }

    /// Returns the result that a task with this `key` can wait for.
    pub(super) fn find(self, fetching: &Fetching, key: Key) -> Option<Rc<SharedResult>> {
        let is_open = |result: &Rc<SharedResult>| match &result.attempt {
            // The response is on its way into the cache.
            attempt if attempt.has_ended() => {
                fetching.caching().is_some() && !result.is_closed.get()
            }
            // Otherwise one attempt that hangs would hold every later task, for as long as they overlap.
            attempt => {
                attempt.is_held_back() || runtime::now() - attempt.started < fetching.timeout
            }
        };
        self.state.results.find(&key.id).filter(is_open)
    }

    pub(super) fn offer(self, key: Key, result: &Rc<SharedResult>) {
        self.state.results.insert(key.id, result);
    }
}
