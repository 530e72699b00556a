//! The right to have an attempt in flight. Each fan-out has one runner of its own, and borrows more
//! from the worker.

use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::results::TaskId;
use crate::limit::{Quota, ShareKey, SharePermit, Shares};

/// The runners that a worker lends to its fan-outs, up to `fanout_max_runners`.
pub struct SharedRunners {
    pub(super) shares: Shares,
    quota: Quota,
}

impl SharedRunners {
    pub fn new(count: usize) -> Self {
        let quota = Quota { common: count - count / 8, reserve: count / 8, stretch: 0 };
        Self { shares: Shares::default(), quota }
    }
}

pub(super) struct Runners {
    shared: &'static SharedRunners,
    /// The task that has the fan-out's own runner.
    pub own: Option<TaskId>,
    pub waiting: Option<(ShareKey, LocalBoxFuture<'static, SharePermit>)>,
}

impl Runners {
    pub fn new(shared: &'static SharedRunners) -> Self {
        Self { shared, own: None, waiting: None }
    }

    /// Finds a runner for `task`: the fan-out's own, or a permit for a shared one.
    pub fn poll_acquire(
        &mut self,
        cx: &mut Context,
        task: TaskId,
        key: impl FnOnce() -> ShareKey,
    ) -> Poll<Option<SharePermit>> {
        if self.own.is_none() {
            self.own = Some(task);
            return Poll::Ready(None);
        }

        let (SharedRunners { shares, quota }, key) = (self.shared, key());
        self.waiting.take_if(|(awaited, _)| *awaited != key);
        let permit = match shares.try_acquire(key, *quota) {
            Some(permit) => permit,
            None => {
                let acquire = || (key, shares.acquire(key, || *quota, None).boxed_local());
                ready!(self.waiting.get_or_insert_with(acquire).1.poll_unpin(cx))
            }
        };
        self.waiting = None;
        Poll::Ready(Some(permit))
    }

    /// Returns a shared runner, if one can be had without waiting.
    pub fn try_borrow(&self, key: ShareKey) -> Option<SharePermit> {
        self.shared.shares.try_acquire(key, self.shared.quota)
    }
}
