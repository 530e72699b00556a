//! Which tasks exist, which may start, and which have ended.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::future_set::FutureSet;
use super::policy::Tally;
use super::results::{Record, Results, TaskId};
use super::start_order::StartOrder;
use super::votes::Votes;
use super::work::{Expansion, NewTask, Plan, Rest, Rules, Task, Work};
use crate::log::{Log, debug};
use crate::response::{Cause, Failure, Outcome};

/// What is known of a group's tasks. See `Rest`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum GroupState {
    #[default]
    Known,
    Later,
    Lookup,
    LeftOut,
}

#[derive(Default)]
struct GroupProgress {
    state: GroupState,
    /// The record that stands for the tasks which are not known yet. It is the group's last.
    placeholder: Option<TaskId>,
    dependents: Vec<usize>,
    /// The dependencies that have not succeeded yet, and whether one has failed.
    blockers: usize,
    is_blocked: bool,
    /// The tasks without an outcome.
    open: usize,
    has_failure: bool,
    order: StartOrder,
}

/// What a group's dependents learn of it.
#[derive(Clone, Copy)]
enum GroupEvent {
    Succeeded,
    Failed(TaskId),
    LeftOut,
}

pub(super) struct Queue<'a, W: Work> {
    pub work: &'a W,
    pub log: &'a Log,
    pub results: Results,
    /// This has one entry for each record of `results`.
    pub tasks: Vec<Task<W>>,
    pub tally: Tally,
    pub votes: Votes,
    pub lookups: FutureSet<LocalBoxFuture<'a, (usize, Expansion<'a, W::Input>)>>,
    /// The tasks whose outcome the engine has yet to announce.
    pub ended: VecDeque<TaskId>,
    groups: Vec<(&'a Rules, GroupProgress)>,
    /// The groups that have a task which may start, in declared order.
    ready: VecDeque<usize>,
    events: VecDeque<(usize, GroupEvent)>,
    /// The tasks without an outcome, and all tasks. A placeholder counts as one.
    pub open: usize,
    pub total: usize,
}

impl<'a, W: Work> Queue<'a, W> {
    #[inline(always)]
    pub fn new(work: &'a W, log: &'a Log) -> Self {
        Self {
            work,
            log,
            results: Results::default(),
            tasks: Vec::new(),
            tally: Tally::default(),
            votes: Votes::default(),
            lookups: FutureSet::default(),
            ended: VecDeque::new(),
            groups: Vec::new(),
            ready: VecDeque::new(),
            events: VecDeque::new(),
            open: 0,
            total: 0,
        }
    }

    pub fn plan(&mut self, plan: Plan<'a, W::Input>) {
        let progress = |blockers| GroupProgress { blockers, ..GroupProgress::default() };
        self.groups = plan.iter().map(|(rules, _)| (*rules, progress(rules.after.len()))).collect();
        for (index, (rules, _)) in plan.iter().enumerate() {
            rules.after.iter().for_each(|&after| self.groups[after].1.dependents.push(index));
        }

        let size = plan.iter().map(|(_, expansion)| expansion.tasks.len()).sum();
        let roles = plan.iter().map(|(rules, _)| (rules.role(), rules.after.clone()));
        self.results.declare(roles, size);
        self.tasks = Vec::with_capacity(size);
        (self.ended, self.ready) =
            (VecDeque::with_capacity(4), VecDeque::with_capacity(plan.len()));

        // What is left out goes first, with all that depends on it, so that none of it can fail.
        for (group, (_, expansion)) in plan.iter().enumerate() {
            if matches!(expansion.rest, Rest::LeftOut) {
                self.expand(group, Rest::LeftOut.into(), Duration::ZERO);
            }
        }
        self.propagate(Duration::ZERO);

        for (group, (_, expansion)) in plan.into_iter().enumerate() {
            self.expand(group, expansion, Duration::ZERO);
        }
        self.propagate(Duration::ZERO);
    }

    pub fn is_finished(&self) -> bool {
        self.open == 0
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn rules(&self, task: TaskId) -> &'a Rules {
        self.groups[self.results[task].group].0
    }

    pub fn input(&self, task: TaskId) -> &W::Input {
        self.tasks[task].input.as_ref().expect("a task that makes attempts has an input")
    }

    /// The task whose turn it is.
    #[inline]
    pub fn next_task_of_all(&self) -> Option<TaskId> {
        self.next_task(*self.ready.front()?)
    }

    /// The groups that have a task to start, in declared order.
    pub fn ready_groups(&self) -> impl Iterator<Item = usize> + use<'_, 'a, W> {
        self.ready.iter().copied()
    }

    /// The tasks that a ready group has yet to start, in their order.
    pub fn unstarted(&self, index: usize) -> impl Iterator<Item = TaskId> + use<'_, 'a, W> {
        let group = &self.groups[index].1;
        let task_at = known_tasks(&self.results, index, group.placeholder);
        group.order.remaining(task_at).filter(|&task| self.needs_start(task))
    }

    /// Takes an `unstarted` task out of the queue.
    #[inline(always)]
    pub fn start(&mut self, task: TaskId, now: Duration) {
        debug!(self.log, "task {:?} started", self.results[task].label());
        self.results[task].started = Some(now);
        let index = self.results[task].group;
        for &distance in followers(self.work, index, &self.tasks[task]) {
            self.results[task + distance as usize].started = Some(now);
        }
        let GroupProgress { order, placeholder, .. } = &mut self.groups[index].1;
        let task_at = known_tasks(&self.results, index, *placeholder);
        if order.next(task_at) == Some(task) {
            order.advance();
        } else {
            order.overtake(task, task_at);
        }
        self.update_ready(index);
    }

    /// Records the outcome of a task's request, and all that follows from it.
    pub fn end(&mut self, task: TaskId, outcome: Outcome, now: Duration) {
        self.record_all(task, outcome, now);
        self.propagate(now);
    }

    /// Ends each open task for which `failure` returns one, whether or not it has started.
    pub fn end_where(
        &mut self,
        now: Duration,
        mut failure: impl FnMut(TaskId, &Record, &Task<W>) -> Option<Failure>,
    ) {
        (0..self.groups.len()).for_each(|index| self.fail_group(index, now, &mut failure));
        if self.groups.iter().all(|(_, group)| group.state != GroupState::Lookup) {
            self.lookups = FutureSet::default();
        }
        self.propagate(now);
    }

    /// Turns successes into failures. Dependent tasks that have already started go on.
    pub fn reject(&mut self, rejected: Vec<(TaskId, Failure)>) {
        (self.tally, self.votes) = self.without(&rejected);
        for (task, failure) in rejected {
            self.results[task].outcome = Outcome::Failed(failure);
        }
    }

    /// Returns how things would stand if these successes were failures.
    pub fn without(&self, rejected: &[(TaskId, Failure)]) -> (Tally, Votes) {
        let rejected = BTreeSet::from_iter(rejected.iter().map(|&(task, _)| task));
        let (mut tally, mut votes) = (self.tally, Votes::default());
        for task in self.results.ids() {
            match rejected.contains(&task) {
                true => tally.reject(self.rules(task)),
                false => votes.add(task, &self.results[task]),
            }
        }
        (Tally { dissent: votes.dissent(), ..tally }, votes)
    }

    /// Adds the tasks that a lookup has found, unless its placeholder has ended meanwhile.
    pub fn resolve(&mut self, group: usize, expansion: Expansion<'a, W::Input>, now: Duration) {
        if self.groups[group].1.state == GroupState::Lookup {
            self.expand(group, expansion, now);
            self.propagate(now);
        }
    }

    /// Adds the tasks of `expansion` to a group, in place of its placeholder.
    fn expand(&mut self, index: usize, expansion: Expansion<'a, W::Input>, now: Duration) {
        let Expansion { mut tasks, first, reserves, rest } = expansion;
        let (rules, group) = &mut self.groups[index];
        if group.state == GroupState::LeftOut {
            return;
        }

        let replaced = usize::from(group.placeholder.take().is_some());
        let known = self.results.group_len(index) - replaced;
        if known == 0 {
            group.order.rotate(first, tasks.len() - reserves);
        }

        let (state, placeholder, failure) = match rest {
            Rest::None => (GroupState::Known, None, None),
            Rest::LeftOut => (GroupState::LeftOut, None, None),
            Rest::Failed(key, failure) => (GroupState::Known, Some(key), Some(failure)),
            Rest::Later(key) => (GroupState::Later, Some(key), None),
            Rest::Lookup(key, lookup) => {
                self.lookups.push(lookup.map(move |found| (index, found)).boxed_local());
                (GroupState::Lookup, Some(key), None)
            }
        };
        if let Some(key) = placeholder {
            group.placeholder = Some(self.tasks.len() + tasks.len());
            tasks.push(NewTask { key, index: None, input: None });
        }

        let Rules { ref alias, optional, hidden, is_named, key_privacy, .. } = **rules;
        let (open, placeholder) = (group.open + tasks.len() - replaced, group.placeholder);
        self.total = self.total + tasks.len() - replaced;
        let records = tasks.into_iter().enumerate().map(|(offset, task)| {
            self.tasks.push(Task { input: task.input, attempt: None });
            Record {
                key: task.key,
                group: index,
                alias: alias.clone(),
                optional,
                hidden,
                is_named,
                key_privacy,
                position: task.index.unwrap_or((known + offset) as u32),
                started: None,
                ended: Duration::ZERO,
                pauses: Vec::new(),
                earlier: 0,
                sent: false,
                outcome: Outcome::Pending,
                timings: Box::default(),
            }
        });
        self.results.extend_group(index, known, records);
        self.set_progress(index, state, open);

        if let Some((task, failure)) = placeholder.zip(failure) {
            self.record(task, task, Outcome::Failed(failure), now);
        }
        if state == GroupState::LeftOut {
            self.results.left_out.push(index);
            return self.announce(index, GroupEvent::LeftOut);
        }
        self.release(index, now);
    }

    /// Lets a group go on, if no dependency holds it any more.
    fn release(&mut self, index: usize, now: Duration) {
        if self.groups[index].1.blockers > 0 {
            return;
        }
        if self.update_ready(index) {
            self.results.set_queued(index, now);
            if self.log.debugs {
                self.results.group(index).for_each(|task| {
                    debug!(self.log, "task {:?} queued", self.results[task].label())
                });
            }
        }

        match self.groups[index].1 {
            GroupProgress { state: GroupState::Known, open: 0, has_failure: false, .. } => {
                self.announce(index, GroupEvent::Succeeded)
            }
            GroupProgress { state: GroupState::Later, .. } => {
                self.expand(index, self.work.expand(index, &self.results), now)
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn next_task(&self, index: usize) -> Option<TaskId> {
        let group = &self.groups[index].1;
        group.order.next(known_tasks(&self.results, index, group.placeholder))
    }

    #[inline(always)]
    fn needs_start(&self, task: TaskId) -> bool {
        self.tasks[task].input.is_some() && self.results[task].outcome.is_pending()
    }

    /// Skips the group's tasks that need no start, and updates `ready`. Returns whether one may start.
    #[inline(always)]
    fn update_ready(&mut self, index: usize) -> bool {
        let is_ready = loop {
            let Some(task) = self.next_task(index) else { break false };
            if self.needs_start(task) {
                break true;
            }
            self.groups[index].1.order.advance();
        };

        // Groups nearly always join at the back, and leave at the front.
        match (self.ready.front(), self.ready.back(), is_ready) {
            (Some(&first), _, true) if first == index => {}
            (Some(&first), _, false) if first == index => _ = self.ready.pop_front(),
            (_, last, true) if last.is_none_or(|&last| last < index) => self.ready.push_back(index),
            _ => match (self.ready.binary_search(&index), is_ready) {
                (Ok(place), false) => _ = self.ready.remove(place),
                (Err(place), true) => self.ready.insert(place, index),
                _ => {}
            },
        }
        is_ready
    }

    fn announce(&mut self, index: usize, event: GroupEvent) {
        if !self.groups[index].1.dependents.is_empty() {
            self.events.push_back((index, event));
        }
    }

    /// Tells dependents what became of their dependencies, and then tells their dependents.
    #[inline(always)]
    fn propagate(&mut self, now: Duration) {
        while let Some((source, event)) = self.events.pop_front() {
            self.tell_dependents(source, event, now);
        }
    }

    /// Passes an event to a group's dependents. They get only the group's first event.
    #[inline(never)]
    fn tell_dependents(&mut self, source: usize, event: GroupEvent, now: Duration) {
        for index in std::mem::take(&mut self.groups[source].1.dependents) {
            self.tell(index, event, now);
        }
    }

    fn tell(&mut self, index: usize, event: GroupEvent, now: Duration) {
        let group = &mut self.groups[index].1;
        match event {
            _ if group.is_blocked || group.state == GroupState::LeftOut => {}
            GroupEvent::Succeeded => {
                group.blockers -= 1;
                self.release(index, now);
            }
            GroupEvent::Failed(task) => {
                group.is_blocked = true;
                // The rest of a key may be an address, or come from a hidden body.
                let name = self.results[task].group_name().unwrap_or(self.results[task].label());
                let failure =
                    Failure::new(Cause::Dependency, format!("\"{name}\" did not succeed"));
                self.fail_group(index, now, |_, _, _| Some(failure.clone()));
                // A group with no tasks has no failure of its own to pass on.
                self.announce(index, event);
            }
            GroupEvent::LeftOut if group.has_failure => {}
            GroupEvent::LeftOut => {
                self.total -= self.results.group_len(index);
                group.placeholder = None;
                self.results.extend_group(index, 0, []);
                self.set_progress(index, GroupState::Known, 0);
                self.expand(index, Rest::LeftOut.into(), now);
            }
        }
    }

    fn fail_group(
        &mut self,
        index: usize,
        now: Duration,
        mut failure: impl FnMut(TaskId, &Record, &Task<W>) -> Option<Failure>,
    ) {
        for offset in 0..self.results.group_len(index) {
            let task = self.results.task_at(index, offset).expect("the group has so many");
            let open = Some(&self.results[task]).filter(|record| record.outcome.is_pending());
            if let Some(failure) = open.and_then(|record| failure(task, record, &self.tasks[task]))
            {
                self.record_all(task, Outcome::Failed(failure), now);
            }
        }
        if self.groups[index].1.blockers == 0 {
            self.update_ready(index);
        }
    }

    /// Records the outcome of a task, and those of its followers.
    #[inline(always)]
    fn record_all(&mut self, task: TaskId, outcome: Outcome, now: Duration) {
        let (group, input) = (self.results[task].group, self.tasks[task].input.as_ref());
        match input.and_then(|input| self.work.split(group, input, &outcome)) {
            None => self.record(task, task, outcome, now),
            Some(outcomes) => self.record_split(task, outcomes, now),
        }
    }

    #[inline(never)]
    fn record_split(&mut self, leader: TaskId, outcomes: Vec<Outcome>, now: Duration) {
        let distances =
            [&[0], followers(self.work, self.results[leader].group, &self.tasks[leader])].concat();
        assert_eq!(outcomes.len(), distances.len(), "each task gets an outcome");
        for (distance, outcome) in distances.into_iter().zip(outcomes) {
            let task = leader + distance as usize;
            if self.results[task].outcome.is_pending() {
                self.record(task, leader, outcome, now);
            }
        }
    }

    /// The `leader` is the task that has made the attempts for this one.
    fn record(&mut self, task: TaskId, leader: TaskId, outcome: Outcome, now: Duration) {
        let succeeded = outcome.succeeded();
        let record = &mut self.results[task];
        record.sent =
            outcome.response().is_none() && self.tasks[leader].attempt.iter().any(W::was_sent);
        (record.outcome, record.ended) = (outcome, now);
        debug!(self.log, "task {:?} ended: {}", record.label(), record.outcome);
        self.ended.push_back(task);
        if record.vote().is_some() {
            self.votes.add(task, record);
            self.tally.dissent = self.votes.dissent();
        }

        let index = record.group;
        let (rules, group) = &mut self.groups[index];
        if rules.counts() {
            *if succeeded { &mut self.tally.succeeded } else { &mut self.tally.failed } += 1;
            self.tally.steps += usize::from(succeeded && rules.step);
        }
        let was_placeholder = group.placeholder.take_if(|it| *it == task).is_some();
        let state = if was_placeholder { GroupState::Known } else { group.state };
        let (open, had_failure) = (group.open - 1, group.has_failure);
        group.has_failure |= !succeeded;
        self.set_progress(index, state, open);

        match (had_failure, succeeded) {
            (false, false) => self.announce(index, GroupEvent::Failed(task)),
            (false, true) if open == 0 => self.announce(index, GroupEvent::Succeeded),
            _ => {}
        }
    }

    /// Sets a group's state and its count of open tasks, and updates the totals. Nothing else may.
    #[inline]
    fn set_progress(&mut self, index: usize, state: GroupState, open: usize) {
        let ((rules, group), tally) = (&mut self.groups[index], &mut self.tally);
        self.open = self.open + open - group.open;

        if rules.counts() {
            let unknown = |it| usize::from(matches!(it, GroupState::Later | GroupState::Lookup));
            let resolving = |it| usize::from(it == GroupState::Lookup);
            tally.open = tally.open + open - group.open;
            tally.unknown = tally.unknown + unknown(state) - unknown(group.state);
            tally.resolving = tally.resolving + resolving(state) - resolving(group.state);
        }
        (group.state, group.open) = (state, open);
    }
}

#[inline(always)]
fn followers<'t, W: Work>(work: &W, group: usize, task: &'t Task<W>) -> &'t [u32] {
    task.input.as_ref().map_or(&[], |input| work.followers(group, input))
}

/// Returns a function that finds a group's task by its offset. The placeholder counts as no task.
#[inline(always)]
fn known_tasks(
    results: &Results,
    group: usize,
    placeholder: Option<TaskId>,
) -> impl Fn(usize) -> Option<TaskId> + Copy {
    #[inline(always)]
    move |offset| results.task_at(group, offset).filter(|&task| Some(task) != placeholder)
}
