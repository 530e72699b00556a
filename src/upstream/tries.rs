//! Which server each task of a job tries next, and how far it has come there.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::error::Error;
use super::peer::{Breaker, Health, Peer, PeerGuard};
use super::peers::{Candidates, Peers};
use super::stopwatch::{Attempt, Stopwatch};
use crate::engine::{Attempts, Failure, Outcome, Phase, Record, TaskId};
use crate::log::Log;

pub struct Tries<'a> {
    breaker: Option<Breaker>,
    log: &'a Log,
    epoch: Instant,
    cursors: RefCell<Vec<Cursor>>,
    /// Until they are reported.
    failovers: RefCell<VecDeque<Failover>>,
    pub stopwatch: Option<Box<Stopwatch>>,
}

/// A failure that an attempt got past by going to another server.
pub type Failover = (TaskId, Outcome, Option<Box<Attempt>>);

/// Small, since each task that has started has one.
#[derive(Default)]
struct Cursor {
    peer: Option<Rc<Peer>>,
    stage: Stage,
    /// When it reached the peer, in milliseconds from the epoch, which wrap.
    reached: u32,
    has_peers: bool,
    sent: bool,
    body: BodyWait,
    /// The peers before that one, each with whether this attempt was there.
    tried: Option<Box<Tried>>,
}

/// How it stands with the body of a response whose head has come.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum BodyWait {
    #[default]
    NotWaiting,
    Waiting,
    /// The attempt's time is up.
    Stopped,
}

#[derive(Default)]
struct Tried(HashMap<*const Peer, bool>);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Choosing,
    AtMaxConns,
    NoConnection,
    /// From here on, a failure is the server's.
    Reached,
    Reported,
}

impl<'a> Tries<'a> {
    pub fn new(
        breaker: Option<Breaker>,
        log: &'a Log,
        epoch: Instant,
        stopwatch: Option<Box<Stopwatch>>,
    ) -> Self {
        let (cursors, failovers) = Default::default();
        Self { breaker, log, epoch, cursors, failovers, stopwatch }
    }

    /// Notes that the task's attempt has come to `phase`, if it is timed.
    #[inline]
    pub fn time(&self, task: TaskId, phase: Phase) {
        self.stopwatch.as_ref().inspect(|stopwatch| stopwatch.enter(task, phase));
    }

    #[inline]
    pub fn note(&self, task: TaskId, change: impl FnOnce(&mut Attempt)) {
        if let Some(stopwatch) = &self.stopwatch {
            stopwatch.note(task, change);
        }
    }

    pub fn begin(&self, task: TaskId) {
        let mut cursor = self.cursor(task);
        cursor.leave();
        cursor.tried.iter_mut().flat_map(|it| it.0.values_mut()).for_each(|this| *this = false);
    }

    pub fn take_failover(&self) -> Option<Failover> {
        self.failovers.borrow_mut().pop_front()
    }

    /// Hears of a head that is a success, which counts at once if its body is streamed.
    pub fn succeed(&self, task: TaskId, now: fn() -> Instant) {
        self.report(task, Some(Health::Good), now);
    }

    /// The task's next server. None while all that it could have are at `max_conns`.
    pub(super) fn choose(
        &self,
        task: TaskId,
        servers: &Candidates,
        hash: Option<u32>,
        now: fn() -> Instant,
    ) -> Option<Result<PeerGuard, Error>> {
        let mut cursor = self.cursor(task);
        let peer = match servers {
            Candidates::Only(peer) => Some(*peer).filter(|it| !it.is_barred(self.breaker, now)),
            Candidates::Any(list) => self.choose_among(list, &mut cursor, hash, now)?,
        };
        cursor.peer = peer.cloned();
        Some(peer.map(|peer| peer.lease(self.breaker, now)).ok_or(Error::Unavailable))
    }

    fn choose_among<'l>(
        &self,
        list: &'l Peers,
        cursor: &mut Cursor,
        hash: Option<u32>,
        now: fn() -> Instant,
    ) -> Option<Option<&'l Rc<Peer>>> {
        cursor.has_peers = list.up().nth(1).is_some();

        // Those that are marked as failed come last. Within each kind, an earlier attempt's servers
        // come after the untried ones, and then begin a new round.
        for (failed, again) in [(false, false), (false, true), (true, false), (true, true)] {
            let fits = |peer: &Peer| {
                cursor.has_tried(peer).is_none_or(|in_this| again && !in_this)
                    && peer.is_failed(now) == failed
                    && !peer.is_barred(self.breaker, now)
            };
            if let Some(peer) = list.next(hash, |peer| fits(peer) && !peer.is_full()) {
                if let Some(tried) = cursor.tried.as_mut().filter(|_| again) {
                    tried.0.retain(|_, in_this| *in_this);
                }
                return Some(Some(peer));
            }
            if again && list.up().any(|peer| fits(peer)) {
                return None;
            }
        }
        Some(None)
    }

    /// Goes on within this attempt if there is another server, and otherwise gives the failure back.
    pub(super) fn fail_over(
        &self,
        task: TaskId,
        failure: Failure,
        servers: &Candidates,
        now: fn() -> Instant,
    ) -> Result<(), Failure> {
        let mut cursor = self.cursor(task);
        let is_left = |peer: &Rc<Peer>| {
            cursor.peer.as_ref().is_none_or(|own| !Rc::ptr_eq(own, peer))
                && cursor.has_tried(peer) != Some(true)
                && !peer.is_barred(self.breaker, now)
        };
        if !matches!(servers, Candidates::Any(list) if list.up().any(is_left)) {
            return Err(failure);
        }

        let outcome =
            Outcome::Failed(failure.at(cursor.peer.as_ref().map(|it| &**it.server.name())));
        let attempt = self.stopwatch.as_ref().and_then(|it| it.fail_over(task, &outcome));
        self.failovers.borrow_mut().push_back((task, outcome, attempt));
        cursor.leave();
        Ok(())
    }

    /// The task waits, for no fault of a server.
    pub(super) fn hold(&self, task: TaskId, stage: Stage) {
        self.cursor(task).stage = stage;
        self.time(task, Phase::Queue);
        self.note(task, |attempt| attempt.timing.server = None);
    }

    pub(super) fn reach(&self, task: TaskId, now: Instant) {
        let mut cursor = self.cursor(task);
        (cursor.stage, cursor.reached) = (Stage::Reached, self.milliseconds(now));
        self.note(task, |attempt| {
            attempt.timing.server = cursor.peer.as_ref().map(|it| it.server.name().clone());
        });
    }

    fn milliseconds(&self, now: Instant) -> u32 {
        (now - self.epoch).as_millis() as u32
    }

    /// Whether the task would not choose `peer` if it had another.
    pub(super) fn avoids(&self, peer: &Peer, now: fn() -> Instant) -> bool {
        peer.is_failed(now) || peer.is_barred(self.breaker, now)
    }

    /// Notes that the task waits for the rest of a body. False if its time is up.
    pub(super) fn may_wait_for_body(&self, task: TaskId) -> bool {
        let mut cursor = self.cursor(task);
        if cursor.body == BodyWait::NotWaiting {
            cursor.body = BodyWait::Waiting;
        }
        cursor.body == BodyWait::Waiting
    }

    pub(super) fn set_sent(&self, task: TaskId, sent: bool) {
        self.cursor(task).sent = sent;
    }

    /// Tells the peer what the attempt has shown, if it has come so far. Once for each.
    pub(super) fn report(&self, task: TaskId, health: Option<Health>, now: impl Fn() -> Instant) {
        let cursor = &mut *self.cursor(task);
        if let (Stage::Reached, Some(peer)) = (cursor.stage, &cursor.peer) {
            cursor.stage = Stage::Reported;
            health.inspect(|&it| peer.report(it, self.breaker, cursor.has_peers, now, self.log));
        }
    }

    fn cursor(&self, task: TaskId) -> RefMut<'_, Cursor> {
        RefMut::map(self.cursors.borrow_mut(), |cursors| {
            if cursors.len() <= task {
                cursors.resize_with(task + 1, Cursor::default);
            }
            &mut cursors[task]
        })
    }
}

impl Cursor {
    fn leave(&mut self) {
        (self.stage, self.body) = (Stage::Choosing, BodyWait::NotWaiting);
        if let Some(peer) = self.peer.take().filter(|_| self.has_peers) {
            self.tried.get_or_insert_default().0.insert(Rc::as_ptr(&peer), true);
        }
    }

    /// If it has, whether that was in this attempt.
    fn has_tried(&self, peer: &Peer) -> Option<bool> {
        self.tried.as_ref()?.0.get(&std::ptr::from_ref(peer)).copied()
    }
}

impl Attempts for Tries<'_> {
    #[inline]
    fn start(&self, task: TaskId, record: &Record, queued: Option<Duration>) {
        self.stopwatch.as_ref().inspect(|stopwatch| stopwatch.start(task, record, queued));
    }

    fn server(&self, task: TaskId) -> Option<Rc<str>> {
        let cursors = self.cursors.borrow();
        let cursor =
            cursors.get(task).filter(|it| matches!(it.stage, Stage::Reached | Stage::Reported))?;
        Some(cursor.peer.as_ref()?.server.name().clone())
    }

    fn lacks(&self, task: TaskId) -> Option<&'static str> {
        match self.cursors.borrow().get(task)?.stage {
            Stage::AtMaxConns => Some("no server came under its max_conns"),
            Stage::NoConnection => Some("no connection was free in the worker"),
            _ => None,
        }
    }

    fn sent(&self, task: TaskId) -> bool {
        self.cursors.borrow().get(task).is_some_and(|cursor| cursor.sent)
    }

    fn stop_reading(&self, task: TaskId) -> bool {
        std::mem::replace(&mut self.cursor(task).body, BodyWait::Stopped) == BodyWait::Waiting
    }

    fn time_out(&self, task: TaskId, now: Instant, limit: Duration) {
        // A server is not to blame if the task spent nearly all of its time elsewhere.
        let had = self.milliseconds(now).wrapping_sub(self.cursor(task).reached);
        let is_slow = Duration::from_millis(had.into()) >= limit / 10;
        self.report(task, is_slow.then_some(Health::Failed), || now);
    }
}
