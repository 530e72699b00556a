//! The record of a fan-out: one entry for each task.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::{Index, IndexMut, Range};
use std::rc::Rc;
use std::time::Duration;

use super::outcome::{Outcome, Response, Vote};
use super::timing::Timing;

pub type TaskId = usize;

/// One task. Times count from the start of the fan-out.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub key: Rc<str>,
    /// The directive, or batch item, that the task came from.
    pub group: usize,
    /// As its group's `Rules` say.
    pub alias: Option<Rc<str>>,
    pub optional: bool,
    pub hidden: bool,
    pub is_named: bool,
    pub key_privacy: KeyPrivacy,
    /// Its place in its group, from 0.
    pub position: u32,
    /// When the first attempt began, if it did.
    pub started: Option<Duration>,
    /// When the outcome came; for a pending task, the time of the answer.
    pub ended: Duration,
    /// The pauses between attempts. One that the task never came out of has no end.
    pub pauses: Vec<Range<Duration>>,
    /// The attempts that a stored task has made before this fan-out.
    pub earlier: u32,
    /// For a task with no response, whether a server may have had any of its request.
    pub sent: bool,
    pub outcome: Outcome,
    /// Of its last attempts, if the answer shows them.
    pub timings: Box<[Timing]>,
}

/// Where a task's position stands in for its key. Programs, the logs, and the formats that are made
/// of bodies always have the key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyPrivacy {
    #[default]
    Nowhere,
    /// The key is an address, and a report would reach a client that expects a page.
    InReports,
    /// The key comes from a hidden body.
    InReportsAndVariables,
}

impl Record {
    pub fn report_key(&self) -> Cow<'_, str> {
        if self.key_privacy == KeyPrivacy::Nowhere {
            return Cow::from(&*self.key);
        }
        match self.group_name() {
            None => self.position.to_string().into(),
            // It stands for its whole group.
            Some(name) if name == &*self.key => name.into(),
            Some(name) => format!("{name}/{}", self.position).into(),
        }
    }

    /// Its key in the `$fanout_*` variables.
    pub fn variable_key(&self) -> Rc<str> {
        match self.key_privacy {
            KeyPrivacy::InReportsAndVariables => self.report_key().into(),
            _ => self.key.clone(),
        }
    }

    /// The name that the configuration gives it or its group.
    pub(super) fn group_name(&self) -> Option<&str> {
        self.key.split('/').next().filter(|_| self.is_named)
    }

    pub fn label(&self) -> &str {
        label(&self.key)
    }

    /// The response, if it is a success that an answer may show.
    pub fn shown(&self) -> Option<&Response> {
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

    /// Whether it had an attempt under way at its end, and was not waiting to make one.
    pub fn was_attempting(&self) -> bool {
        self.attempts() > self.earlier as usize + self.pauses.len()
    }

    pub(super) fn is_pausing(&self) -> bool {
        self.pauses.last().is_some_and(|pause| pause.end == Duration::MAX)
    }

    pub fn attempts(&self) -> usize {
        let retries = self.pauses.iter().filter(|pause| pause.end <= self.ended).count();
        self.earlier as usize + usize::from(self.started.is_some()) + retries
    }
}

/// A key for a log. It may be a URL, whose query can hold a secret.
pub fn label(key: &str) -> &str {
    let url = key.split_once('?').filter(|(before, _)| before.contains("://"));
    url.map_or(key, |(before, _)| before)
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

impl Totals {
    pub fn with(self, outcome: &Outcome) -> Self {
        Self {
            succeeded: self.succeeded + usize::from(outcome.succeeded()),
            failed: self.failed + usize::from(outcome.failed()),
            unfinished: self.unfinished + usize::from(outcome.unfinished()),
        }
    }
}

#[derive(Clone, Debug)]
struct Group {
    tasks: Range<TaskId>,
    role: Role,
    after: Vec<usize>,
    queued: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct Results {
    /// In the order they became known. A record that no group covers any more stood in for tasks
    /// that have since replaced it.
    records: Vec<Record>,
    groups: Vec<Group>,
    /// The groups that `if=` has left out, which is not the same as having no tasks.
    pub left_out: BTreeSet<usize>,
    /// The id of a job that is stored.
    pub job: Option<Rc<str>>,
}

impl Results {
    /// Each group has a role, and the groups that it waits for.
    pub fn new(groups: impl Iterator<Item = (Role, Vec<usize>)>) -> Self {
        let group = |(role, after)| Group { tasks: 0..0, role, after, queued: None };
        let groups: Vec<_> = groups.map(group).collect();
        Self { records: Vec::with_capacity(groups.len()), groups, ..Self::default() }
    }

    /// Makes `records` the tasks of `group`, in place of any that it had.
    pub fn enter(&mut self, group: usize, records: impl IntoIterator<Item = Record>) {
        let first = self.records.len();
        self.records.extend(records);
        self.groups[group].tasks = first..self.records.len();
    }

    /// One more than the highest id.
    pub(super) fn len(&self) -> usize {
        self.records.len()
    }

    pub fn group(&self, group: usize) -> Range<TaskId> {
        self.groups[group].tasks.clone()
    }

    /// The groups that `group` waits for.
    pub fn after(&self, group: usize) -> &[usize] {
        &self.groups[group].after
    }

    /// Since when the tasks of `group` have been known and free to start, if they have.
    pub fn queued(&self, group: usize) -> Option<Duration> {
        self.groups[group].queued
    }

    pub(super) fn set_queued(&mut self, group: usize, now: Duration) {
        self.groups[group].queued = Some(now);
    }

    /// The tasks that have `role`, in declared order.
    pub fn with_role(&self, role: Role) -> impl Iterator<Item = TaskId> + Clone {
        self.groups.iter().filter(move |it| it.role == role).flat_map(|it| it.tasks.clone())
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
        self.groups.iter().flat_map(|group| group.tasks.clone())
    }

    /// Every task, in declared order.
    pub fn iter(&self) -> impl Iterator<Item = &Record> + Clone {
        self.groups.iter().flat_map(|group| &self.records[group.tasks.clone()])
    }

    pub fn totals(&self) -> Totals {
        self.iter().fold(Totals::default(), |totals, task| totals.with(&task.outcome))
    }
}

impl Index<TaskId> for Results {
    type Output = Record;

    fn index(&self, task: TaskId) -> &Record {
        &self.records[task]
    }
}

impl IndexMut<TaskId> for Results {
    fn index_mut(&mut self, task: TaskId) -> &mut Record {
        &mut self.records[task]
    }
}
