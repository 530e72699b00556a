//! Gets the responses that are not in the cache: it waits for the attempts of other tasks, and starts
//! attempts for the rest.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::select_all;

use super::attempt::{SharedAttempt, SharedResult};
use super::need::Need;
use crate::attempt::state::Attempt;
use crate::engine::Phase;
use crate::response::{AttemptResult, Cause, Failure};
use crate::{runtime, slices};

/// A stale entry stands in this long before the fan-out's time is up, or a tenth of that time if that
/// is less. It must still be judged, and other tasks may wait for it.
const MARGIN: Duration = Duration::from_millis(100);

/// Looking for one response, or settling it, counts as this many bytes of work.
pub(super) const NEED_COST: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Wakeup {
    /// One of the attempts has ended.
    Ended,
    /// The fan-out's time is nearly up.
    LastChance,
    /// The attempt's own time is up.
    TimedOut,
}

/// Gives each of the `open` needs its result, through `done`. `start` begins one attempt for several
/// of them.
pub(super) async fn fetch(
    attempt: &Attempt,
    mut open: Vec<Need>,
    start: impl Fn(&[Need]) -> Result<Rc<SharedAttempt>, Failure>,
    mut done: impl AsyncFnMut(Need, AttemptResult),
) {
    let timeout =
        attempt.handling.fetching.as_ref().expect("the task has no request of its own").timeout;
    while !open.is_empty() {
        open.iter_mut().for_each(Need::join);
        open.sort_by_key(|need| need.awaited.is_some());
        let unsent = open.partition_point(|need| need.awaited.is_none());
        let started = (unsent > 0).then(|| start(&open[..unsent]));
        match &started {
            Some(Ok(own)) => (0..unsent).for_each(|it| open[it].lead(SharedResult::new(own, it))),
            _ => attempt.enter(Phase::FirstByte),
        }
        let unmade = started.and_then(Result::err);
        // A task that only waits takes no place in the shares.
        attempt.runner.set(None);

        let wakeup = if unmade.is_some() { Wakeup::Ended } else { wait(attempt, &open).await };
        let late = (wakeup != Wakeup::Ended).then(|| Err(time_out(attempt, timeout, wakeup)));
        // The time of the task's programs does not count against that of its attempt.
        let step = async {
            for mut need in std::mem::take(&mut open) {
                let mut result = match (&need.awaited, &unmade) {
                    (None, Some(failure)) => Some(Err(failure.clone())),
                    _ => need.settle().await,
                };
                if let Some(late) = late.as_ref().filter(|_| result.is_none()) {
                    result = need.stand_in_for(late).await;
                    result = result.or_else(|| (wakeup == Wakeup::TimedOut).then(|| late.clone()));
                }
                match result {
                    Some(result) => done(need, result).await,
                    None => open.push(need),
                }
                slices::spend(NEED_COST).await;
            }
        };
        attempt.deadline.suspend(step).await;
    }
    attempt.deadline.stop();
}

async fn wait(attempt: &Attempt, open: &[Need]) -> Wakeup {
    let mut all =
        Vec::from_iter(open.iter().filter_map(|need| Some(&need.awaited.as_ref()?.0.attempt)));
    all.dedup_by_key(|shared| Rc::as_ptr(shared));
    let (first, others) = all.split_first().expect("each need waits for an attempt");
    attempt.shared.set(Some(first.sender.clone()));
    for need in open {
        need.attempt.shared.set(need.awaited.as_ref().map(|(it, _)| it.attempt.sender.clone()));
    }

    let mut first = pin!(first.follow(attempt));
    let mut others =
        (!others.is_empty()).then(|| select_all(others.iter().map(|it| it.ended().boxed_local())));
    let has_stale = open.iter().any(Need::has_stale);
    let mut timer = has_stale.then(|| runtime::sleep_until(last_chance(attempt)));

    poll_fn(|cx| {
        let has_ended = first.poll_unpin(cx).is_ready()
            || others.iter_mut().any(|it| it.poll_unpin(cx).is_ready());
        Poll::Ready(if has_stale && attempt.is_out_of_time(!has_ended) {
            Wakeup::TimedOut
        } else if has_ended {
            Wakeup::Ended
        } else if timer.iter_mut().any(|it| it.poll_unpin(cx).is_ready()) {
            Wakeup::LastChance
        } else {
            return Poll::Pending;
        })
    })
    .await
}

fn last_chance(Attempt { job, .. }: &Attempt) -> Instant {
    let (settings, epoch) = (job.settings(), job.epoch.get());
    let own = if job.is_answered.get() { settings.timeout } else { settings.client_limit().0 };
    let limit = job.client_deadline.map_or(own, |end| own.min(end - epoch));
    epoch + limit - MARGIN.min(limit / 10)
}

/// Only a configured limit counts against a server, or a client could mark them all as failed.
fn time_out(attempt: &Attempt, limit: Duration, wakeup: Wakeup) -> Failure {
    match wakeup == Wakeup::LastChance && attempt.job.client_deadline.is_some() {
        true => Failure::new(Cause::Timeout, "no response in time"),
        false => attempt.time_out(limit),
    }
}
