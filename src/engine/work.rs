//! What the engine asks of the world around it.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;

use super::clock::Clock;
use super::deadline::Deadline;
use super::failure::Failure;
use super::outcome::Response;
use super::results::{KeyPrivacy, Record, Results, Role, TaskId};
use super::retry::Retries;
use super::shares::ShareKey;

/// The groups of a fan-out, in declared order. Their dependencies have no cycle.
pub type Plan<'a, I> = Vec<(&'a Rules, Expansion<'a, I>)>;

/// Carries out the tasks of one fan-out.
pub trait Work {
    type Clock: Clock;

    /// What tells a task from the others of its group. Small: every queued task holds one.
    type Input: Clone;

    /// The tasks of a group that was [`Expansion::Later`], now that its dependencies succeeded.
    fn expand(&self, group: usize, results: &Results) -> Expansion<'_, Self::Input>;

    /// Sends a task once.
    fn attempt(
        &self,
        task: TaskId,
        group: usize,
        input: &Self::Input,
        deadline: &Deadline,
    ) -> impl Future<Output = Result<Box<Response>, Failure>>;

    fn attempts(&self) -> &impl Attempts;

    fn share_key(&self, group: usize, input: &Self::Input) -> ShareKey;

    fn idempotent(&self, group: usize, input: &Self::Input) -> bool;

    /// A task's index in the array that it comes from, if its key is that.
    fn index(&self, _input: &Self::Input) -> Option<u32> {
        None
    }

    /// Whether a fan-out with no tasks at all meets any requirement, as the read of an empty list does.
    fn may_be_empty(&self) -> bool {
        true
    }

    /// Whether a success stands only once `review` has let it, just before the verdict.
    fn reviews(&self) -> bool {
        false
    }

    /// The successes that are none after all, in the light of the others.
    fn review(&self, _ledger: &Results) -> Vec<(TaskId, Failure)> {
        Vec::new()
    }
}

/// How far the attempts of each task have come, which must be known after they are dropped.
pub trait Attempts {
    /// Hears that one starts, which has waited its turn since it was `queued`.
    fn start(&self, task: TaskId, record: &Record, queued: Option<Duration>);

    /// The server that the latest has come to.
    fn server(&self, task: TaskId) -> Option<Rc<str>>;

    /// What the latest has not found yet, if it waits for the worker rather than for a server.
    fn lacks(&self, task: TaskId) -> Option<&'static str>;

    /// Whether any has written to a server.
    fn sent(&self, task: TaskId) -> bool;

    /// Tells the latest that its time is up. True if it has a head and waits only for the body, so
    /// that it may end well if it is polled once more.
    fn stop_reading(&self, _task: TaskId) -> bool {
        false
    }

    /// Hears that the latest is dropped because `limit` has passed.
    fn time_out(&self, task: TaskId, now: Instant, limit: Duration);
}

/// What the tasks of one directive, or one batch item, have in common.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// The groups that must succeed first.
    pub after: Vec<usize>,
    /// A second name, which the answer repeats: a batch item's `atomicityGroup`.
    pub alias: Option<Rc<str>>,
    pub optional: bool,
    /// Whether they are required, but count neither for nor against the requirement.
    pub abstains: bool,
    /// Whether their bodies and headers are kept out of the answer.
    pub hidden: bool,
    /// Whether their keys are a name, or begin with one and a `/`.
    pub is_named: bool,
    pub key_privacy: KeyPrivacy,
    /// Whether the tasks only lead to others, so that their successes alone make no answer.
    pub step: bool,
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

/// The tasks that a group turns out to have. Where they are unknown, one result stands for them
/// under the given key.
pub enum Expansion<'a, I> {
    /// With their keys. They start in turn from `first`, except that the `reserves` at the end
    /// always start last.
    Tasks {
        tasks: Vec<(Rc<str>, I)>,
        first: usize,
        reserves: usize,
    },
    LeftOut,
    Failed(Rc<str>, Failure),
    /// Known once the group's dependencies have succeeded.
    Later(Rc<str>),
    /// Known after a lookup, or once some values have been worked out.
    Lookup(Rc<str>, LocalBoxFuture<'a, Expansion<'a, I>>),
}

impl<I> From<Vec<(Rc<str>, I)>> for Expansion<'_, I> {
    fn from(tasks: Vec<(Rc<str>, I)>) -> Self {
        Self::Tasks { tasks, first: 0, reserves: 0 }
    }
}
