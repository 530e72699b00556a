//! Chooses the peer that a task tries next, given the peers that it has tried.

use std::rc::Rc;

use foldhash::HashMap;

use super::peer::{Breaker, Peer, PeerGuard};
use super::peers::{Candidates, Peers};

#[derive(Default)]
pub struct Selection {
    /// This is the task's current peer, or its last one.
    pub peer: Option<Rc<Peer>>,
    /// This is true if the task could have gone to another peer.
    pub has_alternatives: bool,
    guard: Option<PeerGuard>,
    tried: Option<Box<TriedPeers>>,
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
    /// Returns the selection for the task's next attempt.
    pub fn for_retry(&mut self) -> Self {
        self.leave();
        if let Some(tried) = &mut self.tried {
            tried.0.values_mut().for_each(|is_current| *is_current = false);
        }
        Self { tried: self.tried.take(), ..Self::default() }
    }

    #[inline(always)]
    pub fn choose(
        &mut self,
        candidates: &Candidates,
        hash: Option<u32>,
        breaker: Option<Breaker>,
    ) -> Choice {
        let peer = match candidates {
            Candidates::Only(peer) if peer.is_barred(breaker) => return Choice::AllBarred,
            Candidates::Only(peer) => *peer,
            Candidates::Any(peers) => match self.choose_among(peers, hash, breaker) {
                Ok(peer) => peer,
                Err(choice) => return choice,
            },
        };
        self.peer = Some(peer.clone());
        self.guard = Some(peer.enter(breaker));
        Choice::Made
    }

    /// Returns true if the current attempt has a peer left to fail over to.
    pub fn can_fail_over(&self, candidates: &Candidates, breaker: Option<Breaker>) -> bool {
        let is_left = |peer: &Rc<Peer>| {
            self.peer.as_ref().is_none_or(|own| !Rc::ptr_eq(own, peer))
                && self.has_tried(peer) != Some(true)
                && !peer.is_barred(breaker)
        };
        matches!(candidates, Candidates::Any(peers) if peers.up().any(is_left))
    }

    /// Stops counting against the peer's `max_conns`.
    pub fn release(&mut self) {
        self.guard = None;
    }

    /// Notes the peer as tried, before another is chosen.
    pub fn leave(&mut self) {
        self.release();
        if let Some(peer) = self.peer.take().filter(|_| self.has_alternatives) {
            self.tried.get_or_insert_default().0.insert(Rc::as_ptr(&peer), true);
        }
    }

    fn choose_among<'a>(
        &mut self,
        peers: &'a Peers,
        hash: Option<u32>,
        breaker: Option<Breaker>,
    ) -> Result<&'a Rc<Peer>, Choice> {
        if let Some(peer) = peers.only().filter(|it| !it.is_full() && !it.is_barred(breaker)) {
            return Ok(peer);
        }
        self.has_alternatives = peers.only().is_none();

        // Peers that are marked as failed come last. Within each kind, untried peers come before
        // those of an earlier attempt, which then begin a new round.
        for (failed, again) in [(false, false), (false, true), (true, false), (true, true)] {
            let is_usable = |peer: &Peer| {
                self.has_tried(peer).is_none_or(|is_current| again && !is_current)
                    && peer.is_failed() == failed
                    && !peer.is_barred(breaker)
            };
            if let Some(peer) = peers.next(hash, |peer| is_usable(peer) && !peer.is_full()) {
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

    /// If the task has tried `peer`, returns whether that was in the current attempt.
    fn has_tried(&self, peer: &Peer) -> Option<bool> {
        self.tried.as_ref()?.0.get(&std::ptr::from_ref(peer)).copied()
    }
}
