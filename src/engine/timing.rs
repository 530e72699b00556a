//! Where the time of one attempt went.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The attempt waits for the worker, or for `max_conns`, and not for a server.
    Queue,
    Resolve,
    Connect,
    Tls,
    /// From the first byte of the request to the first of the response.
    FirstByte,
    Body,
}

impl Phase {
    pub const ALL: [Self; 6] =
        [Self::Queue, Self::Resolve, Self::Connect, Self::Tls, Self::FirstByte, Self::Body];

    pub fn name(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Resolve => "resolve",
            Self::Connect => "connect",
            Self::Tls => "tls",
            Self::FirstByte => "first_byte",
            Self::Body => "body",
        }
    }
}

/// Each timing has one server, so a failover begins a new one. Times count from the fan-out's start.
#[derive(Clone, Debug, Default)]
pub struct Timing {
    /// Attempts count from 1. A task that made no attempt has one timing, with 0.
    pub number: usize,
    pub server: Option<Rc<str>>,
    /// The phases in order. A phase may come more than once.
    pub stretches: Vec<(Phase, Range<Duration>)>,
    /// A failed attempt has two texts here: its status or error in a word, and the full message.
    pub failure: Option<Box<[String; 2]>>,
}

impl Timing {
    /// The time in `phase`, if the attempt got that far.
    pub fn of(&self, phase: Phase) -> Option<Duration> {
        self.sum(|it| it == phase)
    }

    /// The phases before the body that the attempt reached. The rest of `time` is the body's.
    pub fn phases(&self) -> impl Iterator<Item = (Phase, Duration)> {
        let before_body = Phase::ALL.into_iter().take_while(|&phase| phase != Phase::Body);
        before_body.filter_map(|phase| Some((phase, self.of(phase)?)))
    }

    /// The time in all phases but the queue.
    pub fn time(&self) -> Duration {
        self.sum(|phase| phase != Phase::Queue).unwrap_or_default()
    }

    /// Whether the connection was open already. It is `None` if the attempt reached no server.
    pub fn is_reused(&self) -> Option<bool> {
        self.server.as_ref().map(|_| self.of(Phase::Connect).is_none())
    }

    fn sum(&self, counts: impl Fn(Phase) -> bool) -> Option<Duration> {
        let stretches = self.stretches.iter().filter(|(phase, _)| counts(*phase));
        stretches.map(|(_, span)| span.end - span.start).reduce(|sum, time| sum + time)
    }
}
