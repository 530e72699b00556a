//! What the engine asks of the job that it schedules.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;

use super::deadline::Deadline;
use super::results::{KeyPrivacy, Record, Results, Role, TaskId};
use super::retry::Retries;
use crate::limit::{Share, SharePermit, Shares};
use crate::response::{AttemptResult, Failure, Outcome};

/// The groups of a fan-out, in declared order. Their dependencies have no cycle.
pub type Plan<'a, I> = Vec<(&'a Rules, Expansion<'a, I>)>;

/// Carries out the tasks of one fan-out. The job implements this, and so do the engine's tests.
pub trait Work: Sized {
    /// The data that differs between a group's tasks. Every queued task holds one, so it is small.
    type Input;

    /// A handle to the state of an attempt, which can still be read after its future is dropped.
    type Attempt: Clone + Unpin;

    /// Returns the tasks behind a [`Rest::Later`], now that the group's dependencies have succeeded.
    fn expand(&self, group: usize, results: &Results) -> Expansion<'_, Self::Input>;

    /// Returns the share of the `runners` that a task counts against.
    fn share(&self, runners: &'static Shares, group: usize, input: &Self::Input) -> Share;

    /// Whether a task is likely to wait long for its server.
    fn is_stalled(&self, _group: usize, _input: &Self::Input) -> bool {
        false
    }

    fn is_idempotent(&self, group: usize, input: &Self::Input) -> bool;

    /// Under `Rules::may_need_no_attempt`, returns the outcome of a task that is at hand `now`.
    fn shortcut(&self, _group: usize, _input: &Self::Input, _now: Instant) -> Option<Outcome> {
        None
    }

    /// Makes an attempt. Nothing may be sent before its future is polled.
    fn start(&self, start: Start<Self>) -> (Self::Attempt, LocalBoxFuture<'_, AttemptResult>);

    fn deadline(attempt: &Self::Attempt) -> &Deadline;

    /// Whether this attempt, or an earlier one of its task, may have reached a server.
    fn was_sent(attempt: &Self::Attempt) -> bool;

    /// Tells an attempt that its time is up. Returns true if it has a head and waits only for the
    /// body, so that it may still end well if it is polled once more.
    fn stop_reading(_attempt: &Self::Attempt) -> bool {
        false
    }

    /// Returns the failure of an attempt that has passed its own `limit`.
    fn time_out(&self, attempt: &Self::Attempt, limit: Duration) -> Failure;

    /// Returns the failure of a task that is still open when the fan-out's time is up.
    fn expire(&self, attempt: Option<&Self::Attempt>) -> Failure;

    /// Hears of each attempt's result, and says what becomes of its task. `pause` is the pause before
    /// a retry, if the rules allow one. `spend_budget` takes that retry from the location's budget.
    fn on_result(
        &self,
        _attempt: &Self::Attempt,
        _result: &mut AttemptResult,
        pause: Option<Duration>,
        spend_budget: impl FnOnce() -> bool,
    ) -> Disposition {
        pause.filter(|_| spend_budget()).map_or(Disposition::End, Disposition::Retry)
    }

    /// Counts the attempts that the task has made for its earlier pages. Each page has its own retries.
    fn of_earlier_pages(_attempt: &Self::Attempt) -> usize {
        0
    }

    /// Returns the other tasks that the request for `input` answers for, by their distances from its
    /// own task. They come after it, in the same expansion.
    fn followers<'i>(&self, group: usize, input: &'i Self::Input) -> &'i [u32];

    /// Returns the outcomes of a task and of its followers, once its request has ended in `outcome`.
    /// With `None`, the task has that outcome and no followers.
    fn split(&self, group: usize, input: &Self::Input, outcome: &Outcome) -> Option<Vec<Outcome>>;

    /// Whether a fan-out with no tasks at all meets any requirement, as the read of an empty list does.
    fn may_be_empty(&self) -> bool {
        true
    }

    /// Under `Policy::reviews`, returns the successes that do not fit with the others.
    fn review(&self, _results: &Results, _tasks: &[Task<Self>]) -> Vec<(TaskId, Failure)> {
        Vec::new()
    }
}

/// What the engine keeps of a task besides its `Record`.
pub struct Task<W: Work> {
    /// `None` for a task that makes no request of its own, and for a placeholder.
    pub input: Option<W::Input>,
    pub attempt: Option<W::Attempt>,
}

/// An attempt that is about to start.
pub struct Start<'a, W: Work> {
    pub task: TaskId,
    pub record: &'a Record,
    pub input: &'a W::Input,
    pub previous: Option<W::Attempt>,
    pub deadline: Deadline,
    pub now: Instant,
    /// When the task began to wait for its turn.
    pub queued: Option<Duration>,
    /// The runner that the attempt has borrowed, unless it has the fan-out's own. It must be dropped
    /// when the attempt ends.
    pub runner: Option<SharePermit>,
}

/// What becomes of a task after an attempt. A pause that would pass the deadline ends the task.
pub enum Disposition {
    End,
    Retry(Duration),
    /// The task has more pages, and makes its next attempt at once.
    Continue,
    /// The task will be retried after this pause, but elsewhere. Here it ends with the failure.
    Release(Duration, Failure),
}

/// What the tasks of one directive, or one batch item, have in common.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// The groups that must succeed first.
    pub after: Vec<usize>,
    /// A second name, which the answer repeats: a batch item's `atomicityGroup`.
    pub alias: Option<Rc<str>>,
    pub optional: bool,
    /// Whether the tasks must succeed, but count neither for nor against the requirement.
    pub abstains: bool,
    /// Whether their bodies and headers are kept out of the answer.
    pub hidden: bool,
    /// Whether their keys are a name, or begin with a name and a `/`.
    pub is_named: bool,
    pub key_privacy: KeyPrivacy,
    /// Whether the tasks only lead to others, so that their successes alone make no answer.
    pub step: bool,
    /// Whether `Work::shortcut` is asked before a task makes its first attempt.
    pub may_need_no_attempt: bool,
    /// The limit on one attempt.
    pub timeout: Option<Duration>,
    pub retries: Retries,
}

impl Rules {
    pub fn counts(&self) -> bool {
        !self.optional && !self.abstains
    }

    pub(super) fn role(&self) -> Role {
        match self {
            Self { step: true, .. } => Role::Step,
            Self { optional: true, .. } => Role::Optional,
            _ => Role::Required,
        }
    }
}

/// The tasks that a group is now known to have, and what else it may have. A group grows for as
/// long as each expansion has a lookup for its rest.
pub struct Expansion<'a, I> {
    pub tasks: Vec<NewTask<I>>,
    /// The tasks start in turn from `first`, but the `reserves` at the end always start last.
    pub first: usize,
    pub reserves: usize,
    pub rest: Rest<'a, I>,
}

pub struct NewTask<I> {
    pub key: Rc<str>,
    /// Its index in the array that it comes from, if its key is that index.
    pub index: Option<u32>,
    /// `None` if the request of an earlier task answers for this task too.
    pub input: Option<I>,
}

/// While a group's tasks are not all known, a placeholder with the given key stands for the rest.
pub enum Rest<'a, I> {
    None,
    /// An `if=` has left the whole group out.
    LeftOut,
    Failed(Rc<str>, Failure),
    /// The rest is known once the group's dependencies have succeeded.
    Later(Rc<str>),
    /// The rest is known after a lookup, or once some values have been worked out.
    Lookup(Rc<str>, LocalBoxFuture<'a, Expansion<'a, I>>),
}

impl<I> NewTask<I> {
    pub fn new(key: Rc<str>, input: I) -> Self {
        Self { key, index: None, input: Some(input) }
    }
}

impl<I> From<Vec<NewTask<I>>> for Expansion<'_, I> {
    fn from(tasks: Vec<NewTask<I>>) -> Self {
        Self { tasks, first: 0, reserves: 0, rest: Rest::None }
    }
}

impl<'a, I> From<Rest<'a, I>> for Expansion<'a, I> {
    fn from(rest: Rest<'a, I>) -> Self {
        Self { rest, ..Vec::new().into() }
    }
}
