//! Keeps the attempts for a slow server from taking the room that the others need.

use std::time::Duration;

use super::connections::Connections;
use super::error::Error;
use super::selection::Outgoing;
use crate::attempt::state::AttemptStage;
use crate::engine::SharedRunners;
use crate::log::debug;
use crate::upstream::{Candidates, SLOW};

/// Room comes back in many ways, so the first task that waits for it looks again this often.
const RECHECK: Duration = Duration::from_millis(5);

/// Is called for an attempt whose peer is slow. While the worker has room, that changes nothing.
/// Otherwise the attempt changes to a prompt peer if it may, and else waits unsent, so that it can
/// still be shed.
pub async fn admit(
    outgoing: &Outgoing<'_>,
    connections: &Connections,
    runners: &SharedRunners,
) -> Result<(), Error> {
    let Outgoing { attempt, request, candidates } = outgoing;
    let (job, server) = (&attempt.job, attempt.peer().server.clone());
    let held = || server.pace.open_attempts();
    let has_room =
        || [&job.slot, &job.permit].iter().all(|it| it.get().is_none_or(|it| it.admits(held())));

    // The tasks for one host have one share of the runners, since their servers are not known in time.
    let mut may_crowd_host = false;
    if let Candidates::Any(peers) = candidates {
        let is_crowding = held() >= runners.spare().min(connections.spare());
        if request.affinity.is_none() && (is_crowding || !has_room()) {
            let breaker = job.settings().breaker;
            if attempt.selection.borrow_mut().avoid_stalled(peers, breaker) {
                return Ok(());
            }
        }
        may_crowd_host = attempt.has_shared_runner()
            && request.affinity.is_some()
            && peers.up().any(|peer| !peer.is_stalled(SLOW));
    }

    let may_go = || {
        !server.pace.is_slower_than(SLOW)
            || has_room() && !(may_crowd_host && held() >= runners.spare())
    };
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
    outgoing.wait_with_peer(wait).await
}
