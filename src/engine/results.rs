//! The results of a fan-out: one record for each task.

use std::borrow::Cow;
use std::ops::{Index, IndexMut, Range};
use std::rc::Rc;
use std::time::Duration;

use super::timing::Timing;
use crate::response::{Body, Outcome, Response, Vote};

pub type TaskId = usize;

/// One task. Times count from the start of the fan-out.
#[derive(Clone, Default)]
pub struct Record {
    pub key: Rc<str>,
    /// The directive, or batch item, that the task came from.
    pub group: usize,
    /// This and the next four are copied from its group's `Rules`.
    pub alias: Option<Rc<str>>,
    pub optional: bool,
    pub hidden: bool,
    pub is_named: bool,
    pub key_privacy: KeyPrivacy,
    /// Its place in its group, from 0.
    pub position: u32,
    /// When the first attempt began, if it did.
    pub started: Option<Duration>,
    /// When the outcome came. For a pending task, it is the time of the answer.
    pub ended: Duration,
    /// The pauses between attempts. One that the task never came out of has no end.
    pub pauses: Vec<Range<Duration>>,
    /// The attempts that the task has made before this fan-out.
    pub earlier: u32,
    /// For a task with no response, whether a server may have had any of its request.
    pub sent: bool,
    pub outcome: Outcome,
    /// The timings of its last attempts, if the answer shows them.
    pub timings: Box<[Timing]>,
}

/// Says where a task's position is shown instead of its key. Programs, logs, and formats that
/// are made of bodies always have the key.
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
            // The record stands for its whole group.
            Some(name) if name == &*self.key => name.into(),
            Some(name) => format!("{name}/{}", self.position).into(),
        }
    }

    /// Returns the task's key as the `$fanout_*` variables show it.
    pub fn variable_key(&self) -> Rc<str> {
        match self.key_privacy {
            KeyPrivacy::InReportsAndVariables => self.report_key().into(),
            _ => self.key.clone(),
        }
    }

    /// Returns the name that the configuration gives the task or its group.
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

    /// Takes the body out. It counts against `fanout_max_buffered` until it is dropped.
    pub fn take_body(&mut self) -> Body {
        match &mut self.outcome {
            Outcome::Responded(response) => std::mem::take(&mut response.body),
            _ => Body::default(),
        }
    }

    pub fn vote(&self) -> Option<Vote> {
        self.outcome.success()?.vote
    }

    /// Returns the time from the first attempt to the outcome. It is empty if the task never started.
    pub fn span(&self) -> Range<Duration> {
        self.started.unwrap_or(self.ended)..self.ended
    }

    pub fn time(&self) -> Duration {
        self.ended.saturating_sub(self.span().start)
    }

    /// Whether the task ended during an attempt, and not while it waited for one.
    pub fn was_attempting(&self) -> bool {
        self.attempts() > self.earlier as usize + self.pauses.len()
    }

    pub fn is_pausing(&self) -> bool {
        self.pauses.last().is_some_and(|pause| pause.end == Duration::MAX)
    }

    pub fn attempts(&self) -> usize {
        let retries = self.pauses.iter().filter(|pause| pause.end <= self.ended).count();
        self.earlier as usize + usize::from(self.started.is_some()) + retries
    }
}

/// Returns a key as a log may show it. A key may be a URL, whose query can hold a secret.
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

#[derive(Clone)]
struct GroupRecord {
    /// The group's first tasks. `more` has those that were added later.
    tasks: Range<TaskId>,
    more: Vec<TaskId>,
    role: Role,
    after: Vec<usize>,
    queued: Option<Duration>,
}

impl GroupRecord {
    fn ids(&self) -> impl Iterator<Item = TaskId> + Clone {
        self.tasks.clone().chain(self.more.iter().copied())
    }
}

#[derive(Clone, Default)]
pub struct Results {
    /// The records are in the order they became known. A replaced placeholder is in no group.
    records: Vec<Record>,
    groups: Vec<GroupRecord>,
    /// Whether `records` has anything but the tasks in declared order.
    is_mixed: bool,
    /// The groups that `if=` has left out, which is not the same as having no tasks.
    pub left_out: Vec<usize>,
    /// The id under which a client can ask for these results later.
    pub job: Option<Rc<str>>,
}

impl Results {
    /// Each group has a role, and the groups that it waits for. `tasks` is a guess at their number.
    pub fn declare(&mut self, groups: impl Iterator<Item = (Role, Vec<usize>)>, tasks: usize) {
        let group = |(role, after)| GroupRecord {
            tasks: 0..0,
            more: Vec::new(),
            role,
            after,
            queued: None,
        };
        (self.records, self.groups) = (Vec::with_capacity(tasks), groups.map(group).collect());
    }

    /// Keeps the first `kept` tasks of `group`, and adds `records` after them.
    pub fn extend_group(
        &mut self,
        group: usize,
        kept: usize,
        records: impl IntoIterator<Item = Record>,
    ) {
        self.is_mixed |= self.records.last().is_some_and(|last| last.group >= group);
        let (GroupRecord { tasks, more, .. }, first) =
            (&mut self.groups[group], self.records.len());
        self.records.extend(records);
        tasks.end = tasks.end.min(tasks.start + kept);
        more.truncate(kept - tasks.len());
        match kept {
            0 => *tasks = first..self.records.len(),
            _ => more.extend(first..self.records.len()),
        }
    }

    pub fn group(&self, group: usize) -> impl Iterator<Item = TaskId> + Clone {
        self.groups[group].ids()
    }

    pub fn group_len(&self, group: usize) -> usize {
        self.groups[group].tasks.len() + self.groups[group].more.len()
    }

    pub(super) fn task_at(&self, group: usize, offset: usize) -> Option<TaskId> {
        let GroupRecord { tasks, more, .. } = &self.groups[group];
        tasks.clone().nth(offset).or_else(|| more.get(offset - tasks.len()).copied())
    }

    /// Moves the bodies into a copy of these results.
    pub fn take_bodies(&mut self) -> Self {
        let copy = self.clone();
        self.records.iter_mut().for_each(|record| drop(record.take_body()));
        copy
    }

    /// The groups that `group` waits for.
    pub fn after(&self, group: usize) -> &[usize] {
        &self.groups[group].after
    }

    /// Returns when the tasks of `group` became free to start, if they have.
    pub fn queued(&self, group: usize) -> Option<Duration> {
        self.groups[group].queued
    }

    pub(super) fn set_queued(&mut self, group: usize, now: Duration) {
        self.groups[group].queued = Some(now);
    }

    /// The tasks that have `role`, in declared order.
    pub fn with_role(&self, role: Role) -> impl Iterator<Item = TaskId> + Clone {
        self.groups.iter().filter(move |it| it.role == role).flat_map(GroupRecord::ids)
    }

    /// Returns the one task of a fan-out that has no other, if that task is required.
    pub fn only_task(&self) -> Option<TaskId> {
        let is_alone = self.records.len() == 1 && self.groups.len() == 1;
        (is_alone && self.groups[0].role == Role::Required).then(|| self.task_at(0, 0))?
    }

    /// The tasks that may answer: the required ones, or else the optional ones, and never a step.
    pub fn answering_role(&self) -> Role {
        match self.with_role(Role::Required).next() {
            Some(_) => Role::Required,
            None => Role::Optional,
        }
    }

    pub fn stamp_pending(&mut self, now: Duration) {
        let pending = |task: &&mut Record| task.outcome.is_pending();
        self.records.iter_mut().filter(pending).for_each(|task| task.ended = now);
    }

    pub fn ids(&self) -> impl Iterator<Item = TaskId> + Clone {
        let (in_order, others) =
            if self.is_mixed { (0, &self.groups[..]) } else { (self.records.len(), &[][..]) };
        (0..in_order).chain(others.iter().flat_map(GroupRecord::ids))
    }

    /// Every task, in declared order.
    pub fn iter(&self) -> impl Iterator<Item = &Record> + Clone {
        self.ids().map(|task| &self.records[task])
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
