//! One turn of a task from the spool: a fan-out of one attempt, under its location's settings of today.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::Semaphore;

use super::lane::Lane;
use super::shared::Shared;
use super::task::{Bodies, StoredRequest, Task};
use crate::engine::{
    self, Attempts, Cause, Clock, Event, Failure, Fanout, Outcome, Policy, Record, Require,
};
use crate::job::claim::Claim;
use crate::job::location::Group;
use crate::job::reporter::Reporter;
use crate::job::session::Session;
use crate::job::site::LocationHandle;
use crate::job::stored::{Context, LocationId};
use crate::job::worker::{Runtime, Shutdown, Worker};
use crate::job::workload::Workload;
use crate::log::{Level, Log};
use crate::request::Snapshot;
use crate::spool::{self, Claimed};
use crate::throttle;

/// How long a task waits for its job's `fanout_concurrency` before it lets the rest of its lane pass.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Dispatcher<R: Runtime, S> {
    pub worker: &'static Worker<'static, R>,
    sites: Vec<S>,
    log: Log,
    /// For each job, its `fanout_concurrency`.
    places: Shared<i64, Semaphore>,
    bodies: Bodies,
}

impl<R: Runtime, S: LocationHandle> Dispatcher<R, S> {
    pub fn new(worker: &'static Worker<'static, R>, sites: Vec<S>, log: Log) -> Self {
        Self { worker, sites, log, places: Shared::default(), bodies: Bodies::default() }
    }

    pub fn prune(&self) {
        self.places.prune();
        self.bodies.prune();
    }

    /// The task's location, and the `if` blocks in that.
    pub fn sites(&self, task: &Claimed) -> impl Iterator<Item = &S> + Clone + use<'_, R, S> {
        let found = LocationId::find(&task.location, self.sites.iter().filter_map(place));
        self.sites.iter().filter(move |site| found.is_some() && place(*site) == found)
    }

    /// Ends a task whose location has not come back by its deadline.
    pub fn give_up(&self, task: &Claimed) {
        let failure = Failure::new(Cause::Timeout, "its location has left the configuration");
        if throttle::admits(&self.log, Level::Error) {
            let (key, location) = (engine::label(&task.key), &task.location);
            self.log.write(
                Level::Error,
                format_args!("stored fanout task {key:?} failed: {failure}, location: {location}"),
            );
        }

        let (mut claim, outcome) =
            (Claim::resume(self.worker.spool(), &[], task), Outcome::Failed(failure));
        claim.count_from(task.created);
        claim.ended(0, &Record { outcome, earlier: task.attempts, ..Record::default() });
    }

    /// Whether the server could take it, if it came to an attempt.
    pub async fn deliver(&self, claimed: Claimed, lane: &Lane) -> Option<bool> {
        let context = serde_json::from_str::<Context>(&claimed.context).ok();
        let request = StoredRequest::read(&claimed).filter(|_| context.is_some());
        let context = context.unwrap_or_default();
        let is_own =
            |group: &Group| request.as_ref().is_some_and(|it| it.head.directive == group.label());
        let with_group =
            |site| Some((site, S::location(site).source.groups().iter().position(is_own)?));
        let mut sites = self.sites(&claimed);
        let (site, group) =
            sites.clone().find_map(with_group).or(sites.next().map(|site| (site, usize::MAX)))?;

        let (worker, location) = (self.worker, site.location());
        let mut claim = Claim::resume(worker.spool(), &location.settings.report_headers, &claimed);
        let most = location.settings.concurrency.of(claimed.tasks);
        let places =
            (most < claimed.tasks).then(|| self.places.get(claimed.job, || Semaphore::new(most)));
        let room = async {
            let place = pin!(OptionFuture::from(places.as_deref().map(Semaphore::acquire)));
            let place = R::Clock::within(PATIENCE, place).await?;
            Some((place, lane.make_room(request.as_ref().map_or(0, StoredRequest::size)).await))
        };
        let Some(_room) = worker.while_serving(room).await.flatten() else {
            claim.give_back(0, false);
            return None;
        };

        let (variables, recorder) = site.resume(&context);
        recorder.detached.set(true);
        let snapshot = Snapshot { variables, depth: context.depth, ..Snapshot::default() };
        let session = Session::new(worker, location, snapshot, None, &recorder);
        session.answered();
        session.first_key.set(Some(context.key + claimed.number as u128));

        claim.count_from(claimed.created);
        let left = Duration::from_millis((claimed.deadline - spool::now()).max(0) as u64);
        let task = Task::new(&session, &claimed, request, group, &self.bodies, left);
        run(&task, claimed.attempts, left, claim).await
    }
}

fn place(site: &impl LocationHandle) -> Option<&LocationId> {
    site.location().persist.as_ref().map(|persist| &persist.place)
}

async fn run<R: Runtime>(
    task: &Task<'_, R>,
    earlier: u32,
    left: Duration,
    mut claim: Claim<'_>,
) -> Option<bool> {
    let Session { worker, location, recorder, .. } = *task.session;
    let policy =
        Policy { timeout: left, require: Require::Count(0), ..location.settings.policy(None) };
    let mut fanout = Fanout::new(task, task.plan().ok()?, policy, &worker.runners, &recorder.log);
    task.tries().stopwatch.as_ref().inspect(|it| it.count_from(fanout.epoch()));
    fanout.set_earlier_attempts(0, earlier);
    fanout.hand_over(|_, _| true);
    let reporter = Reporter { workload: task, recorder };

    loop {
        let event = poll_fn(|cx| {
            if worker.client.network().shutdown() == Some(Shutdown::Overdue) {
                fanout.hand_over(|_, _| false);
            }
            let event = fanout.poll_event(cx);
            reporter.failovers(&fanout);
            recorder.flush();
            event
        });

        match event.await {
            Event::Retrying(id, outcome, resume) => {
                reporter.retrying(&fanout, id, &outcome);
                claim.retrying(id, &fanout.results()[id], &outcome, resume, task.tries().sent(id));
                return Some(was_taken(&outcome));
            }
            Event::Ended(id) => {
                reporter.ended(&mut fanout, id);
                let record = &fanout.results()[id];
                claim.ended(id, record);
                return record.started.map(|_| was_taken(&record.outcome));
            }
            _ => {}
        }
    }
}

/// Whether the server has answered, and has not said that it is in trouble.
fn was_taken(outcome: &Outcome) -> bool {
    outcome
        .response()
        .is_some_and(|response| response.ok || !matches!(response.meaning().as_u16(), 429 | 500..))
}
