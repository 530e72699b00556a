//! Gives a claimed task one attempt. It runs as a job of its own, with its location's current settings.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::OptionFuture;

use super::lane::Lane;
use crate::attempt::JobContext;
use crate::engine::{self, Record};
use crate::job::{self, LocationHandle, Worker};
use crate::limit::Limit;
use crate::location::{Group, LocationId};
use crate::log::{Level, Log};
use crate::request::Snapshot;
use crate::response::{Cause, Failure, Outcome};
use crate::source::{Claim, StoredRequest, StoredSource, TextCache};
use crate::spool::{self, Claimed, StoredContext};
use crate::weak_map::WeakMap;
use crate::{runtime, throttle};

/// A task waits this long for its job's `fanout_concurrency`. Then it lets the rest of its lane pass.
const CONCURRENCY_WAIT: Duration = Duration::from_millis(500);

pub struct Dispatcher<H> {
    pub worker: &'static Worker,
    locations: Vec<H>,
    log: Log,
    /// Enforces `fanout_concurrency` for each job that has more tasks than it allows.
    concurrency: WeakMap<i64, Limit>,
    texts: TextCache,
}

impl<H: LocationHandle> Dispatcher<H> {
    pub fn new(worker: &'static Worker, locations: Vec<H>, log: Log) -> Self {
        Self { worker, locations, log, concurrency: WeakMap::default(), texts: WeakMap::default() }
    }

    /// Returns the task's location, and the `if` blocks in that location.
    pub fn locations(&self, task: &Claimed) -> impl Iterator<Item = &H> + Clone + use<'_, H> {
        let found = LocationId::find(&task.location, self.locations.iter().filter_map(location_id));
        self.locations.iter().filter(move |handle| found.is_some() && location_id(*handle) == found)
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

        let mut claim = Claim::resume(self.worker.spool(), &[], task);
        claim.count_from(task.created);
        let outcome = Outcome::Failed(failure);
        claim.ended(0, &Record { outcome, earlier: task.attempts, ..Record::default() });
    }

    /// Returns whether the server could take the task, or `None` if there was no attempt.
    pub async fn deliver(&self, task: Claimed, lane: &Lane) -> Option<bool> {
        let context = serde_json::from_str::<StoredContext>(&task.context).ok();
        let mut stored = StoredRequest::read(&task).filter(|_| context.is_some());
        let context = context.unwrap_or_default();
        let (handle, group) = self.find_directive(&task, stored.as_ref())?;

        let (worker, location) = (self.worker, handle.location());
        let mut claim = Claim::resume(worker.spool(), &location.settings.report_headers, &task);
        let most = location.settings.concurrency.of(task.tasks);
        let limit =
            (most < task.tasks).then(|| self.concurrency.get(task.job, || Limit::new(most)));
        let room = async {
            let turn = pin!(OptionFuture::from(limit.as_ref().map(|limit| limit.acquire(1))));
            let turn = runtime::within(CONCURRENCY_WAIT, turn).await?;
            Some((turn, lane.bytes.acquire(stored.as_ref().map_or(0, StoredRequest::size)).await))
        };
        let Some(_room) = job::while_serving(room).await.flatten() else {
            claim.give_back(0, false);
            return None;
        };

        let (variables, recorder) = handle.resume(&context);
        let snapshot = Snapshot { variables, depth: context.depth, ..Snapshot::default() };
        let mut job = JobContext::new(location, snapshot, recorder);
        job.first_key.set(Some(context.key + task.number as u128));

        let left = || Duration::from_millis((task.deadline - spool::now()).max(0) as u64);
        let late = || Failure::new(Cause::Timeout, "not delivered within fanout_timeout");
        let loaded = match &mut stored {
            _ if left().is_zero() => Err(late()),
            None => Err(Failure::new(Cause::Internal, "the stored request is damaged")),
            Some(stored) => Ok(stored.load(task.job, &mut job, worker.spool(), &self.texts).await),
        };

        let (job, groups) = (Rc::new(job), location.tasks.groups());
        let mut rules = groups.get(group).map_or(location.settings.rules(), |it| it.rules.clone());
        rules.hidden |= stored.as_ref().is_some_and(|stored| stored.head.hidden);
        let source = StoredSource {
            job: &job,
            key: task.key.as_str().into(),
            group,
            rules,
            stored: stored.as_ref(),
            hosts: worker.client.hosts,
            loaded,
            agreed: context.agreed,
        };
        claim.count_from(task.created);
        job::resume(worker, &job, &source, claim, task.attempts, left()).await
    }

    /// Returns the block that has the task's directive, and the directive's index in it. If the
    /// directive has left the configuration, the index is one past the last.
    fn find_directive(
        &self,
        task: &Claimed,
        stored: Option<&StoredRequest>,
    ) -> Option<(&H, usize)> {
        let is_own = |group: &Group| stored.is_some_and(|it| it.head.directive == group.label());
        let groups = |handle: &H| handle.location().tasks.groups();
        let found =
            self.locations(task).find_map(|it| Some((it, groups(it).iter().position(is_own)?)));
        found.or_else(|| self.locations(task).next().map(|it| (it, groups(it).len())))
    }
}

fn location_id(handle: &impl LocationHandle) -> Option<&'static LocationId> {
    handle.location().persist.as_ref().map(|persist| &persist.id)
}
