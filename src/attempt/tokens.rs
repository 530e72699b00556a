//! The entries of `cache_for=` that a job has used, so that it can drop one which a server refuses.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use crate::cache::{Cache, Fingerprint};
use crate::runtime;

/// A newer entry is kept, or a server that refuses every token would cause a request for each client.
const MIN_AGE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Tokens(RefCell<Vec<Token>>);

struct Token {
    group: usize,
    cache: &'static Cache,
    id: Fingerprint,
    /// When the job got it. An entry that was stored later is another token.
    taken: Instant,
}

impl Tokens {
    pub(super) fn add(&self, group: usize, cache: &'static Cache, id: Fingerprint) {
        self.0.borrow_mut().push(Token { group, cache, id, taken: runtime::now() });
    }

    /// Removes from the cache the entries that these `groups` have used.
    pub(super) fn drop_entries(&self, groups: &[usize]) {
        self.0.borrow_mut().retain(|token| {
            let is_refused = groups.contains(&token.group);
            if is_refused {
                token.cache.remove_older(token.id, token.taken, MIN_AGE);
            }
            !is_refused
        });
    }
}
