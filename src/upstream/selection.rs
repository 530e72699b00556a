//! Chooses the peer that a task tries next, given the peers that it has tried.

use std::rc::Rc;

use foldhash::HashMap;

use super::pace::SLOW;
use super::peer::{Breaker, Health, Peer};
use super::peers::{Candidates, Peers};
use crate::log::Log;
use crate::request::Affinity;
use crate::zone::Count;

#[derive(Default)]
pub struct Selection {
    /// This is the task's current peer, or its last one.
    peer: Option<Rc<Peer>>,
    /// This is true if the task could have gone to another peer.
    has_alternatives: bool,
    standing: Standing,
    tried: Option<Box<TriedPeers>>,
}

/// What the peer counts the attempt as. With any but `Gone`, it counts against `max_conns`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Standing {
    #[default]
    Gone,
    Chosen,
    /// The worker holds the attempt back.
    Waiting,
    /// The attempt has waited for the server since this time.
    Open(usize),
}

/// Lists the peers that the task has left. The flag is true if it left one in the current attempt.
#[derive(Default)]
struct TriedPeers(HashMap<*const Peer, bool>);

pub enum Choice {
    Made,
    /// Every peer that the task could use is at `max_conns`.
    AllFull,
    /// `fanout_breaker` is open for every peer that the task could use.
    AllBarred,
}

impl Selection {
    #[inline]
    pub fn peer(&self) -> Option<&Rc<Peer>> {
        self.peer.as_ref()
    }

    /// Returns the selection for the task's next attempt.
    pub fn for_retry(&self) -> Self {
        let last = self.peer.iter().filter(|_| self.has_alternatives).map(Rc::as_ptr);
        let earlier = self.tried.iter().flat_map(|tried| tried.0.keys().copied());
        let tried = HashMap::from_iter(earlier.chain(last).map(|peer| (peer, false)));
        let mut next = Self::default();
        next.tried = (!tried.is_empty()).then(|| TriedPeers(tried).into());
        next
    }

    #[inline(always)]
    pub fn choose(
        &mut self,
        candidates: &Candidates,
        affinity: Option<Affinity>,
        breaker: Option<Breaker>,
    ) -> Choice {
        let peer = match candidates {
            Candidates::Only(peer) if peer.is_barred(breaker) => return Choice::AllBarred,
            Candidates::Only(peer) => {
                peer.enter(breaker);
                *peer
            }
            Candidates::Any(peers) => match self.choose_among(peers, affinity, breaker) {
                Ok(peer) if peer.try_enter(breaker) => peer,
                Ok(_) => return Choice::AllFull,
                Err(choice) => return choice,
            },
        };
        self.take(peer);
        Choice::Made
    }

    /// Changes to a peer of the same tier that is not stalled. Returns false if none of those can take the attempt.
    pub fn avoid_stalled(&mut self, peers: &Peers, breaker: Option<Breaker>) -> bool {
        let is_backup = self.peer.as_ref().is_some_and(|own| own.config.backup);
        let is_usable = |peer: &Peer| {
            peer.config.backup == is_backup
                && self.is_left(peer, breaker)
                && !peer.is_stalled(SLOW)
                && !peer.is_full()
        };
        let other = peers.next(None, is_usable).filter(|peer| peer.try_enter(breaker));
        other.inspect(|peer| self.take(peer)).is_some()
    }

    /// Returns true if the current attempt has a peer left to fail over to.
    pub fn can_fail_over(&self, candidates: &Candidates, breaker: Option<Breaker>) -> bool {
        let is_left = |peer: &Rc<Peer>| self.is_left(peer, breaker);
        matches!(candidates, Candidates::Any(peers) if peers.up().any(is_left))
    }

    /// Notes that the worker holds the attempt back.
    pub fn wait(&mut self) {
        self.stand(Standing::Waiting);
    }

    /// Notes that the attempt now waits for its server.
    #[inline(always)]
    pub fn open(&mut self) {
        match (&self.peer, self.standing) {
            (Some(peer), Standing::Chosen) => {
                self.standing = Standing::Open(peer.server.pace.open())
            }
            (Some(_), Standing::Waiting) => self.reopen(),
            _ => {}
        }
    }

    /// Tells the peer how the attempt went, if that says anything about it.
    #[inline(always)]
    pub fn report(&mut self, health: Option<Health>, breaker: Option<Breaker>, log: &Log) {
        let Some(peer) = &self.peer else { return };
        if let Standing::Open(since) = self.standing {
            peer.server.pace.close(since, health.is_some_and(|it| it != Health::Failed));
            self.standing = Standing::Chosen;
        }
        health.inspect(|&health| peer.report(health, breaker, self.has_alternatives, log));
    }

    /// Stops counting against the peer's `max_conns`.
    #[inline(always)]
    pub fn release(&mut self) {
        if let Some(peer) = self.peer.as_ref().filter(|_| self.standing != Standing::Gone) {
            peer.leave();
            match self.standing {
                Standing::Chosen => self.standing = Standing::Gone,
                _ => self.stand(Standing::Gone),
            }
        }
    }

    /// Notes the peer as tried, before another is chosen.
    pub fn leave(&mut self) {
        self.release();
        if let Some(peer) = self.peer.take().filter(|_| self.has_alternatives) {
            self.tried.get_or_insert_default().0.insert(Rc::as_ptr(&peer), true);
        }
    }

    /// `peer` has counted the attempt already.
    #[inline(always)]
    fn take(&mut self, peer: &Rc<Peer>) {
        self.release();
        (self.peer, self.standing) = (Some(peer.clone()), Standing::Chosen);
    }

    #[cold]
    fn reopen(&mut self) {
        self.stand(Standing::Chosen);
        self.open();
    }

    /// Changes to any standing but `Open`, unless the attempt has no peer.
    #[cold]
    fn stand(&mut self, new: Standing) {
        let Some(peer) = self.peer.as_ref().filter(|_| self.standing != Standing::Gone) else {
            return;
        };
        let old = std::mem::replace(&mut self.standing, new);
        if let Standing::Open(since) = old {
            peer.server.pace.close(since, false);
        }
        let change = isize::from(new == Standing::Waiting) - isize::from(old == Standing::Waiting);
        peer.entry.as_ref().inspect(|entry| entry.add(Count::Waiting, change));
    }

    fn choose_among<'a>(
        &mut self,
        peers: &'a Peers,
        affinity: Option<Affinity>,
        breaker: Option<Breaker>,
    ) -> Result<&'a Rc<Peer>, Choice> {
        if let Some(peer) = peers.only().filter(|it| !it.is_full() && !it.is_barred(breaker)) {
            return Ok(peer);
        }
        self.has_alternatives = peers.only().is_none();

        // Peers that are set aside come last. Within each kind, untried peers come before those of
        // an earlier attempt, which then begin a new round.
        for (aside, again) in [(false, false), (false, true), (true, false), (true, true)] {
            let is_usable = |peer: &Peer| {
                self.has_tried(peer).is_none_or(|is_current| again && !is_current)
                    && peer.is_set_aside() == aside
                    && !peer.is_barred(breaker)
            };
            if let Some(peer) = peers.next(affinity, |peer| is_usable(peer) && !peer.is_full()) {
                if let Some(tried) = self.tried.as_mut().filter(|_| again) {
                    tried.0.retain(|_, is_current| *is_current);
                }
                return Ok(peer);
            }
            if again && peers.up().any(|peer| is_usable(peer)) {
                return Err(Choice::AllFull);
            }
        }
        Err(Choice::AllBarred)
    }

    /// Whether the current attempt could still move on to `peer`.
    fn is_left(&self, peer: &Peer, breaker: Option<Breaker>) -> bool {
        self.peer.as_deref().is_none_or(|own| !std::ptr::eq(own, peer))
            && self.has_tried(peer) != Some(true)
            && !peer.is_barred(breaker)
    }

    /// If the task has tried `peer`, returns whether that was in the current attempt.
    fn has_tried(&self, peer: &Peer) -> Option<bool> {
        self.tried.as_ref()?.0.get(&std::ptr::from_ref(peer)).copied()
    }
}

impl Drop for Selection {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}
