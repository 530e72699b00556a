//! A server as one host lists it, and what the worker remembers of it there.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::line::Line;
use super::server::Server;
use crate::log::{Level, Log};
use crate::proto::Address;
use crate::throttle;

/// One address of a `server` line.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PeerConfig {
    pub address: Address,
    /// As it was written, if it was.
    pub name: Option<Box<[u8]>>,
    pub weight: usize,
    /// For these two, 0 is no limit.
    pub max_conns: usize,
    pub max_fails: usize,
    pub fail_timeout: Duration,
    pub backup: bool,
    pub state: PeerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PeerState {
    Up,
    /// It still serves, but takes no new clients.
    Draining,
    Down,
}

/// `fanout_breaker`.
#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    pub errors: usize,
    pub time: Duration,
}

/// What an attempt has shown of its server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Good,
    /// It answered a 5xx that is no success.
    Erring,
    Failed,
}

pub struct Peer {
    pub server: Rc<Server>,
    pub config: PeerConfig,
    /// For `max_fails`, and whether the next success clears it.
    fails: Streak,
    on_trial: Cell<bool>,
    /// For the breaker, and its limit while the attempt that it let through has shown nothing.
    errors: Streak,
    probe: Cell<Option<usize>>,
    attempts: Cell<usize>,
    /// Of the host's tasks that wait because of `max_conns`.
    line: Rc<Line>,
}

/// A number of failures, and the time of the last, or of the last attempt that was let through.
#[derive(Default)]
struct Streak(Cell<Option<(usize, Instant)>>);

/// One attempt on a peer, for `max_conns`.
pub struct PeerGuard(Rc<Peer>);

impl PeerConfig {
    /// With nginx's defaults.
    pub fn new(address: Address, backup: bool) -> Self {
        let (weight, max_fails, fail_timeout) = (1, 1, Duration::from_secs(10));
        Self {
            address,
            name: None,
            weight,
            max_conns: 0,
            max_fails,
            fail_timeout,
            backup,
            state: PeerState::Up,
        }
    }
}

impl Streak {
    /// Returns the new number.
    fn add(&self, now: Instant) -> usize {
        self.0.set(Some((self.count() + 1, now)));
        self.count()
    }

    fn count(&self) -> usize {
        self.0.get().map_or(0, |(count, _)| count)
    }

    /// Whether it has reached `limit`, less than `time` ago.
    fn bars(&self, limit: usize, time: Duration, now: impl Fn() -> Instant) -> bool {
        self.0
            .get()
            .is_some_and(|(count, since)| limit > 0 && count >= limit && now() - since < time)
    }

    /// If `time` has passed, lets one attempt through and begins it again.
    fn renew(&self, time: Duration, now: impl Fn() -> Instant) -> bool {
        let over = self.0.get().filter(|&(_, since)| now() - since >= time);
        over.inspect(|&(count, _)| self.0.set(Some((count, now())))).is_some()
    }
}

impl Peer {
    pub(super) fn new(server: Rc<Server>, config: PeerConfig, line: Rc<Line>) -> Self {
        let (fails, on_trial, errors, probe, attempts) = Default::default();
        Self { server, config, fails, on_trial, errors, probe, attempts, line }
    }

    /// Whether `max_fails` has marked it.
    pub(super) fn is_failed(&self, now: impl Fn() -> Instant) -> bool {
        self.fails.bars(self.config.max_fails, self.config.fail_timeout, now)
    }

    pub(super) fn is_barred(&self, breaker: Option<Breaker>, now: impl Fn() -> Instant) -> bool {
        breaker.is_some_and(|Breaker { errors, time }| self.errors.bars(errors, time, now))
    }

    /// Changes with each failure.
    pub(super) fn failures(&self) -> usize {
        self.fails.count() + self.errors.count()
    }

    pub(super) fn is_full(&self) -> bool {
        (1..=self.attempts.get()).contains(&self.config.max_conns)
    }

    pub(super) fn lease(
        self: &Rc<Self>,
        breaker: Option<Breaker>,
        now: fn() -> Instant,
    ) -> PeerGuard {
        // As in nginx, a success soon after a failure does not undo it.
        if self.fails.renew(self.config.fail_timeout, now) || self.is_failed(now) {
            self.on_trial.set(true);
        }
        if let Some(Breaker { errors, time }) = breaker {
            if self.errors.count() >= errors && self.errors.renew(time, now) {
                self.probe.set(Some(errors));
            }
        }
        self.attempts.set(self.attempts.get() + 1);
        PeerGuard(self.clone())
    }

    /// `has_peers` is whether a task could have gone elsewhere.
    pub(super) fn report(
        &self,
        health: Health,
        breaker: Option<Breaker>,
        has_peers: bool,
        now: impl Fn() -> Instant,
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

        self.probe.set(None);
        if self.on_trial.take() && health != Health::Failed {
            self.fails.0.set(None);
        }
        if health == Health::Failed && self.fails.add(now()) == self.config.max_fails && has_peers {
            warn("max_fails", self.config.fail_timeout);
        }

        if health == Health::Good {
            self.errors.0.set(None);
        } else if let Some(breaker) = breaker.filter(|it| self.errors.add(now()) == it.errors) {
            warn("fanout_breaker", breaker.time);
        }
    }
}

impl Deref for PeerGuard {
    type Target = Rc<Peer>;

    fn deref(&self) -> &Rc<Peer> {
        &self.0
    }
}

impl Drop for PeerGuard {
    fn drop(&mut self) {
        self.attempts.set(self.attempts.get() - 1);
        if self.config.max_conns > 0 {
            self.line.notify();
        }

        // A fan-out that fails fast cancels the probe as soon as its other tasks are refused, and
        // would do so for ever. So the breaker closes, until the next failure.
        if let Some(limit) = self.probe.take() {
            self.errors.0.set(self.errors.0.get().map(|(_, since)| (limit - 1, since)));
        }
    }
}
