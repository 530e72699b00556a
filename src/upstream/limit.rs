//! Keeps connections to servers from using up the ones that nginx needs for its clients, and those to
//! one host from using up the rest.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;

use super::network::Capacity;
use crate::engine::{Clock, OwnedPermit, Permit, Quota, ShareKey, Shares};

/// Nothing tells a module that a client's connection has closed, so the first in line looks again
/// this often.
const RECHECK: Duration = Duration::from_millis(50);

/// Each permit is the right to have one connection in use.
#[derive(Default)]
pub struct Limit(Rc<Shares>);

/// The worker's slots, with the idle connections that could be closed to free more.
#[derive(Clone, Copy)]
pub struct Slots {
    pub capacity: Capacity,
    pub idle: usize,
}

impl Slots {
    /// Whether one more connection would have nginx evict others for each new client.
    pub fn is_short(self) -> bool {
        self.capacity.free <= self.sixteenth() + 1
    }

    /// Below this, nginx evicts idle clients. It is also the size of the reserve.
    fn sixteenth(self) -> usize {
        self.capacity.total / 16
    }

    /// What is left free besides a slot for each connection in use.
    fn margin(self) -> usize {
        5 * self.capacity.total / 32
    }
}

impl Limit {
    pub fn try_acquire(&self, share_key: ShareKey, slots: Slots) -> Option<Permit<'_>> {
        self.0.try_acquire(share_key, self.quota(share_key, slots))
    }

    pub async fn acquire<C: Clock>(
        &self,
        share_key: ShareKey,
        slots: impl Fn() -> Slots,
    ) -> Permit<'_> {
        let (ticket, mut recheck) = (self.0.line_up(share_key), None);
        poll_fn(|cx: &mut Context| {
            let permit = ticket.poll_acquire(cx, self.quota(share_key, slots()));
            let new = || C::sleep_until(C::now() + RECHECK);
            while permit.is_pending()
                && ticket.is_first()
                && recheck.get_or_insert_with(new).poll_unpin(cx) == Poll::Ready(())
            {
                recheck = None;
            }
            permit
        })
        .await
    }

    pub fn own(&self, permit: Permit) -> OwnedPermit {
        permit.into_owned(&self.0)
    }

    /// Whether an idle connection must close before another opens. Some may stay while others hold the
    /// slots, or a healthy host would lose its own.
    pub fn is_crowded(&self, slots: Slots) -> bool {
        slots.idle > slots.sixteenth()
            && slots.capacity.free < self.0.usage().total + slots.margin()
    }

    /// Leaves a free slot for each connection in use, which is what its other end takes if the server
    /// is this nginx. The margin gives way in a worker full of clients, which must still be served.
    fn quota(&self, share_key: ShareKey, slots: Slots) -> Quota {
        let (usage, unused) = (self.0.usage(), slots.capacity.free + slots.idle);
        let (all, spare) = (unused + usage.total, unused + usage.reserved);
        // Once clients have taken the slots that were left for those ends, few more are worth leaving.
        let is_overrun = usage.total - usage.reserved > spare;
        let part = if is_overrun { spare * 3 / 4 } else { spare.saturating_sub(1) / 2 };
        let reserve = slots.sixteenth();

        Quota {
            common: (all.saturating_sub(slots.margin()) / 2).max(all.div_ceil(3)),
            reserve: reserve.min(part),
            // A task's own tasks must find a connection when nobody else does.
            stretch: match share_key.depth {
                0 => (2 * reserve).min(part),
                _ => (2 * reserve + reserve / 4 + 1).min(spare * 7 / 8),
            },
        }
    }
}
