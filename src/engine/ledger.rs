//! The record of a fan-out: one entry for each task.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut, Range};
use std::rc::Rc;
use std::time::Duration;

use super::outcome::{Outcome, Reply, Vote};

pub type TaskId = usize;

/// One task. Times count from the start of the fan-out.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub key: Rc<str>,
    /// The directive, or batch item, that the task came from.
    pub group: usize,
    /// As its group's `Rules` say.
    pub optional: bool,
    pub hidden: bool,
    /// When the first attempt began, if it did.
    pub started: Option<Duration>,
    /// When the outcome came; for a pending task, the time of the answer.
    pub ended: Duration,
    /// The pauses between attempts. One that the task never came out of has no end.
    pub pauses: Vec<Range<Duration>>,
    /// For a task with no reply, whether a server may have had any of its request.
    pub sent: bool,
    pub outcome: Outcome,
}

impl Record {
    /// The key for a log. It may be a URL, whose query can hold a secret.
    pub fn label(&self) -> &str {
        let url = self.key.split_once('?').filter(|(before, _)| before.contains("://"));
        url.map_or(&self.key, |(before, _)| before)
    }

    /// The reply, if it is a success that an answer may show.
    pub fn shown(&self) -> Option<&Reply> {
        self.outcome.success().filter(|_| !self.hidden)
    }

    pub fn vote(&self) -> Option<Vote> {
        self.outcome.success()?.vote
    }

    /// From the first attempt to the outcome; empty for a task that never started.
    pub fn span(&self) -> Range<Duration> {
        self.started.unwrap_or(self.ended)..self.ended
    }

    pub fn time(&self) -> Duration {
        self.ended.saturating_sub(self.span().start)
    }

    pub fn attempts(&self) -> usize {
        let retries = self.pauses.iter().filter(|pause| pause.end <= self.ended).count();
        usize::from(self.started.is_some()) + retries
    }
}

/// What a group's tasks are to the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Required,
    Optional,
    /// See `Rules::step`.
    Step,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub succeeded: usize,
    pub failed: usize,
    pub unfinished: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// In the order they became known. A record that no group covers any more stood in for tasks
    /// that have since replaced it.
    records: Vec<Record>,
    groups: Vec<(Range<TaskId>, Role)>,
    /// The groups that `if=` has left out, which is not the same as having no tasks.
    pub left_out: BTreeSet<usize>,
}

impl Ledger {
    /// With a group for each role.
    pub fn new(roles: impl Iterator<Item = Role>) -> Self {
        let groups: Vec<_> = roles.map(|role| (0..0, role)).collect();
        Self { records: Vec::with_capacity(groups.len()), groups, left_out: BTreeSet::new() }
    }

    /// Makes `records` the tasks of `group`, in place of any that it had.
    pub fn enter(&mut self, group: usize, records: impl IntoIterator<Item = Record>) {
        let first = self.records.len();
        self.records.extend(records);
        self.groups[group].0 = first..self.records.len();
    }

    /// One more than the highest id.
    pub(super) fn len(&self) -> usize {
        self.records.len()
    }

    pub fn group(&self, group: usize) -> Range<TaskId> {
        self.groups[group].0.clone()
    }

    /// The tasks that have `role`, in declared order.
    pub fn with_role(&self, role: Role) -> impl Iterator<Item = TaskId> + Clone {
        self.groups.iter().filter(move |group| group.1 == role).flat_map(|group| group.0.clone())
    }

    /// The tasks that may answer: the required ones, or else the optional ones, and never a step.
    pub fn answering_role(&self) -> Role {
        match self.with_role(Role::Required).next() {
            Some(_) => Role::Required,
            None => Role::Optional,
        }
    }

    pub fn stamp_pending(&mut self, now: Duration) {
        let pending = |task: &&mut Record| matches!(task.outcome, Outcome::Pending);
        self.records.iter_mut().filter(pending).for_each(|task| task.ended = now);
    }

    pub fn ids(&self) -> impl Iterator<Item = TaskId> + Clone {
        self.groups.iter().flat_map(|(tasks, _)| tasks.clone())
    }

    /// Every task, in declared order.
    pub fn iter(&self) -> impl Iterator<Item = &Record> + Clone {
        self.groups.iter().flat_map(|(tasks, _)| &self.records[tasks.clone()])
    }

    pub fn totals(&self) -> Totals {
        let count = |is: fn(&Outcome) -> bool| self.iter().filter(|task| is(&task.outcome)).count();
        Totals {
            succeeded: count(Outcome::succeeded),
            failed: count(Outcome::failed),
            unfinished: count(Outcome::unfinished),
        }
    }
}

impl Index<TaskId> for Ledger {
    type Output = Record;

    fn index(&self, task: TaskId) -> &Record {
        &self.records[task]
    }
}

impl IndexMut<TaskId> for Ledger {
    fn index_mut(&mut self, task: TaskId) -> &mut Record {
        &mut self.records[task]
    }
}
