//! Finds an attempt its peer, and waits for one while all are at `max_conns`.

use std::time::Duration;

use super::error::Error;
use crate::attempt::state::{Attempt, AttemptStage};
use crate::log::debug;
use crate::request::Request;
use crate::runtime;
use crate::upstream::{Candidates, Choice};

/// Nothing announces the end of a `fail_timeout`, so the first waiter looks again this often.
const RECHECK: Duration = Duration::from_millis(100);

/// Returns false if the attempt must wait, which it also does behind others that wait.
#[inline]
pub fn try_choose(
    attempt: &Attempt,
    request: &Request,
    candidates: &Candidates,
) -> Result<bool, Error> {
    match candidates {
        Candidates::Any(peers) if !peers.queue.is_empty() => Ok(false),
        _ => choose(attempt, request, candidates),
    }
}

pub async fn wait_for_peer(
    attempt: &Attempt,
    request: &Request,
    candidates: &Candidates<'_>,
) -> Result<(), Error> {
    debug!(attempt.job.log(), "the servers of {request} are at max_conns, waiting");
    let Candidates::Any(peers) = candidates else { unreachable!("one peer has no max_conns") };

    let wait = async {
        let mut waiter = peers.queue.join();
        loop {
            waiter.turn(Some(RECHECK)).await;
            if choose(attempt, request, candidates)? {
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
    attempt.wait(AttemptStage::WaitingForPeer, wait).await
}

/// Returns false if every peer that the attempt could use is at `max_conns`.
#[inline(always)]
pub fn choose(
    attempt: &Attempt,
    request: &Request,
    candidates: &Candidates,
) -> Result<bool, Error> {
    let breaker = attempt.job.settings().breaker;
    let choice = attempt.selection.borrow_mut().choose(candidates, request.hash, breaker);
    match choice {
        Choice::Made => {
            debug!(
                attempt.job.log(),
                "server {} chosen for {request}",
                attempt.peer().server.name()
            );
            Ok(true)
        }
        Choice::AllFull => Ok(false),
        Choice::AllBarred => {
            attempt.stage.set(AttemptStage::Choosing);
            Err(Error::Unavailable)
        }
    }
}
