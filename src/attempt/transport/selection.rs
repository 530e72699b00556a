//! Chooses a peer for an attempt, and waits for one while all are at `max_conns`.

use std::rc::Rc;
use std::time::Duration;

use super::error::Error;
use crate::attempt::state::{Attempt, AttemptStage};
use crate::log::debug;
use crate::proto::Transport;
use crate::request::Request;
use crate::response::{Failure, Response, RetrySafety};
use crate::runtime;
use crate::upstream::{Candidates, Choice, Hosts};

/// Nothing announces the end of a `fail_timeout`, so the first waiter looks again this often.
const RECHECK: Duration = Duration::from_millis(100);

/// With a `zone` it looks this often, because nothing announces the end of another worker's attempt.
const ZONE_RECHECK: Duration = Duration::from_millis(2);

/// A request on its way, with the peers that it may go to.
pub struct Outgoing<'a> {
    pub attempt: &'a Rc<Attempt>,
    pub request: &'a Rc<Request>,
    pub candidates: Candidates<'a>,
}

impl Outgoing<'_> {
    /// Returns false if the attempt must wait, which it also does behind others that wait.
    #[inline(always)]
    pub(super) fn try_choose(&self) -> Result<bool, Error> {
        match &self.candidates {
            Candidates::Any(peers) if !peers.host.queue.is_empty() => Ok(false),
            _ => self.choose(),
        }
    }

    pub(super) async fn wait_for_peer(&self, hosts: &Hosts) -> Result<(), Error> {
        debug!(self.attempt.job.log(), "the servers of {} are at max_conns, waiting", self.request);
        let Candidates::Any(peers) = &self.candidates else { unreachable!("one has no max_conns") };

        let host = &peers.host;
        let recheck = if host.has_zone() { ZONE_RECHECK } else { RECHECK };
        let wait = async {
            let _counted = host.count_waiter();
            let mut place = (host.queue.join(), host.claim_turn());
            loop {
                place.0.turn(Some(recheck)).await;
                hosts.upstreams.forget_dead_workers();
                if self.choose()? {
                    return Ok::<_, Error>(());
                }
                // This task cannot use the peer that has room, so it steps aside for those that can.
                if peers.up().any(|peer| !peer.is_full() && !peer.is_set_aside()) {
                    drop(place);
                    runtime::sleep_until(runtime::now() + RECHECK).await;
                    place = (host.queue.join(), host.claim_turn());
                }
            }
        };
        self.attempt.wait(AttemptStage::WaitingForPeer, wait).await?;
        self.attempt.keep_to_rate().await;
        Ok(())
    }

    /// Returns false if every peer that the attempt could use is at `max_conns`.
    #[inline(always)]
    pub(super) fn choose(&self) -> Result<bool, Error> {
        let Self { attempt, request, candidates } = self;
        let (breaker, log) = (attempt.job.settings().breaker, attempt.job.log());
        let choice = attempt.selection.borrow_mut().choose(candidates, request.affinity, breaker);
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

    /// Waits, and then chooses another peer if the attempt's own has failed meanwhile.
    pub(super) async fn wait_with_peer<T>(
        &self,
        wait: impl Future<Output = T>,
    ) -> Result<T, Error> {
        let (peer, breaker) = (self.attempt.peer().clone(), self.attempt.job.settings().breaker);
        let failures = peer.failures();
        let output = wait.await;
        if peer.failures() != failures && (peer.is_failed() || peer.is_barred(breaker)) {
            self.choose()?;
        }
        Ok(output)
    }

    /// Sets the peer aside if a response asks for that. The `Retry-After` binds only that peer, so
    /// it is taken out of the response if a retry can go to another.
    #[cold]
    pub(super) fn obey_retry_after(&self, response: &mut Response) {
        let is_busy = !response.ok && matches!(response.meaning().as_u16(), 429 | 503);
        let Some(time) = response.retry_after.filter(|_| is_busy) else { return };
        let (own, breaker) = (self.attempt.peer(), self.attempt.job.settings().breaker);
        own.cool(time);

        if matches!(&self.candidates, Candidates::Any(peers) if peers.has_other_than(&own, breaker))
        {
            response.retry_after = None;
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
