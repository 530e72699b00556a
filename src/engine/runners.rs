//! The right to have an attempt in flight. Each fan-out has one runner of its own, and borrows more
//! from the worker.

use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::results::TaskId;
use crate::limit::{Quota, Share, SharePermit, Shares};

/// The runners that a worker lends to its fan-outs, up to `fanout_max_runners`.
pub struct SharedRunners {
    pub shares: Shares,
    quota: Quota,
}

impl SharedRunners {
    pub fn new(count: usize) -> Self {
        // The last thirty-second is only for servers that have no runner yet.
        let (reserve, stretch) = (count / 8, count / 8 + count / 32);
        let quota = Quota { common: count - stretch, reserve, stretch, yields: false };
        Self { shares: Shares::default(), quota }
    }

    /// Counts the runners that any task could still have.
    pub fn spare(&self) -> usize {
        self.quota.common.saturating_sub(self.shares.usage().total)
    }

    pub async fn acquire(&self, share: Share) -> SharePermit {
        match share.try_acquire(self.quota) {
            Ok(permit) => permit,
            Err(share) => share.acquire(|| self.quota, None).await,
        }
    }
}

pub(super) struct Runners {
    pub shared: &'static SharedRunners,
    /// The task that has the fan-out's own runner.
    pub own: Option<TaskId>,
    /// The fan-out's place in the queue of each share for which it has a task.
    waits: Vec<RunnerWait>,
}

struct RunnerWait {
    share: Share,
    permit: LocalBoxFuture<'static, SharePermit>,
    /// Whether a task has asked for this share in this round.
    is_wanted: bool,
}

impl Runners {
    pub fn new(shared: &'static SharedRunners) -> Self {
        Self { shared, own: None, waits: Vec::new() }
    }

    /// Returns a shared runner, if one can be had without waiting.
    #[inline(always)]
    pub fn try_borrow(&self, share: Share) -> Option<SharePermit> {
        share.try_acquire(self.shared.quota).ok()
    }

    pub fn poll_borrow(&mut self, cx: &mut Context, share: &Share) -> Poll<SharePermit> {
        let place = self.waits.iter().position(|wait| wait.share == *share).unwrap_or_else(|| {
            let (share, permit) = (share.clone(), self.shared.acquire(share.clone()).boxed_local());
            self.waits.push(RunnerWait { share, permit, is_wanted: true });
            self.waits.len() - 1
        });
        self.waits[place].is_wanted = true;
        let polled = self.waits[place].permit.poll_unpin(cx);
        if polled.is_ready() {
            self.waits.swap_remove(place);
        }
        polled
    }

    pub fn is_waiting(&self) -> bool {
        !self.waits.is_empty()
    }

    /// Leaves the queues in which no task waits any more. A waiter that is not polled holds up all others.
    pub fn forget_unwanted(&mut self) {
        self.waits.retain(|wait| wait.is_wanted);
    }

    /// Is called before the tasks ask again.
    pub fn begin_round(&mut self) {
        self.waits.iter_mut().for_each(|wait| wait.is_wanted = false);
    }

    #[inline]
    pub fn stop_waiting(&mut self) {
        if self.is_waiting() {
            self.waits.clear();
        }
    }
}
