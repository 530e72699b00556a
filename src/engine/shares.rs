//! Shares something scarce among hosts, so that one which hangs cannot take it all.
//!
//! Most of it is common, and goes to whoever asks. The rest is a reserve, of which a host can take
//! only a part. What comes back goes to the waiting host that holds the least.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use foldhash::HashMap;

/// Whose share a task counts against.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShareKey {
    /// A hash of the host.
    pub host: u32,
    /// The fan-outs that the task's request has passed through. Their tasks may be this worker's own
    /// and hold a host's share while they wait for it, so each depth has a share of its own.
    pub depth: u8,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Quota {
    pub common: usize,
    /// A host may hold up to twice what is left of this.
    pub reserve: usize,
    /// How far the reserve stretches for a host that holds nothing.
    pub stretch: usize,
}

/// The permits that are out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub total: usize,
    pub reserved: usize,
}

#[derive(Default)]
pub struct Shares(RefCell<State>);

#[derive(Default)]
struct State {
    usage: Usage,
    /// Of those that hold or wait.
    accounts: HashMap<ShareKey, Account>,
    /// The first ticket of each share_key that waits.
    line: BTreeSet<(Rank, u64, ShareKey)>,
    last_ticket: u64,
}

type Rank = (usize, Reverse<u8>);

#[derive(Default)]
struct Account {
    held: usize,
    tickets: BTreeMap<u64, Waker>,
}

/// Goes back when dropped.
pub struct Permit<'a> {
    shares: &'a Shares,
    // Not a `ShareKey`, whose padding would make every task in flight larger.
    host: u32,
    depth: u8,
    reserved: bool,
}

/// A permit for what outlives the task that acquired it.
pub struct OwnedPermit {
    shares: Rc<Shares>,
    share_key: ShareKey,
    reserved: bool,
}

/// A place in the line, which is left when dropped.
pub struct Waiter<'a> {
    shares: &'a Shares,
    pub share_key: ShareKey,
    number: u64,
}

impl Shares {
    pub fn usage(&self) -> Usage {
        self.0.borrow().usage
    }

    /// Passes only those who wait and hold more.
    pub fn try_acquire(&self, share_key: ShareKey, quota: Quota) -> Option<Permit<'_>> {
        let first = self.0.borrow().line.first().map(|&(rank, ..)| rank);
        self.acquire(share_key, quota, |rank| first.is_none_or(|first| rank < first))
    }

    pub fn line_up(&self, share_key: ShareKey) -> Waiter<'_> {
        let state = &mut *self.0.borrow_mut();
        state.last_ticket += 1;
        let number = state.last_ticket;
        state.update(share_key, |account, _| account.tickets.insert(number, Waker::noop().clone()));
        Waiter { shares: self, share_key, number }
    }

    fn acquire(
        &self,
        share_key: ShareKey,
        quota: Quota,
        has_turn: impl Fn(Rank) -> bool,
    ) -> Option<Permit<'_>> {
        let reserved = self.0.borrow_mut().update(share_key, |account, usage| {
            let reserved = usage.total >= quota.common;
            let fits = !reserved
                || account.held < 2 * quota.reserve.saturating_sub(usage.reserved)
                || account.held == 0 && usage.reserved < quota.stretch;

            (fits && has_turn((account.held, Reverse(share_key.depth)))).then(|| {
                account.held += 1;
                usage.total += 1;
                usage.reserved += usize::from(reserved);
                reserved
            })
        })?;
        Some(Permit { shares: self, host: share_key.host, depth: share_key.depth, reserved })
    }

    fn release(&self, share_key: ShareKey, reserved: bool) {
        self.0.borrow_mut().update(share_key, |account, usage| {
            account.held -= 1;
            usage.total -= 1;
            usage.reserved -= usize::from(reserved);
        });
    }
}

impl State {
    /// The one place where an account changes. The first in line hears of any change.
    fn update<T>(
        &mut self,
        share_key: ShareKey,
        change: impl FnOnce(&mut Account, &mut Usage) -> T,
    ) -> T {
        let place = |it: &Account| {
            Some(((it.held, Reverse(share_key.depth)), *it.tickets.keys().next()?, share_key))
        };
        let account = self.accounts.entry(share_key).or_default();
        let (before, usage) = (place(account), self.usage);
        let output = change(account, &mut self.usage);

        let after = place(account);
        if account.held == 0 && after.is_none() {
            self.accounts.remove(&share_key);
        }
        if before != after {
            before.inspect(|before| _ = self.line.remove(before));
            self.line.extend(after);
        }
        if let Some((_, ticket, first)) =
            self.line.first().filter(|_| (before, usage) != (after, self.usage))
        {
            self.accounts[first].tickets[ticket].wake_by_ref();
        }
        output
    }
}

impl<'a> Waiter<'a> {
    pub fn is_first(&self) -> bool {
        self.shares.0.borrow().line.first().is_some_and(|&(_, number, _)| number == self.number)
    }

    pub fn poll_acquire(&self, cx: &Context, quota: Quota) -> Poll<Permit<'a>> {
        if let Some(permit) =
            self.is_first().then(|| self.shares.acquire(self.share_key, quota, |_| true)).flatten()
        {
            return Poll::Ready(permit);
        }
        let register =
            |it: &mut Account, _: &mut _| it.tickets.insert(self.number, cx.waker().clone());
        self.shares.0.borrow_mut().update(self.share_key, register);
        Poll::Pending
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.shares.0.borrow_mut().update(self.share_key, |it, _| it.tickets.remove(&self.number));
    }
}

impl Permit<'_> {
    /// `shares` must be those that it is from.
    pub fn into_owned(self, shares: &Rc<Shares>) -> OwnedPermit {
        assert!(std::ptr::eq(self.shares, &**shares));
        let (share_key, reserved) = (self.share_key(), self.reserved);
        std::mem::forget(self);
        OwnedPermit { shares: shares.clone(), share_key, reserved }
    }

    fn share_key(&self) -> ShareKey {
        ShareKey { host: self.host, depth: self.depth }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.shares.release(self.share_key(), self.reserved);
    }
}

impl Drop for OwnedPermit {
    fn drop(&mut self) {
        self.shares.release(self.share_key, self.reserved);
    }
}
