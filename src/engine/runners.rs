//! A fan-out's part of the worker's runners.

use std::task::{Context, Poll, ready};

use super::results::TaskId;
use super::shares::{Permit, Quota, ShareKey, Shares, Waiter};

/// The runners that the fan-outs of one worker share, beyond the one that each has of its own.
pub struct SharedRunners {
    shares: Shares,
    quota: Quota,
}

impl SharedRunners {
    pub fn new(count: usize) -> Self {
        let quota = Quota { common: count - count / 8, reserve: count / 8, stretch: 0 };
        Self { shares: Shares::default(), quota }
    }

    #[cfg(test)]
    pub fn borrowed(&self) -> usize {
        self.shares.usage().total
    }
}

pub(super) struct Runners<'a> {
    shared: &'a SharedRunners,
    /// The task that has the fan-out's own runner.
    own: Option<TaskId>,
    ticket: Option<Waiter<'a>>,
}

impl<'a> Runners<'a> {
    pub fn new(shared: &'a SharedRunners) -> Self {
        Self { shared, own: None, ticket: None }
    }

    /// Finds a runner for `task`: the fan-out's own, or a permit for a shared one.
    pub fn poll_acquire(
        &mut self,
        cx: &Context,
        task: TaskId,
        share_key: impl FnOnce() -> ShareKey,
    ) -> Poll<Option<Permit<'a>>> {
        if self.own.is_none() {
            self.own = Some(task);
            return Poll::Ready(None);
        }

        let (SharedRunners { shares, quota }, share_key) = (self.shared, share_key());
        self.ticket.take_if(|ticket| ticket.share_key != share_key);
        let permit = match shares.try_acquire(share_key, *quota) {
            Some(permit) => permit,
            None => ready!(
                self.ticket
                    .get_or_insert_with(|| shares.line_up(share_key))
                    .poll_acquire(cx, *quota)
            ),
        };
        self.ticket = None;
        Poll::Ready(Some(permit))
    }

    /// A shared runner, if one can be had without waiting.
    pub fn try_borrow(&self, share_key: ShareKey) -> Option<Permit<'a>> {
        self.shared.shares.try_acquire(share_key, self.shared.quota)
    }

    /// Hears that an attempt of `task` has ended.
    pub fn release(&mut self, task: TaskId) {
        self.own.take_if(|own| *own == task);
    }

    pub fn leave_line(&mut self) {
        self.ticket = None;
    }
}
