//! How the tasks of a directive get their responses, where that is not by one request of their own.

use std::cell::OnceCell;
use std::time::Duration;

use super::call::Call;
use crate::cache::Fingerprint;
use crate::engine::Retries;
use crate::request::{Prefix, Template};

pub struct Fetching {
    /// The index of the directive among those of its location.
    pub group: usize,
    /// The longest that one of its attempts can take.
    pub timeout: Duration,
    pub retries: Retries,
    pub sharing: Option<Sharing>,
    pub split: Option<Split>,
    pub paging: Option<Paging>,
    /// Whether a hit needs no attempt. The first task works that out.
    pub has_shortcut: OnceCell<bool>,
}

/// `coalesce`, which each of the parameters of the cache implies.
pub struct Sharing {
    /// What the directive adds to each key. Directives that differ in this share nothing.
    pub context: Fingerprint,
    pub key: Option<Template>,
    /// The headers that have the item or the page in them. `cache_key=` does not stand for these.
    pub keyed_headers: Vec<Template>,
    /// Whether the task has a `method=` with no variable. Otherwise only GET and HEAD are shared.
    pub states_method: bool,
    pub caching: Option<Caching>,
}

pub struct Caching {
    /// The time of `cache=TIME`.
    pub default_lifetime: Option<Duration>,
    /// Whether there is a `cache=`, and not only a `cache_for=`.
    pub follows_headers: bool,
    /// The program of `cache_for=`.
    pub lifetime: Option<Call>,
    pub stale: Duration,
}

pub struct Split {
    /// The number of `chunk=`.
    pub size: usize,
    pub call: Call,
}

pub struct Paging {
    pub next: NextPage,
    pub max_pages: usize,
    /// The program `.`, which makes a JSON string of a page that is not JSON.
    pub identity: Call,
}

pub enum NextPage {
    Program(Call),
    /// It has the prefixes of `allow=`.
    Link(Vec<Prefix>),
}

impl Fetching {
    pub fn caching(&self) -> Option<&Caching> {
        self.sharing.as_ref()?.caching.as_ref()
    }

    /// The programs of `cache_for=` and `next=`.
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        let next = self.paging.as_ref().and_then(|paging| match &paging.next {
            NextPage::Program(call) => Some(call),
            NextPage::Link(_) => None,
        });
        self.caching().and_then(|it| it.lifetime.as_ref()).into_iter().chain(next)
    }
}
