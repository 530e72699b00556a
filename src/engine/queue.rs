//! Which tasks exist, which may start, and which have ended.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;

use super::failure::{Cause, Failure};
use super::outcome::Outcome;
use super::policy::Tally;
use super::results::{Record, Results, TaskId};
use super::votes::Votes;
use super::work::{Attempts, Expansion, Plan, Rules, Work};
use crate::log::{Log, debug};

type Lookup<'a, I> = LocalBoxFuture<'a, (usize, Expansion<'a, I>)>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// Its tasks are in the results.
    #[default]
    Known,
    Later,
    Lookup,
    LeftOut,
}

/// How far a group has come.
struct Progress<'a> {
    rules: &'a Rules,
    state: State,
    dependents: Vec<usize>,
    /// Dependencies that have not succeeded yet.
    blockers: usize,
    /// A dependency's task that failed.
    blocked_by: Option<TaskId>,
    /// Tasks without an outcome.
    open: usize,
    /// The first of its tasks to fail.
    failure: Option<TaskId>,
    /// Tasks handed to runners.
    taken: usize,
    first: usize,
    reserves: usize,
}

/// What a group's dependents learn of it.
enum GroupEvent {
    Succeeded,
    Failed(TaskId),
    LeftOut,
}

pub(super) struct Queue<'a, W: Work> {
    work: &'a W,
    log: &'a Log,
    pub results: Results,
    pub tally: Tally,
    pub votes: Votes,
    pub lookups: FuturesUnordered<Lookup<'a, W::Input>>,
    /// Tasks whose outcome the engine has yet to announce.
    pub ended: VecDeque<TaskId>,
    /// For each record of the results; none for one that stands for unknown tasks.
    inputs: Vec<Option<W::Input>>,
    groups: Vec<Progress<'a>>,
    /// Groups with tasks that may start.
    ready: BTreeSet<usize>,
    /// Whether some of those may have been handed over.
    has_gaps: bool,
    news: VecDeque<(usize, GroupEvent)>,
    /// Tasks without an outcome.
    pub open: usize,
    /// All tasks. A group whose tasks are not known yet counts as one.
    pub total: usize,
}

impl<'a, W: Work> Queue<'a, W> {
    pub fn new(work: &'a W, plan: Plan<'a, W::Input>, log: &'a Log) -> Self {
        let mut groups: Vec<Progress> =
            plan.iter().map(|(rules, _)| Progress::new(rules)).collect();
        for (index, (rules, _)) in plan.iter().enumerate() {
            rules.after.iter().for_each(|&after| groups[after].dependents.push(index));
        }

        let mut queue = Self {
            work,
            log,
            results: Results::new(
                plan.iter().map(|(rules, _)| (rules.role(), rules.after.clone())),
            ),
            tally: Tally::default(),
            votes: Votes::default(),
            lookups: FuturesUnordered::new(),
            ended: VecDeque::new(),
            inputs: Vec::with_capacity(plan.len()),
            groups,
            ready: BTreeSet::new(),
            has_gaps: false,
            news: VecDeque::new(),
            open: 0,
            total: 0,
        };

        // What is left out goes first, with all that depends on it, so that none of it can fail.
        for (group, (_, expansion)) in plan.iter().enumerate() {
            if matches!(expansion, Expansion::LeftOut) {
                queue.enter(group, Expansion::LeftOut, Duration::ZERO);
            }
        }
        queue.spread(Duration::ZERO);

        for (group, (_, expansion)) in plan.into_iter().enumerate() {
            queue.enter(group, expansion, Duration::ZERO);
        }
        queue.spread(Duration::ZERO);
        queue
    }

    pub fn is_finished(&self) -> bool {
        self.open == 0
    }

    pub fn rules(&self, task: TaskId) -> &'a Rules {
        self.groups[self.results[task].group].rules
    }

    pub fn input(&self, task: TaskId) -> Option<&W::Input> {
        self.inputs[task].as_ref()
    }

    /// The next task of each group that has one to start, in declared order.
    pub fn heads(&self) -> impl Iterator<Item = TaskId> + use<'_, 'a, W> {
        self.ready.iter().map(|&index| self.head(index))
    }

    fn head(&self, index: usize) -> TaskId {
        let (tasks, group) = (self.results.group(index), &self.groups[index]);

        let rotating = tasks.len() - group.reserves;
        let offset = match group.taken {
            taken if taken < rotating => (taken + group.first % rotating) % rotating,
            taken => taken,
        };
        tasks.start + offset
    }

    /// Takes such a task out of the queue.
    pub fn start(&mut self, task: TaskId, now: Duration) {
        self.results[task].started = Some(now);
        debug!(self.log, "task {:?} started", self.results[task].label());
        let index = self.results[task].group;
        self.groups[index].taken += 1;
        self.pass_ended(index);
    }

    /// Moves a group's head on to a task that has not been handed over.
    fn pass_ended(&mut self, index: usize) {
        while self.groups[index].taken < self.results.group(index).len() {
            if !self.has_gaps || !self.results[self.head(index)].outcome.is_handed_over() {
                return;
            }
            self.groups[index].taken += 1;
        }
        self.ready.remove(&index);
    }

    /// Ends the open tasks that `leave`, whether or not they have started. None may have dependents.
    pub fn hand_over(&mut self, now: Duration, mut leaves: impl FnMut(TaskId, &Record) -> bool) {
        for index in 0..self.groups.len() {
            self.fail_group(index, now, |task, record| {
                leaves(task, record).then(Failure::handed_over)
            });
            self.has_gaps |= self.groups[index].failure.is_some();
            if self.ready.contains(&index) {
                self.pass_ended(index);
            }
        }
    }

    /// Records a task's outcome, and all that follows from it.
    pub fn end(&mut self, task: TaskId, outcome: Outcome, now: Duration) {
        self.record(task, outcome, now);
        self.spread(now);
    }

    /// Makes failures of successes. What has started because of them goes on.
    pub fn reject(&mut self, rejected: Vec<(TaskId, Failure)>) {
        (self.tally, self.votes) = self.without(&rejected);
        for (task, failure) in rejected {
            let server = self.work.attempts().server(task);
            self.results[task].outcome = Outcome::Failed(failure.at(server.as_deref()));
        }
    }

    /// How things would stand if these successes were failures.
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

    /// Takes in the answer to a lookup, unless its group has ended meanwhile.
    pub fn resolve(&mut self, group: usize, expansion: Expansion<'a, W::Input>, now: Duration) {
        if self.groups[group].state == State::Lookup {
            self.enter(group, expansion, now);
            self.spread(now);
        }
    }

    /// Ends each task that has no outcome yet and is given a failure. No other will start.
    pub fn abandon(&mut self, now: Duration, failure: impl Fn(TaskId, &Record) -> Option<Failure>) {
        self.lookups.clear();
        self.ready.clear();
        for group in 0..self.groups.len() {
            self.fail_group(group, now, &failure);
        }
        self.news.clear();
    }

    /// Makes `expansion` what is known of a group, in place of what was.
    fn enter(&mut self, index: usize, expansion: Expansion<'a, W::Input>, now: Duration) {
        if self.groups[index].state == State::LeftOut {
            return;
        }

        let stand_in = |key| vec![(key, None)];
        let mut failure = None;
        let (state, tasks): (_, Vec<(Rc<str>, _)>) = match expansion {
            Expansion::Tasks { tasks, first, reserves } => {
                self.groups[index].first = first;
                self.groups[index].reserves = reserves;
                (State::Known, tasks.into_iter().map(|(key, input)| (key, Some(input))).collect())
            }
            Expansion::LeftOut => {
                self.results.left_out.insert(index);
                (State::LeftOut, Vec::new())
            }
            Expansion::Failed(key, cause) => {
                failure = Some(cause);
                (State::Known, stand_in(key))
            }
            Expansion::Later(key) => (State::Later, stand_in(key)),
            Expansion::Lookup(key, lookup) => {
                self.lookups.push(lookup.map(move |found| (index, found)).boxed_local());
                (State::Lookup, stand_in(key))
            }
        };

        self.total = self.total + tasks.len() - self.results.group(index).len();
        self.recount(index, state, tasks.len());
        let Rules { ref alias, optional, hidden, is_named, key_privacy, .. } =
            *self.groups[index].rules;
        let records = tasks.into_iter().zip(0..).map(|((key, input), position)| {
            let position = input.as_ref().and_then(|it| self.work.index(it)).unwrap_or(position);
            self.inputs.push(input);
            Record {
                key,
                group: index,
                alias: alias.clone(),
                optional,
                hidden,
                is_named,
                key_privacy,
                position,
                ..Record::default()
            }
        });
        self.results.enter(index, records);

        match failure {
            Some(failure) => self.fail_group(index, now, |_, _| Some(failure.clone())),
            None if state == State::LeftOut => self.news.push_back((index, GroupEvent::LeftOut)),
            None => self.release(index, now),
        }
    }

    /// Lets a group go on, if nothing holds it any more.
    fn release(&mut self, index: usize, now: Duration) {
        let group = &self.groups[index];
        if group.blockers > 0 || group.failure.is_some() {
            return;
        }

        match group.state {
            State::Known if group.open == 0 => self.news.push_back((index, GroupEvent::Succeeded)),
            State::Known => {
                self.ready.insert(index);
                self.results.set_queued(index, now);
                for task in self.results.group(index).take_while(|_| self.log.debugs) {
                    debug!(self.log, "task {:?} queued", self.results[task].label());
                }
            }
            State::Later => self.enter(index, self.work.expand(index, &self.results), now),
            State::Lookup | State::LeftOut => {}
        }
    }

    /// Tells dependents what became of their dependencies, and theirs in turn.
    fn spread(&mut self, now: Duration) {
        while let Some((source, news)) = self.news.pop_front() {
            // A group has one piece of news in its life.
            for index in std::mem::take(&mut self.groups[source].dependents) {
                let group = &mut self.groups[index];
                if group.blocked_by.is_some() || group.state == State::LeftOut {
                    continue;
                }

                match news {
                    GroupEvent::Succeeded => {
                        group.blockers -= 1;
                        self.release(index, now);
                    }
                    GroupEvent::Failed(task) => {
                        group.blocked_by = Some(task);
                        // The rest of a key may be an address, or come from a hidden body.
                        let name =
                            self.results[task].group_name().unwrap_or(self.results[task].label());
                        let message = format!("\"{name}\" did not succeed");
                        self.fail_group(index, now, |_, _| {
                            Some(Failure::new(Cause::Dependency, &*message))
                        });
                        // A group with no tasks has no failure of its own to pass on.
                        self.news.push_back((index, GroupEvent::Failed(task)));
                    }
                    GroupEvent::LeftOut if group.failure.is_some() => {}
                    GroupEvent::LeftOut => self.enter(index, Expansion::LeftOut, now),
                }
            }
        }
    }

    fn fail_group(
        &mut self,
        index: usize,
        now: Duration,
        mut failure: impl FnMut(TaskId, &Record) -> Option<Failure>,
    ) {
        for task in self.results.group(index) {
            let open =
                Some(&self.results[task]).filter(|it| matches!(it.outcome, Outcome::Pending));
            if let Some(failure) = open.and_then(|record| failure(task, record)) {
                self.record(task, Outcome::Failed(failure), now);
            }
        }
    }

    fn record(&mut self, task: TaskId, outcome: Outcome, now: Duration) {
        let succeeded = outcome.succeeded();
        let record = &mut self.results[task];
        record.sent = outcome.response().is_none() && self.work.attempts().sent(task);
        record.outcome = outcome;
        record.ended = now;
        debug!(self.log, "task {:?} ended: {}", record.label(), record.outcome);
        self.ended.push_back(task);
        self.votes.add(task, record);
        self.tally.dissent = self.votes.dissent();

        let index = record.group;
        self.recount(index, State::Known, self.groups[index].open - 1);

        let group = &mut self.groups[index];
        if group.rules.counts() {
            *if succeeded { &mut self.tally.succeeded } else { &mut self.tally.failed } += 1;
            self.tally.steps += usize::from(succeeded && group.rules.step);
        }

        if group.failure.is_none() && !succeeded {
            group.failure = Some(task);
            self.news.push_back((index, GroupEvent::Failed(task)));
        } else if group.failure.is_none() && group.open == 0 {
            self.news.push_back((index, GroupEvent::Succeeded));
        }
    }

    /// The one place where a group's state and its open tasks change, with the sums of them.
    fn recount(&mut self, index: usize, state: State, open: usize) {
        let group = &mut self.groups[index];
        self.open = self.open + open - group.open;

        if group.rules.counts() {
            let unknown = |state| usize::from(matches!(state, State::Later | State::Lookup));
            let resolving = |state| usize::from(state == State::Lookup);
            let tally = &mut self.tally;
            tally.open = tally.open + open - group.open;
            tally.unknown = tally.unknown + unknown(state) - unknown(group.state);
            tally.resolving = tally.resolving + resolving(state) - resolving(group.state);
        }

        group.state = state;
        group.open = open;
    }
}

impl<'a> Progress<'a> {
    fn new(rules: &'a Rules) -> Self {
        Self {
            rules,
            state: State::default(),
            dependents: Vec::new(),
            blockers: rules.after.len(),
            blocked_by: None,
            open: 0,
            failure: None,
            taken: 0,
            first: 0,
            reserves: 0,
        }
    }
}
