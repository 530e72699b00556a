//! The state of one attempt.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;

use super::chunk::{Chunk, ChunkItem};
use super::context::JobContext;
use super::pages::Pages;
use crate::engine::{self, Deadline, Phase, SharedRunners, Start, TaskId, Work};
use crate::limit::SharePermit;
use crate::location::Handling;
use crate::request::Request;
use crate::request::list::Item;
use crate::response::{Cause, Failure, Outcome, RetrySafety};
use crate::runtime;
use crate::telemetry::{AttemptLog, Entered, Failed, Timeline};
use crate::upstream::{Health, Peer, Selection};
use crate::zone::RateCount;

/// The data that differs between the tasks of one directive.
#[derive(Clone)]
pub enum TaskInput {
    Alone,
    /// The server of a `fanout_each`.
    Peer(Rc<Peer>),
    /// The item of a `fanout_map`.
    Item(Item),
    /// The items that it asks for under `split=`.
    Chunk(Rc<Chunk>),
}

/// One try of one task. The attempt's future and the engine share it, so the job can still read how
/// far it came after that future has been dropped.
pub struct Attempt {
    pub job: Rc<JobContext>,
    pub handling: &'static Handling,
    pub task: TaskId,
    /// The task's key. The module's own requests have none.
    pub key: Option<Rc<str>>,
    pub input: TaskInput,
    pub is_optional: bool,
    /// How many attempts the task has made before this one, and when the first began. A `Duration` would
    /// take twice the room.
    pub earlier: u32,
    pub first_started_ns: u64,
    pub deadline: Deadline,
    /// Whether this attempt, or an earlier one of its task, may have reached a server.
    pub sent: Cell<bool>,
    pub timeline: Option<Rc<RefCell<Timeline>>>,
    /// Whether it began after the answer, so that its body cannot be shown.
    pub(super) is_after_answer: bool,
    /// Whether its `Idempotency-Key` is the one that the module has made.
    pub(super) has_own_key: Cell<bool>,
    /// Under `fanout_rate`, the count of the attempts that have had to wait after their turns.
    pub(super) late_count: Cell<Option<&'static RateCount>>,
    pub(super) selection: RefCell<Selection>,
    pub(super) stage: Cell<AttemptStage>,
    pub(super) body_wait: Cell<BodyWait>,
    /// When it began, or when it last stopped waiting for something other than its server.
    pub(super) since: Cell<Instant>,
    /// The runner that it has borrowed, until it has a result.
    pub runner: Cell<Option<SharePermit>>,
    /// The connection's permit and the gauge below are held until `release`.
    pub(super) connection: Cell<Option<SharePermit>>,
    pub(super) in_flight: Cell<Option<Entered<'static>>>,
    /// The attempt that makes the request, if this one only waits for it.
    pub(super) shared: Cell<Option<Rc<Attempt>>>,
    /// What its task has so far, under `next=`.
    pub(super) pages: OnceCell<Rc<RefCell<Pages>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AttemptStage {
    Choosing,
    WaitingForRate,
    WaitingForPeer,
    /// Its server is stalled, and the worker has no room for more tasks that wait for it.
    WaitingForRoom,
    WaitingForConnection,
    /// From here on, a failure is the server's.
    AtServer,
    /// The peer has been told how the attempt went.
    Reported,
}

/// What keeps an attempt from being sent.
pub enum Obstacle {
    Rate,
    /// It would take any of its host's peers.
    Host,
    Peer(Rc<Peer>),
}

/// Whether an attempt has its head, and waits for the body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BodyWait {
    No,
    Waiting,
    /// The attempt's time is up.
    Stopped,
}

impl TaskInput {
    pub fn peer(&self) -> Option<&Rc<Peer>> {
        if let Self::Peer(peer) = self { Some(peer) } else { None }
    }

    pub fn item(&self) -> Option<&Item> {
        match self {
            Self::Item(item) => Some(item),
            Self::Chunk(chunk) => Some(chunk.item()),
            Self::Alone | Self::Peer(_) => None,
        }
    }
}

impl Attempt {
    /// Makes an attempt that belongs to no task.
    #[inline(always)]
    pub(super) fn new(
        job: Rc<JobContext>,
        handling: &'static Handling,
        input: TaskInput,
        now: Instant,
    ) -> Rc<Self> {
        // This builds it on the heap, where `Rc::new` would copy it there.
        Rc::new_cyclic(|_| Self {
            is_after_answer: job.is_answered.get(),
            job,
            handling,
            task: 0,
            key: None,
            input,
            is_optional: false,
            earlier: 0,
            first_started_ns: 0,
            deadline: Deadline::default(),
            sent: Cell::new(false),
            timeline: None,
            has_own_key: Cell::new(false),
            late_count: Cell::new(None),
            selection: RefCell::default(),
            stage: Cell::new(AttemptStage::Choosing),
            body_wait: Cell::new(BodyWait::No),
            since: Cell::new(now),
            runner: Cell::new(None),
            connection: Cell::new(None),
            in_flight: Cell::new(None),
            shared: Cell::new(None),
            pages: OnceCell::new(),
        })
    }

    /// Makes the attempt that the engine starts. It takes over what the previous one has learned.
    #[inline]
    pub fn of_task<W: Work<Input = TaskInput, Attempt = Rc<Self>>>(
        job: &Rc<JobContext>,
        handling: &'static Handling,
        Start { task, record, input, previous, deadline, now, queued, runner }: Start<W>,
    ) -> Rc<Self> {
        let mut shared = Self::new(job.clone(), handling, input.clone(), now);
        let attempt = Rc::get_mut(&mut shared).expect("it is new");
        (attempt.task, attempt.key, attempt.deadline) = (task, Some(record.key.clone()), deadline);
        attempt.is_optional = record.optional;
        attempt.earlier = record.earlier + record.pauses.len() as u32;
        attempt.first_started_ns = record.span().start.as_nanos() as u64;
        attempt.runner = runner.into();

        if let Some(previous) = previous {
            previous.release();
            attempt.sent = previous.was_sent().into();
            attempt.selection = previous.at_sender(|it| it.selection.borrow().for_retry()).into();
            (attempt.timeline, attempt.pages) = (previous.timeline.clone(), previous.pages.clone());
        }
        if let Some(stopwatch) = &job.stopwatch {
            attempt.timeline = Some(stopwatch.start(attempt.timeline.take(), record, queued));
        }
        shared
    }

    /// Makes the attempt that sends a request for this one, and may outlive it. It takes over the runner.
    pub(super) fn sender(&self) -> Rc<Self> {
        let handling = self.handling.sender.as_deref().expect("the task has no request of its own");
        let input = self.input.peer().cloned().map_or(TaskInput::Alone, TaskInput::Peer);
        let mut shared = Self::new(self.job.for_shared_attempt(), handling, input, runtime::now());
        let sender = Rc::get_mut(&mut shared).expect("it is new");
        (sender.key, sender.timeline) = (self.key.clone(), self.timeline.clone());
        (sender.runner, sender.selection) =
            (self.runner.take().into(), self.selection.borrow().for_retry().into());
        shared
    }

    /// Makes the attempt that the filters see for one item of a chunk, whose task is `distance` later.
    pub(super) fn for_item(&self, item: &ChunkItem, distance: u32) -> Rc<Self> {
        let input = TaskInput::Item(item.item.clone());
        let mut shared = Self::new(self.job.clone(), self.handling, input, self.since.get());
        let own = Rc::get_mut(&mut shared).expect("it is new");
        (own.task, own.key) = (self.task + distance as usize, Some(item.name.clone()));
        own.is_optional = self.is_optional;
        (own.earlier, own.first_started_ns) = (self.earlier, self.first_started_ns);
        shared
    }

    /// Looks at the attempt that makes the request: this one, or the shared one that it waits for.
    fn at_sender<T>(&self, look: impl FnOnce(&Self) -> T) -> T {
        let shared = self.shared.take();
        self.shared.set(shared.clone());
        look(shared.as_deref().unwrap_or(self))
    }

    pub fn was_sent(&self) -> bool {
        self.sent.get() || self.at_sender(|it| it.sent.get())
    }

    /// Counts the attempts that its task has made for earlier pages.
    #[inline]
    pub fn of_earlier_pages(&self) -> u32 {
        self.pages.get().map_or(0, |pages| pages.borrow().attempts)
    }

    /// The headers to keep of its response. With `None` the whole head is kept.
    #[inline]
    pub(super) fn kept_headers(&self) -> Option<&'static [String]> {
        self.job.location.kept_headers.as_deref().filter(|_| !self.handling.is_sender)
    }

    /// Returns the name of the attempt's server, once the attempt no longer waits for its turn.
    pub fn server(&self) -> Option<Rc<str>> {
        self.at_sender(|it| {
            let is_there =
                matches!(it.stage.get(), AttemptStage::AtServer | AttemptStage::Reported);
            Some(it.selection.borrow().peer().filter(|_| is_there)?.server.name().clone())
        })
    }

    /// Says what the attempt waits for, if the worker holds it back and not a server.
    pub fn wait_reason(&self) -> Option<&'static str> {
        match self.at_sender(|it| it.stage.get()) {
            AttemptStage::WaitingForRate => Some("its turn under fanout_rate did not come"),
            AttemptStage::WaitingForRoom => Some("the worker had no room for its stalled server"),
            AttemptStage::WaitingForPeer => Some("no server came under its max_conns"),
            AttemptStage::WaitingForConnection => Some("no connection was free in the worker"),
            _ => None,
        }
    }

    /// Says what the attempt waits for, unless its request may be on its way.
    pub fn obstacle(&self) -> Option<Obstacle> {
        let peer = || Some(Obstacle::Peer(self.at_sender(|it| it.peer().clone())));
        match self.at_sender(|it| it.stage.get()) {
            AttemptStage::WaitingForRate => Some(Obstacle::Rate),
            AttemptStage::WaitingForPeer => Some(Obstacle::Host),
            AttemptStage::WaitingForRoom | AttemptStage::WaitingForConnection => peer(),
            // It is still connecting.
            AttemptStage::AtServer if !self.was_sent() => peer(),
            _ => None,
        }
    }

    /// See `Work::stop_reading`.
    pub fn stop_reading(&self) -> bool {
        self.body_wait.replace(BodyWait::Stopped) == BodyWait::Waiting
    }

    /// Whether `stop_reading` has been called. Until then, it asks for one more poll if `can_end_well`.
    pub(super) fn is_out_of_time(&self, can_end_well: bool) -> bool {
        if self.body_wait.get() != BodyWait::Stopped {
            self.body_wait.set(if can_end_well { BodyWait::Waiting } else { BodyWait::No });
        }
        self.body_wait.get() == BodyWait::Stopped
    }

    /// Blames the server for the passing of `limit`, unless nearly all of that was spent elsewhere.
    pub fn blame_timeout(&self, limit: Duration) {
        self.at_sender(|it| {
            let is_slow = runtime::now() - it.since.get() >= limit / 10;
            it.report(is_slow.then_some(Health::Failed));
        });
    }

    /// Returns the failure of an attempt that has passed its own `limit`.
    pub fn time_out(&self, limit: Duration) -> Failure {
        self.blame_timeout(limit);
        let safety = if self.was_sent() { RetrySafety::Idempotent } else { RetrySafety::Any };
        Failure::new(Cause::Timeout, format!("no response in {limit:?}")).retry_safety(safety)
    }

    /// Gives back the attempt's permits, once it no longer needs its server.
    #[inline]
    pub fn release(&self) {
        self.connection.set(None);
        self.selection.borrow_mut().release();
        self.in_flight.set(None);
    }

    /// Changes the attempt's log entry, if it has one.
    #[inline]
    pub fn note(&self, change: impl FnOnce(&mut AttemptLog)) {
        if let Some(timeline) = &self.timeline {
            timeline.borrow_mut().current.as_mut().map(change);
        }
    }

    #[inline]
    pub(super) fn enter(&self, phase: Phase) {
        self.timeline.as_ref().inspect(|timeline| timeline.borrow_mut().enter(phase));
    }

    /// Waits for something that is no fault of a server's. The attempt's clock stops meanwhile.
    pub(super) async fn wait<T>(&self, stage: AttemptStage, wait: impl Future<Output = T>) -> T {
        self.stage.set(stage);
        self.selection.borrow_mut().wait();
        self.enter(Phase::Queue);
        self.note(|log| log.timing.server = None);

        let output = self.hold_back(wait).await;
        self.stage.set(AttemptStage::Choosing);
        self.since.set(runtime::now());
        output
    }

    /// Stops the attempt's clock during `wait`, and lets its job know that it may have a task to shed.
    pub(super) async fn hold_back<T>(&self, wait: impl Future<Output = T>) -> T {
        struct HeldBack<'a>(&'a Cell<usize>);

        impl Drop for HeldBack<'_> {
            fn drop(&mut self) {
                self.0.set(self.0.get() - 1);
            }
        }

        let HeldBack(count) = &HeldBack(&self.job.held_back);
        count.set(count.get() + 1);
        self.deadline.suspend(wait).await
    }

    /// Works like `wait`, but leaves a borrowed runner to other tasks meanwhile.
    pub(super) async fn wait_without_runner(
        &self,
        runners: &SharedRunners,
        stage: AttemptStage,
        wait: impl Future<Output = ()>,
    ) {
        let share = self.runner.take().map(|runner| runner.share().clone());
        let wait = async {
            wait.await;
            self.runner.set(OptionFuture::from(share.map(|share| runners.acquire(share))).await);
        };
        self.wait(stage, wait).await;
    }

    /// Is called after a wait that came after the attempt's turn under `fanout_rate`. Such attempts are
    /// spaced out again, or they would all reach a server just as it recovers.
    pub(super) async fn keep_to_rate(&self) {
        let Some((count, rate)) = self.late_count.get().zip(self.handling.rate) else { return };
        let turn = runtime::now() + count.reserve(rate, runtime::system_uptime());
        self.wait(AttemptStage::WaitingForRate, runtime::sleep_until(turn)).await;
    }

    pub(super) fn has_shared_runner(&self) -> bool {
        let runner = self.runner.take();
        let is_shared = runner.is_some();
        self.runner.set(runner);
        is_shared
    }

    #[inline]
    pub(super) fn peer(&self) -> Ref<'_, Rc<Peer>> {
        Ref::map(self.selection.borrow(), |it| it.peer().expect("a peer has been chosen"))
    }

    /// Notes that the attempt has all its permits, so that a failure from now on is the server's.
    #[inline(always)]
    pub(super) fn reach_server(&self) {
        self.stage.set(AttemptStage::AtServer);
        self.selection.borrow_mut().open();
        self.note(|log| log.timing.server = self.server());
    }

    /// Reports the peer's health. Only the first call for each peer counts.
    #[inline(always)]
    pub(super) fn report(&self, health: Option<Health>) {
        if self.stage.get() == AttemptStage::AtServer {
            self.stage.set(AttemptStage::Reported);
            self.selection.borrow_mut().report(health, self.job.settings().breaker, self.job.log());
        }
    }

    /// Logs a failure after which the attempt goes on, with another server or with a stale entry.
    #[cold]
    pub(super) fn log_replaced(&self, outcome: &Outcome, request: &Request) {
        let Some(key) = self.key.as_deref().map(engine::label) else { return };
        let log = self.timeline.as_ref().and_then(|it| it.borrow_mut().fail_over(outcome));
        let JobContext { recorder, .. } = &*self.job.watcher();
        recorder.attempt_ended(log.as_ref(), outcome);
        recorder.failed_over(&Failed {
            key,
            outcome,
            server: self.server(),
            target: request.to_string(),
        });
        recorder.flush();
    }

    /// Logs the failure of the current peer, and prepares the attempt to choose another.
    #[cold]
    pub(super) fn fail_over(&self, request: &Request, failure: Failure) {
        self.log_replaced(&Outcome::Failed(failure.at(self.server())), request);
        self.connection.set(None);
        self.selection.borrow_mut().leave();
        self.stage.set(AttemptStage::Choosing);
        self.body_wait.set(BodyWait::No);
        self.since.set(runtime::now());
    }
}
