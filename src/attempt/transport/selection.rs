//! Chooses a peer for an attempt, and waits for one while all are at `max_conns`.

use std::rc::Rc;
use std::time::Duration;

use super::error::Error;
use crate::attempt::state::{Attempt, AttemptStage};
use crate::log::debug;
use crate::proto::Transport;
use crate::request::Request;
use crate::response::{Failure, RetrySafety};
use crate::runtime;
use crate::upstream::{Candidates, Choice};

/// Nothing announces the end of a `fail_timeout`, so the first waiter looks again this often.
const RECHECK: Duration = Duration::from_millis(100);

/// A request on its way, with the peers that it may go to.
pub struct Outgoing<'a> {
    pub attempt: &'a Rc<Attempt>,
    pub request: &'a Rc<Request>,
    pub candidates: Candidates<'a>,
}

impl Outgoing<'_> {
    /// Returns false if the attempt must wait, which it also does behind others that wait.
    #[inline]
    pub(super) fn try_choose(&self) -> Result<bool, Error> {
        match &self.candidates {
            Candidates::Any(peers) if !peers.queue.is_empty() => Ok(false),
            _ => self.choose(),
        }
    }

    pub(super) async fn wait_for_peer(&self) -> Result<(), Error> {
        debug!(self.attempt.job.log(), "the servers of {} are at max_conns, waiting", self.request);
        let Candidates::Any(peers) = &self.candidates else { unreachable!("one has no max_conns") };

        let wait = async {
            let mut waiter = peers.queue.join();
            loop {
                waiter.turn(Some(RECHECK)).await;
                if self.choose()? {
                    return Ok(());
                }
                // This task cannot use the peer that has room, so it steps aside for those that can.
                if peers.up().any(|peer| !peer.is_full() && !peer.is_failed()) {
                    drop(waiter);
                    runtime::sleep_until(runtime::now() + RECHECK).await;
                    waiter = peers.queue.join();
                }
            }
        };
        self.attempt.wait(AttemptStage::WaitingForPeer, wait).await
    }

    /// Returns false if every peer that the attempt could use is at `max_conns`.
    #[inline(always)]
    pub(super) fn choose(&self) -> Result<bool, Error> {
        let Self { attempt, request, candidates } = self;
        let (breaker, log) = (attempt.job.settings().breaker, attempt.job.log());
        let choice = attempt.selection.borrow_mut().choose(candidates, request.hash, breaker);
        match choice {
            Choice::Made => {
                debug!(log, "server {} chosen for {request}", attempt.peer().server.name());
                Ok(true)
            }
            Choice::AllFull => Ok(false),
            Choice::AllBarred => {
                attempt.stage.set(AttemptStage::Choosing);
                Err(Error::Unavailable)
            }
        }
    }

    /// Gives the failure back, unless nothing was sent and another server can be tried.
    pub(super) fn fail_over(&self, failure: Failure) -> Result<(), Failure> {
        let breaker = self.attempt.job.settings().breaker;
        let has_other = self.attempt.selection.borrow().can_fail_over(&self.candidates, breaker);
        if failure.retry_safety != RetrySafety::Any || !has_other {
            return Err(failure);
        }
        self.attempt.fail_over(self.request, failure);
        Ok(())
    }
}

#[inline]
pub(super) fn transport(attempt: &Attempt, request: &Request) -> Transport {
    Transport {
        tls: request.tls.clone(),
        bind: attempt.job.bind.clone(),
        protocol: request.protocol,
    }
}
