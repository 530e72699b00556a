//! Gives up a job's tasks that wait for a stalled server, when the worker runs short of what the
//! job holds. `limit/pressure.rs` says when that is.

use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::work::{JobWork, handed_over};
use crate::attempt::Obstacle;
use crate::engine::{Fanout, Record, Task};
use crate::limit::Pressure;
use crate::location::{Group, Kind};
use crate::response::{Cause, Failure};
use crate::runtime::{self, Capacity};
use crate::upstream::{Peer, SLOW};

/// A job that has had its turn lets the others have theirs, and asks again after this long.
const PAUSE: Duration = Duration::from_millis(250);

/// New jobs are refused before the limit only for servers that take longer than this.
const LONG: Duration = Duration::from_secs(1);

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

/// Whether a job that has just got a permit must heed the `pressure` on that. A job of one task has no
/// other that could gain. And a location may pass `fanout_max_detached` with its first few jobs, so half
/// of those have room however full the worker is.
pub fn is_subject_to(work: &JobWork, pressure: &Pressure) -> bool {
    let location = work.job.location;
    let is_single = matches!(location.tasks.groups(), [Group { kind: Kind::Task, .. }]);
    let is_among_first = location.detached.used() * 32 <= pressure.room().total;
    !can_refuse(work, pressure) || !(is_single || is_among_first)
}

/// Whether new jobs can be refused for want of this, which loses nothing.
fn can_refuse(work: &JobWork, pressure: &Pressure) -> bool {
    std::ptr::eq(pressure, &work.worker.detached) && !work.job.settings().persists
}

/// Whether a new job must not detach, because it would only add to a backlog that is never shed. The
/// last permits are kept for other jobs.
pub fn would_only_wait<'a>(work: &JobWork<'a>, fanout: &Fanout<'a, JobWork<'a>>) -> bool {
    let (worker, location) = (work.worker, work.job.location);
    let Capacity { free, total } = worker.detached.room();
    let waits_for_rate = free < total / 4 && location.rate_waiters.used() > total / 4;
    !worker.has_few_detached(location)
        && (waits_for_rate || worker.detached.is_short() && is_all_stalled(work, fanout, LONG))
}

/// Whether every task of a job goes to a stalled server.
fn is_all_stalled<'a>(
    work: &JobWork<'a>,
    fanout: &Fanout<'a, JobWork<'a>>,
    patience: Duration,
) -> bool {
    let is_stalled = |peer: &Peer| peer.is_stalled(patience);
    fanout.results().ids().all(|task| {
        let input = fanout.task(task).input.as_ref();
        input.is_some_and(|input| work.all_peers(fanout.results()[task].group, input, is_stalled))
    })
}

fn shed<'a>(work: &JobWork<'a>, fanout: &mut Fanout<'a, JobWork<'a>>, pressure: &Pressure) {
    // Where `would_only_wait` refuses new jobs, the accepted ones keep their tasks.
    let can_refuse = can_refuse(work, pressure);
    if can_refuse && is_all_stalled(work, fanout, SLOW) {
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
            if work.job.settings().persists {
                return handed_over();
            }
            let server =
                if let Obstacle::Peer(it) = &obstacle { Some(it.server.name()) } else { None };
            let message = format!("shed while it waited for {what}: the worker is short of room");
            Failure::new(Cause::Unavailable, message).at(server.cloned())
        })
    });
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::rc::Rc;

    use futures_util::future::join_all;

    use super::*;
    use crate::engine::{Require, Stragglers};
    use crate::fixtures::gateway::{TestWorker, location_of, reply};
    use crate::fixtures::{for_seeds, pick};
    use crate::location::Overrides;
    use crate::request::Snapshot;

    const HEALTHY: u64 = 2;

    /// Purges go to bad servers and two healthy ones, in a worker with little room.
    #[test]
    fn no_healthy_task_starves_or_is_shed_and_every_permit_comes_back() {
        let all_shed = Cell::new(0);
        for_seeds(24, |rng| {
            let delays = (0..rng.usize(1..4)).map(|_| pick(rng, &[2000, 3_600_000]));
            let mut delays = Vec::from_iter(delays.chain([HEALTHY; 2]));
            rng.shuffle(&mut delays);
            let (slots, detaches) = (rng.usize(128..400), rng.bool());
            let (count, gap) = (pick(rng, &[20, 500, 500]), Duration::from_millis(rng.u64(8..20)));

            let (arrivals, lines, is_roomy) = purge(&delays, slots, detaches, count, gap);
            for (times, _) in arrivals.iter().zip(&delays).filter(|(_, delay)| **delay == HEALTHY) {
                assert_eq!(times.len(), count);
                let lateness = (0..).zip(times).map(|(number, &time)| time - gap * number);
                assert!(lateness.max().unwrap() < Duration::from_millis(10));
            }
            let shed = lines.iter().filter(|line| line.contains("shed while")).count();
            assert!(shed == 0 || !is_roomy, "{shed} tasks were shed while there was room");
            all_shed.set(all_shed.get() + shed);
        });
        assert!(all_shed.get() > 0);
    }

    /// Returns when each server got each purge, the log, and whether half of the room always was free.
    fn purge(
        delays: &[u64],
        slots: usize,
        detaches: bool,
        count: usize,
        gap: Duration,
    ) -> (Vec<Vec<Duration>>, Vec<String>, bool) {
        let detach = Overrides {
            stragglers: Some(Stragglers::Detach),
            require: Some(Require::Count(0)),
            ..Overrides::default()
        };
        let overrides = if detaches { detach } else { Overrides::default() };
        let location = &*Box::leak(Box::new(location_of(Kind::Each, overrides)));
        let ports = Vec::from_iter((100..).take(delays.len()));
        let arrivals = Rc::new(RefCell::new(vec![Vec::new(); delays.len()]));

        runtime::block_on(async {
            let (start, delays, noted) = (runtime::now(), delays.to_vec(), arrivals.clone());
            runtime::set_servers(move |port, _| {
                let server = usize::from(port - 100);
                noted.borrow_mut()[server].push(runtime::now() - start);
                vec![(delays[server], reply(200, "text/plain", ""))]
            });
            runtime::set_worker_connections(slots);
            let gateway = TestWorker::with_limits(&ports, None, slots / 2, slots);
            let (worker, is_roomy) = (gateway.worker, Cell::new(true));

            let client = async |number: usize| {
                runtime::sleep_until(start + gap * number as u32).await;
                let free = runtime::capacity().free.min(worker.detached.room().free);
                assert!(free > 0, "client {number} found no room");
                is_roomy.set(is_roomy.get() && free > slots / 2);

                let _slot = (!detaches).then(runtime::take_slot);
                let status = gateway.ask(location, Snapshot::default()).await.status();
                assert!(status == 202 || !detaches);
            };
            join_all((0..count).map(client)).await;

            worker.client.connections.pool.shut();
            assert_eq!([runtime::capacity().free, worker.detached.room().free], [slots; 2]);
            assert_eq!(worker.client.runners.shares.usage(), Default::default());
            assert_eq!(worker.client.connections.usage(), Default::default());
            for server in worker.client.hosts.upstreams.peers(&"pool".into()).unwrap().up() {
                assert_eq!(server.server.pace.open_attempts(), 0);
            }
            (arrivals.take(), gateway.lines.0.take(), is_roomy.get())
        })
    }
}
