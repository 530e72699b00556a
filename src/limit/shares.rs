//! Shares something scarce among hosts, so that one which hangs cannot take it all.
//!
//! Most permits are common, and go to whoever asks. The rest are a reserve, of which one host can
//! take only a part. A permit that comes back goes to the waiting host that holds the fewest.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::queue::WaitQueue;
use crate::weak_map::WeakMap;

/// Names the share that a task counts against.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ShareKey {
    /// A hash of the host.
    pub host: u32,
    /// How many fan-outs the task's request has passed through. Their tasks may run in this worker
    /// and hold a host's share while they wait for this task, so each depth has a share of its own.
    pub depth: u8,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Quota {
    pub common: usize,
    /// A host may take from the reserve while it holds less than twice what is left of the reserve.
    pub reserve: usize,
    /// The size of the reserve for a host that holds no permit.
    pub stretch: usize,
}

/// The permits that are in use, and how many of those are from the reserve.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub total: usize,
    pub reserved: usize,
}

#[derive(Default)]
pub struct Shares {
    usage: Cell<Usage>,
    accounts: WeakMap<ShareKey, Account>,
    /// The account that was asked for last. The next task is likely to be for the same host.
    latest: Cell<Option<Rc<Account>>>,
    /// The accounts that have waiters, by their rank and then by when they came to that rank.
    waiting: RefCell<BTreeMap<(Rank, u64), Rc<Account>>>,
    last_number: Cell<u64>,
}

/// Hosts that hold fewer permits come first, and of those the ones at a greater depth.
type Rank = (usize, Reverse<u8>);

struct Account {
    shares: &'static Shares,
    key: ShareKey,
    held: Cell<usize>,
    queue: WaitQueue,
    /// Its key in `Shares::waiting`.
    place: Cell<Option<(Rank, u64)>>,
}

/// Counts against a share until it is dropped.
pub struct SharePermit {
    account: Rc<Account>,
    is_reserved: bool,
}

impl Shares {
    pub fn usage(&self) -> Usage {
        self.usage.get()
    }

    /// Takes a permit ahead of the queue only if every waiter already holds more than this host.
    #[inline(always)]
    pub fn try_acquire(&'static self, key: ShareKey, quota: Quota) -> Option<SharePermit> {
        let account = self.account(key);
        let first = self.waiting.borrow().first_key_value().map(|((rank, _), _)| *rank);
        first.is_none_or(|first| account.rank() < first).then(|| account.take(quota))?
    }

    /// Waits for a permit. With a `recheck`, the first waiter also calls `quota` again at that interval.
    pub async fn acquire(
        &'static self,
        key: ShareKey,
        quota: impl Fn() -> Quota,
        recheck: Option<Duration>,
    ) -> SharePermit {
        struct ReorderOnDrop(Rc<Account>);

        impl Drop for ReorderOnDrop {
            fn drop(&mut self) {
                self.0.reorder();
            }
        }

        let ReorderOnDrop(account) = &ReorderOnDrop(self.account(key));
        let waiter = account.queue.join();
        account.reorder();

        let is_next = || self.waiting.borrow().keys().next().copied() == account.place.get();
        loop {
            waiter.turn(recheck.filter(|_| is_next())).await;
            if let Some(permit) = is_next().then(|| account.clone().take(quota())).flatten() {
                return permit;
            }
        }
    }

    #[inline(always)]
    fn account(&'static self, key: ShareKey) -> Rc<Account> {
        let account = self.latest.take().filter(|it| it.key == key).unwrap_or_else(|| {
            let (held, queue, place) = Default::default();
            self.accounts.get(key, || Rc::new(Account { shares: self, key, held, queue, place }))
        });
        self.latest.set(Some(account.clone()));
        account
    }
}

impl Account {
    fn rank(&self) -> Rank {
        (self.held.get(), Reverse(self.key.depth))
    }

    #[inline(always)]
    fn take(self: Rc<Self>, quota: Quota) -> Option<SharePermit> {
        let (Usage { total, reserved }, held) = (self.shares.usage(), self.held.get());
        let is_reserved = total >= quota.common;
        let fits = !is_reserved
            || held < 2 * quota.reserve.saturating_sub(reserved)
            || held == 0 && reserved < quota.stretch;

        fits.then(|| {
            self.count(1, is_reserved);
            SharePermit { account: self, is_reserved }
        })
    }

    #[inline]
    fn count(self: &Rc<Self>, change: isize, is_reserved: bool) {
        let Usage { total, reserved } = self.shares.usage();
        let reserved = reserved.wrapping_add_signed(if is_reserved { change } else { 0 });
        self.shares.usage.set(Usage { total: total.wrapping_add_signed(change), reserved });
        self.held.set(self.held.get().wrapping_add_signed(change));
        if !self.shares.waiting.borrow().is_empty() {
            self.reorder();
        }
    }

    /// Gives the account its place among those that wait, and wakes the waiter that is now next.
    #[cold]
    fn reorder(self: &Rc<Self>) {
        let Shares { waiting, last_number, .. } = self.shares;
        let (mut waiting, rank) = (waiting.borrow_mut(), self.rank());

        if self.queue.is_empty() || self.place.get().is_none_or(|(before, _)| before != rank) {
            self.place.take().inspect(|place| _ = waiting.remove(place));
            if !self.queue.is_empty() {
                let place = (rank, last_number.replace(last_number.get() + 1));
                self.place.set(Some(place));
                waiting.insert(place, self.clone());
            }
        }
        waiting.values().take(1).for_each(|next| next.queue.wake_first());
    }
}

impl Drop for SharePermit {
    fn drop(&mut self) {
        self.account.count(-1, self.is_reserved);
    }
}
