//! A peer is a server in one host's list, together with its health there.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::server::Server;
use crate::limit::WaitQueue;
use crate::log::{Level, Log};
use crate::proto::PeerConfig;
use crate::{runtime, throttle};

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

pub struct Peer {
    pub server: Rc<Server>,
    pub config: PeerConfig,
    /// These failures count towards `max_fails`. If the peer `is_recovering`, a success clears them.
    fails: Streak,
    is_recovering: Cell<bool>,
    /// These errors count towards the breaker. An open breaker lets one attempt through as a probe.
    /// While that attempt is in flight, `probe` holds the breaker's limit.
    errors: Streak,
    probe: Cell<Option<usize>>,
    attempts: Cell<usize>,
    /// The host's tasks wait here because of `max_conns`.
    queue: Rc<WaitQueue>,
}

/// Counts failures. The time is that of the last failure, or of the last attempt that was let through.
#[derive(Default)]
struct Streak(Cell<Option<(usize, Instant)>>);

/// Counts one attempt against the `max_conns` of a peer.
pub struct PeerGuard(Rc<Peer>);

impl Streak {
    /// Counts a failure, and returns the new count.
    fn add(&self) -> usize {
        self.0.set(Some((self.count() + 1, runtime::now())));
        self.count()
    }

    fn count(&self) -> usize {
        self.0.get().map_or(0, |(count, _)| count)
    }

    /// Returns true if the count has reached `limit` and `time` has not passed yet. 0 means no limit.
    fn blocks(&self, limit: usize, time: Duration) -> bool {
        self.0.get().is_some_and(|(count, since)| {
            limit > 0 && count >= limit && runtime::now() - since < time
        })
    }

    /// If `time` has passed, starts that period again and returns true, to let one attempt through.
    fn renew(&self, time: Duration) -> bool {
        let over = self.0.get().filter(|&(_, since)| runtime::now() - since >= time);
        over.inspect(|&(count, _)| self.0.set(Some((count, runtime::now())))).is_some()
    }
}

impl Peer {
    pub(super) fn new(server: Rc<Server>, config: PeerConfig, queue: Rc<WaitQueue>) -> Self {
        let (fails, is_recovering, errors, probe, attempts) = Default::default();
        Self { server, config, fails, is_recovering, errors, probe, attempts, queue }
    }

    /// Returns true while `max_fails` keeps the peer out.
    pub fn is_failed(&self) -> bool {
        self.fails.blocks(self.config.max_fails, self.config.fail_timeout)
    }

    pub fn is_barred(&self, breaker: Option<Breaker>) -> bool {
        breaker.is_some_and(|Breaker { errors, time }| self.errors.blocks(errors, time))
    }

    /// Returns a number that changes with each failure.
    pub fn failures(&self) -> usize {
        self.fails.count() + self.errors.count()
    }

    pub fn is_full(&self) -> bool {
        (1..=self.attempts.get()).contains(&self.config.max_conns)
    }

    pub(super) fn enter(self: &Rc<Self>, breaker: Option<Breaker>) -> PeerGuard {
        // As in nginx, a success soon after a failure does not undo it.
        if self.fails.renew(self.config.fail_timeout) || self.is_failed() {
            self.is_recovering.set(true);
        }
        if let Some(Breaker { errors, time }) = breaker {
            if self.errors.count() >= errors && self.errors.renew(time) {
                self.probe.set(Some(errors));
            }
        }
        self.attempts.set(self.attempts.get() + 1);
        PeerGuard(self.clone())
    }

    /// `has_alternatives` says whether the task could have gone to another peer.
    pub fn report(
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

        self.probe.set(None);
        if self.is_recovering.take() && health != Health::Failed {
            self.fails.0.set(None);
        }
        let PeerConfig { max_fails, fail_timeout, .. } = self.config;
        if health == Health::Failed && self.fails.add() == max_fails && has_alternatives {
            warn("max_fails", fail_timeout);
        }

        if health == Health::Good {
            self.errors.0.set(None);
        } else if let Some(breaker) = breaker.filter(|it| self.errors.add() == it.errors) {
            warn("fanout_breaker", breaker.time);
        }
    }
}

impl Drop for PeerGuard {
    fn drop(&mut self) {
        let Peer { config, errors, probe, attempts, queue, .. } = &*self.0;
        attempts.set(attempts.get() - 1);
        if config.max_conns > 0 {
            queue.wake_first();
        }

        // A fan-out that fails fast cancels the probe as soon as its other tasks are refused, and
        // would do so for ever. So the breaker closes, until the next failure.
        if let Some(limit) = probe.take() {
            errors.0.set(errors.0.get().map(|(_, since)| (limit - 1, since)));
        }
    }
}
