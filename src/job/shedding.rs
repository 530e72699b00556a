//! Gives up a job's tasks that wait for a stalled server, when the worker runs short of what the
//! job holds. `limit/pressure.rs` says when that is.

use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::work::{JobWork, handed_over};
use crate::attempt::Obstacle;
use crate::engine::{Fanout, Record, Task, Work};
use crate::limit::Pressure;
use crate::response::{Cause, Failure};
use crate::runtime::{self, Capacity};
use crate::upstream::SLOW;

/// A job that has had its turn lets the others have theirs, and asks again after this long.
const PAUSE: Duration = Duration::from_millis(250);

/// A job has this while the worker holds back any of its tasks.
#[derive(Default)]
pub struct Shedding {
    /// The job's turn under the pressure on its client's slot, and under that on its permit.
    turns: [Option<(&'static Pressure, LocalBoxFuture<'static, ()>)>; 2],
}

impl Shedding {
    /// Sheds what must go by now. Returns whether any task has ended.
    pub fn poll<'a>(
        &mut self,
        cx: &mut Context,
        work: &JobWork<'a>,
        fanout: &mut Fanout<'a, JobWork<'a>>,
    ) -> bool {
        let open = fanout.pending();
        // An exiting worker does not wait for a turn that the next worker can wait for instead.
        if work.hands_over.get() && runtime::shutdown().is_some() {
            let waits = |task: &Task<JobWork>| task.attempt.as_ref()?.wait_reason();
            fanout.end_where(|_, _, task| waits(task).map(|_| handed_over()));
        }

        for (turn, held) in self.turns.iter_mut().zip([&work.job.slot, &work.job.permit]) {
            turn.take_if(|(own, _)| held.get().is_none_or(|held| !std::ptr::eq(*own, held)));
            let Some(pressure) = held.get() else { continue };

            let (_, wait) =
                turn.get_or_insert_with(|| (pressure, pressure.until_short().boxed_local()));
            while wait.poll_unpin(cx).is_ready() {
                shed(work, fanout, pressure);
                let pause = runtime::sleep_until(runtime::now() + PAUSE);
                *wait = pause.then(|()| pressure.until_short()).boxed_local();
            }
        }
        fanout.pending() < open
    }
}

/// Whether every task of a job goes to a stalled server.
pub fn is_all_stalled<'a>(work: &JobWork<'a>, fanout: &Fanout<'a, JobWork<'a>>) -> bool {
    fanout.results().ids().all(|task| {
        let input = fanout.task(task).input.as_ref();
        input.is_some_and(|input| work.is_stalled(fanout.results()[task].group, input))
    })
}

fn shed<'a>(work: &JobWork<'a>, fanout: &mut Fanout<'a, JobWork<'a>>, pressure: &Pressure) {
    // A client was told that its tasks would be sent. New jobs that can only add to this trouble are
    // refused instead, which loses nothing. So are those that would only wait for a rate.
    let is_stored = work.job.settings().persists;
    let can_refuse = std::ptr::eq(pressure, &work.worker.detached) && !is_stored;
    if can_refuse && is_all_stalled(work, fanout) {
        return;
    }

    // When nginx is about to turn clients away, a server need not be so slow.
    let Capacity { free, total } = pressure.room();
    let patience = if pressure.limit.is_none() && free < total / 16 { SLOW / 10 } else { SLOW };

    fanout.end_where(|_, record: &Record, task| {
        let input = task.input.as_ref()?;
        let obstacle = match task.attempt.as_ref().filter(|_| !record.is_pausing()) {
            Some(attempt) => attempt.obstacle()?,
            None => input.peer().cloned().map_or(Obstacle::Host, Obstacle::Peer),
        };
        let (gives_way, what) = match &obstacle {
            Obstacle::Rate => (!can_refuse, "its turn under fanout_rate"),
            Obstacle::Peer(peer) => (peer.is_stalled(patience), "a stalled server"),
            Obstacle::Host => (
                work.all_peers(record.group, input, |it| it.is_stalled(patience)),
                "stalled servers",
            ),
        };

        gives_way.then(|| {
            work.job.recorder.shed();
            if is_stored {
                return handed_over();
            }
            let server =
                if let Obstacle::Peer(it) = &obstacle { Some(it.server.name()) } else { None };
            let message = format!("shed while it waited for {what}: the worker is short of room");
            Failure::new(Cause::Unavailable, message).at(server.cloned())
        })
    });
}
