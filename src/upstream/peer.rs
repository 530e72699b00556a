//! A peer is a server in one host's list, together with its health there.

use std::cell::{Cell, OnceCell};
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use super::host::HostState;
use super::server::Server;
use super::state::ServerState;
use crate::limit::{Share, ShareKey, Shares};
use crate::log::{Level, Log};
use crate::proto::PeerConfig;
use crate::throttle;
use crate::zone::{Count, Marks, ServerEntry};

/// A `Retry-After` sets a server aside for at most this long, or for `fail_timeout` if that is more.
const MAX_COOLING: Duration = Duration::from_secs(60);

/// The settings of `fanout_breaker`.
#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    pub errors: usize,
    pub time: Duration,
}

/// What an attempt has shown of its server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Good,
    /// The server answered with a 5xx that does not count as a success.
    Erring,
    Failed,
}

/// The things of which each peer has a share.
#[derive(Clone, Copy)]
pub enum Scarce {
    Connections,
    Runners,
}

pub struct Peer {
    pub server: Rc<Server>,
    pub config: PeerConfig,
    pub(super) host: Rc<HostState>,
    /// Where other workers see the peer.
    pub(super) entry: Option<ServerEntry>,
    /// In an upstream with a `zone`, all workers go by the same marks.
    zone_marks: Option<&'static Marks>,
    own_marks: Marks,
    /// If this is set, a success clears the failures that count towards `max_fails`.
    is_recovering: Cell<bool>,
    /// An open breaker lets one attempt through as a probe. While that attempt is in flight, this
    /// holds the breaker's limit.
    probe: Cell<Option<usize>>,
    /// The attempts of this worker that have chosen the peer.
    attempts: Cell<usize>,
    /// This is nginx's `current_weight` under `least_conn`.
    pub(super) credit: Cell<isize>,
    shares: [OnceCell<Share>; 2],
}

impl Peer {
    pub(super) fn new(server: Rc<Server>, config: PeerConfig, host: Rc<HostState>) -> Self {
        let entry = host.shared.as_ref().and_then(|shared| shared.entry_of(&server.address));
        let zone_marks = entry.as_ref().filter(|_| host.has_zone()).map(|it| &it.record().marks);
        let (own_marks, is_recovering, probe, attempts, credit, shares) = Default::default();
        #[rustfmt::skip]
        return Self {
            server, config, host, entry, zone_marks,
            own_marks, is_recovering, probe, attempts, credit, shares,
        };
    }

    /// Returns the peer's share of what `shares` hands out. `key` names the peer's host, and has the
    /// given `depth`.
    #[inline(always)]
    pub fn share(
        &self,
        what: Scarce,
        shares: &'static Shares,
        depth: usize,
        key: impl FnOnce() -> ShareKey,
    ) -> Share {
        let id = NonZeroUsize::new(Rc::as_ptr(&self.server).addr()).expect("it is not null");
        let find = || shares.of_server(key(), id);
        if depth == 0 { self.shares[what as usize].get_or_init(find).clone() } else { find() }
    }

    /// Returns true while `max_fails` keeps the peer out.
    pub fn is_failed(&self) -> bool {
        self.marks().fails.blocks(self.config.max_fails, self.config.fail_timeout)
    }

    /// Whether tasks go to the peer only if they have no other.
    pub fn is_set_aside(&self) -> bool {
        self.is_failed() || self.marks().cooling.is_running()
    }

    /// Whether a task that waits for the peer is likely to wait for longer than `patience`.
    pub fn is_stalled(&self, patience: Duration) -> bool {
        self.server.pace.is_slower_than(patience) || self.is_set_aside()
    }

    #[inline]
    pub fn is_barred(&self, breaker: Option<Breaker>) -> bool {
        breaker.is_some_and(|Breaker { errors, time }| self.marks().errors.blocks(errors, time))
    }

    /// Returns a number that changes with each failure.
    #[inline]
    pub fn failures(&self) -> usize {
        self.marks().fails.count() + self.marks().errors.count()
    }

    /// Counts the attempts that have chosen the peer. With a `zone`, those of all workers count.
    pub(super) fn attempts(&self) -> usize {
        self.zone_entry().map_or(self.attempts.get(), |entry| entry.total(Count::Attempts))
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.config.max_conns > 0 && self.attempts() + self.places_owed() >= self.config.max_conns
    }

    /// Returns the state as this worker sees it.
    pub(super) fn state(&self) -> ServerState {
        match () {
            _ if self.marks().is_barred() => ServerState::Open,
            _ if self.marks().cooling.is_running() => ServerState::Cooling,
            _ if self.server.pace.is_silent() => ServerState::Stalled,
            _ if self.is_failed() => ServerState::Failed,
            _ => ServerState::Up,
        }
    }

    /// Shows the state to the other workers.
    pub(super) fn publish(&self) {
        self.entry.as_ref().inspect(|entry| entry.set(Count::State, self.state() as usize));
    }

    /// Counts an attempt, whatever `max_conns` says.
    #[inline]
    pub(super) fn enter(&self, breaker: Option<Breaker>) {
        self.count(1);
        self.admit(breaker);
    }

    /// Counts an attempt, unless another worker has just taken the last place under `max_conns`.
    #[inline]
    pub(super) fn try_enter(&self, breaker: Option<Breaker>) -> bool {
        self.count(1);
        if self.config.max_conns > 0 && !self.confirm_place() {
            self.count(-1);
            return false;
        }
        self.admit(breaker);
        true
    }

    #[inline]
    pub(super) fn leave(&self) {
        self.count(-1);
        if self.config.max_conns > 0 {
            self.host.queue.wake_first();
        }
        // A fan-out that fails fast cancels the probe as soon as its other tasks are refused, and
        // would do so for ever. So the breaker closes, until the next failure.
        if let Some(limit) = self.probe.take() {
            self.marks().errors.cap(limit - 1);
        }
    }

    /// Sets the peer aside, as a `Retry-After` asks.
    pub fn cool(&self, time: Duration) {
        self.marks().cooling.start(time.min(MAX_COOLING.max(self.config.fail_timeout)));
        self.publish();
    }

    /// `has_alternatives` says whether the task could have gone to another peer.
    #[inline]
    pub(super) fn report(
        &self,
        health: Health,
        breaker: Option<Breaker>,
        has_alternatives: bool,
        log: &Log,
    ) {
        self.probe.set(None);
        if health != Health::Good || self.is_recovering.get() || self.marks().errors.count() > 0 {
            self.change_marks(health, breaker, has_alternatives, log);
        }
    }

    #[cold]
    fn change_marks(
        &self,
        health: Health,
        breaker: Option<Breaker>,
        has_alternatives: bool,
        log: &Log,
    ) {
        let warn = |why: &str, time: Duration| {
            if throttle::admits(log, Level::Warn) {
                let name = self.server.name();
                log.write(
                    Level::Warn,
                    format_args!("fanout server {name} is left out for {time:?} ({why})"),
                );
            }
        };

        let Marks { fails, errors, .. } = self.marks();
        if self.is_recovering.take() && health != Health::Failed {
            fails.clear();
        }
        let PeerConfig { max_fails, fail_timeout, .. } = self.config;
        if health == Health::Failed && fails.add() == max_fails && has_alternatives {
            warn("max_fails", fail_timeout);
        }

        if health == Health::Good {
            errors.clear();
        } else {
            self.entry.as_ref().map(|entry| entry.record().failures.fetch_add(1, Relaxed));
            breaker.inspect(|it| self.marks().note_breaker(it.errors, it.time));
            if let Some(breaker) = breaker.filter(|it| errors.add() == it.errors) {
                warn("fanout_breaker", breaker.time);
            }
        }
        self.publish();
    }

    #[inline]
    fn marks(&self) -> &Marks {
        self.zone_marks.unwrap_or(&self.own_marks)
    }

    fn zone_entry(&self) -> Option<&ServerEntry> {
        self.zone_marks.and(self.entry.as_ref())
    }

    #[inline]
    fn count(&self, change: isize) {
        self.attempts.set(self.attempts.get().wrapping_add_signed(change));
        self.entry.as_ref().inspect(|entry| entry.add(Count::Attempts, change));
    }

    /// Notes if an attempt is the one that tries a marked peer again.
    #[inline(always)]
    fn admit(&self, breaker: Option<Breaker>) {
        if self.failures() > 0 {
            self.admit_marked(breaker);
        }
    }

    #[cold]
    fn admit_marked(&self, breaker: Option<Breaker>) {
        let Marks { fails, errors, .. } = self.marks();
        // As in nginx, a success soon after a failure does not undo it.
        if fails.renew(self.config.fail_timeout) || self.is_failed() {
            self.is_recovering.set(true);
        }
        if let Some(Breaker { errors: limit, time }) = breaker {
            if errors.count() >= limit && errors.renew(time) {
                self.probe.set(Some(limit));
            }
        }
    }

    /// Each worker counts its attempt before it reads the total, so two never take the same place.
    fn confirm_place(&self) -> bool {
        let Some(entry) = self.zone_entry() else { return true };
        fence(SeqCst);
        let fits = entry.total(Count::Attempts) <= self.config.max_conns;
        if fits {
            entry.record().last_row.store(entry.row(), Relaxed);
        }
        fits
    }

    /// Counts the workers that wait for a place under `max_conns`, and have a better claim than this
    /// one. Without that, a worker would hand each place on to its own next task.
    fn places_owed(&self) -> usize {
        let Some((entry, host)) = self.zone_entry().zip(self.host.shared.as_ref()) else {
            return 0;
        };
        let was_last = entry.record().last_row.load(Relaxed) == entry.row();
        let own = self.attempts.get() + usize::from(was_last);
        let is_owed = |&(row, waiting): &(usize, usize)| {
            waiting > 0 && row != entry.row() && entry.of_row(row, Count::Attempts) < own
        };
        host.entry.by_row(Count::Attempts).filter(is_owed).count()
    }
}
