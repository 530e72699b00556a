//! A server as one host lists it, and what the worker remembers of it there.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::server::Server;
use crate::limit::WaitQueue;
use crate::log::{Level, Log};
use crate::proto::PeerConfig;
use crate::{runtime, throttle};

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
    /// The failures that count towards `max_fails`, and whether the next success clears them.
    fails: Streak,
    on_trial: Cell<bool>,
    /// The errors that count towards the breaker. While the one attempt that an open breaker has let
    /// through is in flight, `probe` has the breaker's limit.
    errors: Streak,
    probe: Cell<Option<usize>>,
    attempts: Cell<usize>,
    /// Where the host's tasks wait because of `max_conns`.
    queue: Rc<WaitQueue>,
}

/// A number of failures, and the time of the last, or of the last attempt that was let through.
#[derive(Default)]
struct Streak(Cell<Option<(usize, Instant)>>);

/// Counts one attempt against the `max_conns` of a peer.
pub struct PeerGuard(Rc<Peer>);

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
    fn bars(&self, limit: usize, time: Duration) -> bool {
        self.0.get().is_some_and(|(count, since)| {
            limit > 0 && count >= limit && runtime::now() - since < time
        })
    }

    /// If `time` has passed, lets one attempt through and begins it again.
    fn renew(&self, time: Duration) -> bool {
        let over = self.0.get().filter(|&(_, since)| runtime::now() - since >= time);
        over.inspect(|&(count, _)| self.0.set(Some((count, runtime::now())))).is_some()
    }
}

impl Peer {
    pub(super) fn new(server: Rc<Server>, config: PeerConfig, queue: Rc<WaitQueue>) -> Self {
        let (fails, on_trial, errors, probe, attempts) = Default::default();
        Self { server, config, fails, on_trial, errors, probe, attempts, queue }
    }

    /// Whether `max_fails` has marked it.
    pub fn is_failed(&self) -> bool {
        self.fails.bars(self.config.max_fails, self.config.fail_timeout)
    }

    pub fn is_barred(&self, breaker: Option<Breaker>) -> bool {
        breaker.is_some_and(|Breaker { errors, time }| self.errors.bars(errors, time))
    }

    /// A number that changes with each failure.
    pub fn failures(&self) -> usize {
        self.fails.count() + self.errors.count()
    }

    pub fn is_full(&self) -> bool {
        (1..=self.attempts.get()).contains(&self.config.max_conns)
    }

    pub(super) fn enter(self: &Rc<Self>, breaker: Option<Breaker>) -> PeerGuard {
        // As in nginx, a success soon after a failure does not undo it.
        if self.fails.renew(self.config.fail_timeout) || self.is_failed() {
            self.on_trial.set(true);
        }
        if let Some(Breaker { errors, time }) = breaker {
            if self.errors.count() >= errors && self.errors.renew(time) {
                self.probe.set(Some(errors));
            }
        }
        self.attempts.set(self.attempts.get() + 1);
        PeerGuard(self.clone())
    }

    /// `has_alternatives` is whether a task could have gone elsewhere.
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
        if self.on_trial.take() && health != Health::Failed {
            self.fails.0.set(None);
        }
        if health == Health::Failed
            && self.fails.add(runtime::now()) == self.config.max_fails
            && has_alternatives
        {
            warn("max_fails", self.config.fail_timeout);
        }

        if health == Health::Good {
            self.errors.0.set(None);
        } else if let Some(breaker) =
            breaker.filter(|it| self.errors.add(runtime::now()) == it.errors)
        {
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
            self.queue.wake_first();
        }

        // A fan-out that fails fast cancels the probe as soon as its other tasks are refused, and
        // would do so for ever. So the breaker closes, until the next failure.
        if let Some(limit) = self.probe.take() {
            self.errors.0.set(self.errors.0.get().map(|(_, since)| (limit - 1, since)));
        }
    }
}
