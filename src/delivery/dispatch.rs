//! Claims the tasks that are due, as many as each lane's window has room for.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::Notify;

use super::lane::Lane;
use super::task::Dispatcher;
use crate::job::{LocationHandle, Worker, while_serving};
use crate::location::LocationId;
use crate::log::Log;
use crate::runtime;
use crate::spool::{ClaimLimits, Claimed};
use crate::throttle::RateLimited;

/// How often it looks for tasks when none of its own ends.
const POLL: Duration = Duration::from_millis(100);

/// The tasks that it holds at most. Past half of them, a lane gets one only if it has none, so
/// that servers which hang leave room for others.
const HELD: usize = 1024;

/// How long a failed attempt keeps its id in the window. With more than 20 lanes it is a
/// millisecond for each, so that dead servers cost little however many they are.
const REST: Duration = Duration::from_millis(20);

/// Each task that is held has a reference to its lane.
type Lanes = HashMap<i64, Rc<Lane>>;

/// Runs until the worker exits.
pub async fn deliver(worker: &'static Worker, locations: Vec<impl LocationHandle>, log: Log) {
    let windows = locations.iter().filter_map(|handle| {
        let location = handle.location();
        Some((
            location.persist.as_ref()?.id.clone(),
            Lane::new(location.settings.concurrency).window(),
        ))
    });
    let windows = Arc::<[_]>::from_iter(windows);
    let dispatcher = Rc::new(Dispatcher::new(worker, locations, log));
    let (mut lanes, ended, pruning) =
        (Lanes::default(), Rc::new(Notify::new()), RateLimited::<1>::default());

    while runtime::shutdown().is_none() {
        let limits = limits(&lanes, windows.clone());
        let claim = worker
            .spool()
            .call(move |store, now| Ok((store.pending()?, store.claim(&limits, now)?)));
        if let Ok((pending, tasks)) = claim.await {
            worker.client.gauges.inspect(|gauges| gauges.spool_pending.set(pending));
            tasks.into_iter().for_each(|task| start(&dispatcher, task, &mut lanes, &ended));
        }

        if pruning.is_due() {
            lanes.retain(|_, lane| held(lane) > 0);
        }
        while_serving(runtime::within(POLL, pin!(ended.notified()))).await;
    }
    // The next worker counts the same tasks.
    worker.client.gauges.inspect(|gauges| gauges.spool_pending.set(0));
}

fn held(lane: &Rc<Lane>) -> usize {
    Rc::strong_count(lane) - 1
}

/// `windows` has the window with which a lane of each location begins.
fn limits(lanes: &Lanes, windows: Arc<[(LocationId, usize)]>) -> ClaimLimits {
    let (total, most) = match lanes.values().map(held).sum::<usize>() {
        all if all < HELD / 2 => (HELD / 2 - all, usize::MAX),
        all => (HELD.saturating_sub(all), 1),
    };

    let room =
        |(&id, lane): (_, &Rc<Lane>)| (id, lane.window().min(most).saturating_sub(held(lane)));
    let other = move |location: &str| {
        let id = LocationId::find(location, windows.iter().map(|(id, _)| id));
        windows.iter().find(|(own, _)| Some(own) == id).map(|&(_, window)| window.min(most))
    };
    ClaimLimits { total, lanes: lanes.iter().map(room).collect(), other: Box::new(other) }
}

fn start<H: LocationHandle>(
    dispatcher: &Rc<Dispatcher<H>>,
    task: Claimed,
    lanes: &mut Lanes,
    ended: &Rc<Notify>,
) {
    let lane = match dispatcher.locations(&task).next() {
        Some(handle) => lanes
            .entry(task.lane)
            .or_insert_with(|| Lane::new(handle.location().settings.concurrency).into())
            .clone(),
        None => {
            ended.notify_one();
            return dispatcher.give_up(&task);
        }
    };
    let rest = REST.max(Duration::from_millis(lanes.len() as u64));

    let (dispatcher, ended) = (dispatcher.clone(), ended.clone());
    runtime::spawn(async move {
        if let Some(was_taken) = dispatcher.deliver(task, &lane).await {
            lane.adapt(was_taken);
            if !was_taken {
                while_serving(runtime::sleep_until(runtime::now() + rest)).await;
            }
        }
        ended.notify_one();
    });
}
