//! Shares something scarce among servers, so that one which hangs cannot take it all.
//!
//! Most permits are common, and go to whoever asks. The rest are a reserve, of which one server can
//! take only a part, and all servers of one host together no more. A permit that comes back goes to
//! the waiting server that holds the fewest.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::time::Duration;

use super::queue::WaitQueue;
use crate::weak_map::WeakMap;

/// Names the host whose share a task counts against.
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
    /// A share may take from the reserve while it holds less than twice what is left of the reserve.
    pub reserve: usize,
    /// The size of the reserve for a share that holds no permit.
    pub stretch: usize,
    /// Whether the share waits behind all others, however few permits it holds.
    pub yields: bool,
}

impl Quota {
    pub const PLENTY: Self = Self { common: usize::MAX, reserve: 0, stretch: 0, yields: false };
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
    accounts: WeakMap<(ShareKey, Option<NonZeroUsize>), Account>,
    /// The host that was asked for last. The next task is likely to have the same.
    latest: Cell<Option<Rc<Account>>>,
    /// The accounts that have waiters, by their rank and then by when they came to that rank.
    waiting: RefCell<BTreeMap<(Rank, u64), Rc<Account>>>,
    last_number: Cell<u64>,
}

/// The order is such that if the first cannot have a permit, no other can.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    yields: bool,
    holds_any: bool,
    load: usize,
    depth: Reverse<u8>,
}

/// The share of one server, or that of a host for tasks whose server is not known yet.
#[derive(Clone)]
pub struct Share(Rc<Account>);

struct Account {
    shares: &'static Shares,
    key: ShareKey,
    /// A server's account has that of its host.
    host: Option<Rc<Account>>,
    held: Cell<usize>,
    /// In a host's account, this counts what the host and all its servers hold of the reserve.
    reserved: Cell<usize>,
    yields: Cell<bool>,
    queue: WaitQueue,
    /// Its key in `Shares::waiting`.
    place: Cell<Option<(Rank, u64)>>,
}

/// Counts against a share until it is dropped.
pub struct SharePermit {
    share: Share,
    is_reserved: bool,
}

impl Shares {
    pub fn usage(&self) -> Usage {
        self.usage.get()
    }

    #[inline(always)]
    pub fn of_host(&'static self, key: ShareKey) -> Share {
        let latest = self.latest.take().filter(|it| it.key == key);
        let account = latest.unwrap_or_else(|| self.account(key, None, None));
        self.latest.set(Some(account.clone()));
        Share(account)
    }

    /// `server` is any number that tells the host's servers apart.
    pub fn of_server(&'static self, key: ShareKey, server: NonZeroUsize) -> Share {
        Share(self.account(key, Some(server), Some(self.of_host(key).0)))
    }

    fn account(
        &'static self,
        key: ShareKey,
        server: Option<NonZeroUsize>,
        host: Option<Rc<Account>>,
    ) -> Rc<Account> {
        let (held, reserved, yields, queue, place) = Default::default();
        let account = Account { shares: self, key, host, held, reserved, yields, queue, place };
        self.accounts.get((key, server), || account.into())
    }
}

impl Share {
    /// Takes a permit ahead of the queue only if every waiter already holds more than this share.
    #[inline(always)]
    pub fn try_acquire(self, quota: Quota) -> Result<SharePermit, Self> {
        let is_passable = self.0.shares.waiting.borrow().is_empty() || self.outranks_waiters(quota);
        if is_passable { self.take(quota) } else { Err(self) }
    }

    /// Waits for a permit. With a `recheck`, the first waiter also calls `quota` again at that interval.
    pub async fn acquire(
        self,
        quota: impl Fn() -> Quota,
        recheck: Option<Duration>,
    ) -> SharePermit {
        struct ReorderOnDrop(Share);

        impl Drop for ReorderOnDrop {
            fn drop(&mut self) {
                self.0.0.reorder();
            }
        }

        let ReorderOnDrop(share @ Share(account)) = &ReorderOnDrop(self);
        let waiter = account.queue.join();
        account.reorder();

        let waiting = &account.shares.waiting;
        let is_next = || waiting.borrow().keys().next().copied() == account.place.get();
        loop {
            waiter.turn(recheck.filter(|_| is_next())).await;
            if is_next() {
                let quota = quota();
                if let Ok(permit) = share.clone().take(quota) {
                    return permit;
                }
                if account.yields.replace(quota.yields) != quota.yields {
                    account.reorder();
                }
            }
        }
    }

    #[cold]
    fn outranks_waiters(&self, quota: Quota) -> bool {
        let Self(account) = self;
        let rank = Rank { yields: quota.yields, ..account.rank() };
        account.queue.is_empty()
            && account.shares.waiting.borrow().keys().next().is_none_or(|(first, _)| rank < *first)
    }

    #[inline(always)]
    fn take(self, quota: Quota) -> Result<SharePermit, Self> {
        let is_reserved = self.0.shares.usage().total >= quota.common;
        if is_reserved && !self.0.fits_reserve(quota) {
            return Err(self);
        }
        self.0.count(1, is_reserved);
        Ok(SharePermit { share: self, is_reserved })
    }
}

impl PartialEq for Share {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Account {
    fn of_host(&self) -> &Self {
        self.host.as_deref().unwrap_or(self)
    }

    fn rank(&self) -> Rank {
        let (held, depth) = (self.held.get(), Reverse(self.key.depth));
        let load = held.max(self.of_host().reserved.get());
        Rank { yields: self.yields.get(), holds_any: held > 0, load, depth }
    }

    fn fits_reserve(&self, quota: Quota) -> bool {
        let Rank { holds_any, load, .. } = self.rank();
        let size = if holds_any { quota.reserve } else { quota.reserve.max(quota.stretch) };
        load < 2 * size.saturating_sub(self.shares.usage().reserved)
    }

    #[inline]
    fn count(self: &Rc<Self>, change: isize, is_reserved: bool) {
        let Usage { total, mut reserved } = self.shares.usage();
        if is_reserved {
            let of_host = &self.of_host().reserved;
            of_host.set(of_host.get().wrapping_add_signed(change));
            reserved = reserved.wrapping_add_signed(change);
        }
        self.shares.usage.set(Usage { total: total.wrapping_add_signed(change), reserved });
        self.held.set(self.held.get().wrapping_add_signed(change));
        if !self.shares.waiting.borrow().is_empty() {
            self.yields.set(false);
            self.reorder();
        }
    }

    /// Gives the account its place among those that wait, and wakes the waiter that is now next.
    #[cold]
    fn reorder(self: &Rc<Self>) {
        let first = || self.shares.waiting.borrow().values().next().cloned();
        self.move_to_rank();
        // A rank also changes with what the other servers of its host hold.
        while first().is_some_and(|first| first.move_to_rank()) {}
        first().inspect(|first| first.queue.wake_first());
    }

    /// Returns whether the account has moved.
    fn move_to_rank(self: &Rc<Self>) -> bool {
        let Shares { waiting, last_number, .. } = self.shares;
        let rank = (!self.queue.is_empty()).then(|| self.rank());
        if rank == self.place.get().map(|(before, _)| before) {
            return false;
        }

        let place = rank.map(|rank| (rank, last_number.replace(last_number.get() + 1)));
        self.place.replace(place).inspect(|before| _ = waiting.borrow_mut().remove(before));
        waiting.borrow_mut().extend(place.map(|place| (place, self.clone())));
        true
    }
}

impl SharePermit {
    pub fn share(&self) -> &Share {
        &self.share
    }
}

impl Drop for SharePermit {
    #[inline]
    fn drop(&mut self) {
        self.share.0.count(-1, self.is_reserved);
    }
}
