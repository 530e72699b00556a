//! Keeps the attempts for a slow server from taking the room that the others need.

use std::time::Duration;

use super::connections::Connections;
use super::error::Error;
use super::selection::Outgoing;
use crate::attempt::context::JobContext;
use crate::attempt::state::{Attempt, AttemptStage};
use crate::engine::SharedRunners;
use crate::log::debug;
use crate::upstream::{Candidates, Pace, SLOW};

/// Room comes back in many ways, so the first task that waits for it looks again this often.
const RECHECK: Duration = Duration::from_millis(5);

/// A burst can use up the room before its server is seen to be slow. So a server with this many open
/// attempts is held to the room too.
const MANY: usize = 8;

/// Whether an attempt that has chosen its peer must go through `admit`.
#[inline(always)]
pub fn is_in_doubt(attempt: &Attempt) -> bool {
    let pace = &attempt.peer().server.pace;
    pace.is_slower_than(SLOW) || pace.open_attempts() >= MANY && !has_room(&attempt.job, pace)
}

/// While the worker has room, this changes nothing. Otherwise the attempt changes to a prompt peer if
/// it may, and else waits unsent, so that it can still be shed.
pub async fn admit(
    outgoing: &Outgoing<'_>,
    connections: &Connections,
    runners: &SharedRunners,
) -> Result<(), Error> {
    let Outgoing { attempt, request, candidates } = outgoing;
    let (job, server) = (&attempt.job, attempt.peer().server.clone());
    let pace = &server.pace;

    // The tasks for one host have one share of the runners, since their servers are not known in time.
    let mut may_crowd_host = false;
    if let (Candidates::Any(peers), true) = (candidates, pace.is_slower_than(SLOW)) {
        let is_crowding = pace.open_attempts() >= runners.spare().min(connections.spare());
        if request.affinity.is_none() && (is_crowding || !has_room(job, pace)) {
            let breaker = job.settings().breaker;
            if attempt.selection.borrow_mut().avoid_stalled(peers, breaker) {
                return Ok(());
            }
        }
        may_crowd_host = attempt.has_shared_runner()
            && request.affinity.is_some()
            && peers.up().any(|peer| !peer.is_stalled(SLOW));
    }

    let crowds_host = || may_crowd_host && pace.open_attempts() > runners.spare();
    let may_go = || !is_in_doubt(attempt) || has_room(job, pace) && !crowds_host();
    if may_go() {
        return Ok(());
    }

    debug!(job.log(), "the worker has no room for more tasks to {}, waiting", server.name());
    let turn = async {
        let waiter = server.queue.join();
        waiter.turn(None).await;
        while !may_go() {
            waiter.turn(Some(RECHECK)).await;
        }
    };
    let wait = attempt.wait_without_runner(runners, AttemptStage::WaitingForRoom, turn);
    outgoing.wait_with_peer(wait).await?;
    attempt.keep_to_rate().await;
    Ok(())
}

#[inline(never)]
fn has_room(job: &JobContext, pace: &Pace) -> bool {
    let mut held = job.slot.get().into_iter().chain(job.permit.get());
    held.all(|pressure| pressure.admits(pace.open_attempts()))
}
