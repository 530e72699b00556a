//! Claims the tasks that are due, as many as each lane's window has room for.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::Notify;

use super::lane::{Lane, USUAL_WINDOW};
use super::task::Dispatcher;
use crate::job::{LocationHandle, Worker, while_serving};
use crate::location::LocationId;
use crate::log::Log;
use crate::runtime;
use crate::spool::{ClaimLimits, Claimed, Store};
use crate::throttle::RateLimited;

/// The worker looks for due tasks this often, and also whenever one of its tasks ends.
const POLL: Duration = Duration::from_millis(100);

/// The worker holds at most this many tasks. Past a quarter of that, no lane gets more than the usual
/// window, and past half, a lane gets a task only if it has none. So slow servers leave room for others.
const MAX_HELD: usize = 1024;

/// A failed attempt keeps its place in the window for this long. With more than 20 lanes the pause is a
/// millisecond for each lane, so that dead servers cost little however many they are.
const FAILURE_PAUSE: Duration = Duration::from_millis(20);

/// Each task that is held has a reference to its lane.
type Lanes = HashMap<i64, Rc<Lane>>;

/// Runs until the worker exits.
pub async fn deliver(worker: &'static Worker, locations: Vec<impl LocationHandle>, log: Log) {
    let windows = locations.iter().filter_map(|handle| {
        let location = handle.location();
        let window = Lane::new(location).window();
        Some((location.persist.as_ref()?.id.clone(), window))
    });
    let windows = Arc::<[_]>::from_iter(windows);
    let dispatcher = Rc::new(Dispatcher::new(worker, locations, log));
    let mut lanes = Lanes::default();
    let ended = Rc::new(Notify::new());
    let pruning = RateLimited::<1>::default();

    while runtime::shutdown().is_none() {
        let limits = limits(&lanes, windows.clone());
        let claim = move |store: &Store, now| Ok((store.pending()?, store.claim(&limits, now)?));
        if let Ok((pending, tasks)) = worker.spool().call(claim).await {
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
        all if all < MAX_HELD / 4 => (MAX_HELD / 2 - all, usize::MAX),
        all if all < MAX_HELD / 2 => (MAX_HELD / 2 - all, USUAL_WINDOW),
        all => (MAX_HELD.saturating_sub(all), 1),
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
    let Some(handle) = dispatcher.locations(&task).next() else {
        ended.notify_one();
        return dispatcher.give_up(&task);
    };
    let new_lane = || Lane::new(handle.location()).into();
    let lane = lanes.entry(task.lane).or_insert_with(new_lane).clone();
    let pause = FAILURE_PAUSE.max(Duration::from_millis(lanes.len() as u64));

    let (dispatcher, ended) = (dispatcher.clone(), ended.clone());
    runtime::spawn(async move {
        let began = runtime::now();
        if let Some(was_taken) = dispatcher.deliver(task, &lane).await {
            lane.adapt(was_taken, runtime::now() - began);
            if !was_taken {
                while_serving(runtime::sleep_until(runtime::now() + pause)).await;
            }
        }
        ended.notify_one();
    });
}
