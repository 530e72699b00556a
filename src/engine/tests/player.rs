//! Plays scenarios through the engine on a fake clock, and writes down what happened.

use std::cell::RefCell;
use std::future::poll_fn;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use futures_util::stream::{self, FuturesOrdered};
use futures_util::{FutureExt, StreamExt};
use http::StatusCode;

use super::scenario::{Act, Scenario};
use crate::engine::*;
use crate::limit::{Share, ShareKey, Shares};
use crate::response::{AttemptResult, Cause, Failure, Outcome, Response};
use crate::runtime::{self, block_on};

/// The key of a record: a task, or the kind of placeholder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKey {
    Task(usize),
    Late,
    Lookup,
    Broken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Pending,
    Status(u16),
    Failed(Cause),
    /// The deadline of the whole fan-out has ended the task.
    Expired,
}

/// A copy of a record.
#[derive(Clone, Debug)]
pub struct Row {
    pub group: usize,
    pub key: RowKey,
    pub started: Option<Duration>,
    pub ended: Duration,
    pub attempts: usize,
    pub end: End,
}

/// One attempt, as its server saw it.
#[derive(Debug)]
pub struct Sent {
    pub group: usize,
    pub task: usize,
    pub retried: usize,
    /// Ends at `Duration::MAX` until the attempt is dropped.
    pub span: Range<Duration>,
    /// The number of attempts in flight, including this one.
    pub in_flight: usize,
}

/// The results at one moment.
#[derive(Debug, Default)]
pub struct View {
    pub at: Duration,
    pub rows: Vec<Row>,
    pub client_left: bool,
}

/// A copy of an event.
#[derive(Debug, PartialEq)]
pub enum Seen {
    Ended(TaskId),
    Starved,
    Decided(Verdict),
    Finished,
}

#[derive(Debug, Default)]
pub struct Recording {
    pub calls: Vec<Sent>,
    pub events: Vec<(Duration, Seen)>,
    /// The results at each poll that was pending before the verdict.
    pub undecided: Vec<View>,
    pub decided: View,
    pub finished: View,
    /// The tasks of `finished`.
    pub tasks: Vec<TaskId>,
}

impl Recording {
    pub fn verdicts(&self) -> impl Iterator<Item = Verdict> {
        self.events.iter().filter_map(|(_, event)| match event {
            Seen::Decided(verdict) => Some(*verdict),
            _ => None,
        })
    }
}

pub struct Player<'a> {
    scenario: &'a Scenario,
    epoch: Instant,
    pub calls: RefCell<Vec<Sent>>,
    in_flight: Rc<()>,
}

/// Plays `scenarios` side by side, as the fan-outs of one worker.
pub fn play(scenarios: &[Scenario], shared: usize) -> Vec<Recording> {
    let runners = &*Box::leak(Box::new(SharedRunners::new(shared)));
    let recordings = block_on(async {
        let players: Vec<_> = scenarios.iter().map(Player::new).collect();
        let plays = players.iter().map(|player| player.play(runners));
        FuturesOrdered::from_iter(plays).collect().await
    });
    assert_eq!(runners.shares.usage().total, 0, "every runner is given back");
    recordings
}

impl<'a> Player<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            epoch: runtime::now(),
            calls: RefCell::default(),
            in_flight: Rc::default(),
        }
    }

    pub async fn play(&self, shared: &'static SharedRunners) -> Recording {
        let Scenario { policy, groups, pause, cancel } = self.scenario;
        let plan = groups.iter().enumerate().map(|(index, group)| match group {
            _ if group.left_out => (&group.rules, Rest::LeftOut.into()),
            _ if group.late => (&group.rules, Rest::Later(key(RowKey::Late)).into()),
            _ => (&group.rules, self.expand(index, &Results::default())),
        });
        let log = crate::fixtures::MemoryLog::log().0;
        let mut fanout = Fanout::new(self, *policy, self.epoch, shared, &log);
        fanout.plan(plan.collect());

        let cues = [pause.start, pause.end].into_iter().chain(*cancel);
        let alarm = |at| runtime::sleep_until(self.epoch + at).into_stream();
        let mut alarms = pin!(stream::select_all(cues.map(alarm)));
        let mut recording = Recording::default();
        let (mut decided, mut client_left) = (false, false);

        while !matches!(recording.events.last(), Some((_, Seen::Finished))) {
            let event = poll_fn(|cx| {
                while let std::task::Poll::Ready(Some(())) = alarms.poll_next_unpin(cx) {}
                fanout.pause(pause.contains(&self.now()));
                if !client_left && cancel.is_some_and(|at| at <= self.now()) {
                    client_left = true;
                    fanout.cancel("the client left");
                }

                let event = fanout.poll_event(cx);
                // Copying huge results at every rest would take quadratic time.
                if event.is_pending() && !decided && fanout.results().iter().nth(100).is_none() {
                    recording.undecided.push(self.view(fanout.results(), client_left));
                }
                event
            })
            .await;

            let seen = match event {
                Event::Retrying(..) | Event::Disagreed(..) => continue,
                Event::Ended(task) => Seen::Ended(task),
                Event::Starved => Seen::Starved,
                Event::Decided(verdict) => {
                    (decided, recording.decided) = (true, self.view(fanout.results(), client_left));
                    Seen::Decided(verdict)
                }
                Event::Finished => Seen::Finished,
            };
            recording.events.push((self.now(), seen));
        }

        recording.finished = self.view(fanout.results(), client_left);
        recording.tasks =
            (0..groups.len()).flat_map(|group| fanout.results().group(group)).collect();
        assert_eq!(self.in_flight(), 0, "a finished fan-out holds no attempt");
        recording.calls = self.calls.take();
        recording
    }

    pub fn in_flight(&self) -> usize {
        Rc::strong_count(&self.in_flight) - 1
    }

    fn now(&self) -> Duration {
        runtime::now() - self.epoch
    }

    fn view(&self, results: &Results, client_left: bool) -> View {
        View { at: self.now(), rows: results.iter().map(row).collect(), client_left }
    }

    /// Returns the tasks of a group from the one at `start`.
    fn found(&self, index: usize, start: usize) -> Expansion<'_, usize> {
        let group = &self.scenario.groups[index];
        if group.broken {
            return Rest::Failed(key(RowKey::Broken), Failure::new(Cause::Resolve, "")).into();
        }

        let end = group.tasks.len().min(start + group.page.unwrap_or(group.tasks.len()));
        let new = |task: usize| {
            let input = (task % (1 + group.followers) == 0).then_some(task);
            NewTask { key: key(RowKey::Task(task)), index: None, input }
        };
        let rest = if end < group.tasks.len() { self.look_up(index, end) } else { Rest::None };
        let tasks = (start..end).map(new).collect();
        Expansion { tasks, first: group.first, reserves: group.reserves, rest }
    }

    fn look_up(&self, index: usize, start: usize) -> Rest<'_, usize> {
        let delay = tokio::time::sleep(self.scenario.groups[index].lookup.unwrap());
        let found = delay.map(move |()| self.found(index, start)).boxed_local();
        Rest::Lookup(key(RowKey::Lookup), found)
    }

    // Nothing is asserted here: the engine would take the panic for the task's.
    async fn attempt(&self, group: usize, task: usize, retried: usize) -> AttemptResult {
        struct Open<'a>(&'a Player<'a>, usize, Rc<()>);

        impl Drop for Open<'_> {
            fn drop(&mut self) {
                let Self(player, call, _counted) = self;
                player.calls.borrow_mut()[*call].span.end = player.now();
            }
        }

        let _open = Open(self, self.calls.borrow().len(), self.in_flight.clone());
        let (span, in_flight) = (self.now()..Duration::MAX, self.in_flight());
        self.calls.borrow_mut().push(Sent { group, task, retried, span, in_flight });

        let (delay, act) = self.scenario.groups[group].tasks[task][retried];
        tokio::time::sleep(delay).await;

        let (status, retry_after) = match act {
            Act::Answer(status) => (status, None),
            Act::Defer(pause) => (503, Some(pause)),
            Act::Fail(safety) => return Err(Failure::new(Cause::Protocol, "").retry_safety(safety)),
            Act::Panic => std::panic::resume_unwind(Box::new(())),
        };
        let status = StatusCode::from_u16(status).unwrap();
        let head = crate::proto::Head { status, ..Default::default() };
        Ok(Response { head, ok: status.is_success(), retry_after, ..Response::default() }.into())
    }
}

impl Work for Player<'_> {
    type Input = usize;
    type Attempt = Rc<Deadline>;

    fn expand(&self, group: usize, _: &Results) -> Expansion<'_, usize> {
        match self.scenario.groups[group].lookup {
            Some(_) => self.look_up(group, 0).into(),
            None => self.found(group, 0),
        }
    }

    fn share(&self, runners: &'static Shares, group: usize, &task: &usize) -> Share {
        let spec = &self.scenario.groups[group];
        let key = ShareKey { host: spec.host, depth: 0 };
        match spec.each {
            true => runners.of_server(key, NonZeroUsize::MIN.saturating_add(task)),
            false => runners.of_host(key),
        }
    }

    fn is_idempotent(&self, group: usize, _: &usize) -> bool {
        self.scenario.groups[group].idempotent
    }

    fn start(&self, start: Start<Self>) -> (Rc<Deadline>, LocalBoxFuture<'_, AttemptResult>) {
        let Start { record, input, deadline, runner, .. } = start;
        let attempt = self.attempt(record.group, *input, record.pauses.len());
        (deadline.into(), attempt.inspect(move |_| drop(runner)).boxed_local())
    }

    fn deadline(attempt: &Rc<Deadline>) -> &Deadline {
        attempt
    }

    fn was_sent(_: &Rc<Deadline>) -> bool {
        true
    }

    fn time_out(&self, _: &Rc<Deadline>, _: Duration) -> Failure {
        Failure::new(Cause::Timeout, "").retry_safety(crate::response::RetrySafety::Idempotent)
    }

    fn expire(&self, _: Option<&Rc<Deadline>>) -> Failure {
        Failure::new(Cause::Timeout, "expired")
    }

    fn followers<'i>(&self, group: usize, task: &'i usize) -> &'i [u32] {
        let group = &self.scenario.groups[group];
        &[1, 2][..(group.tasks.len() - task - 1).min(group.followers)]
    }

    fn split(&self, group: usize, task: &usize, outcome: &Outcome) -> Option<Vec<Outcome>> {
        let more = self.followers(group, task).len();
        (more > 0).then(|| vec![outcome.clone(); 1 + more])
    }
}

fn key(key: RowKey) -> Rc<str> {
    match key {
        RowKey::Task(task) => task.to_string().into(),
        _ => format!("{key:?}").into(),
    }
}

fn row(record: &Record) -> Row {
    let key = match &*record.key {
        "Late" => RowKey::Late,
        "Lookup" => RowKey::Lookup,
        "Broken" => RowKey::Broken,
        task => RowKey::Task(task.parse().unwrap()),
    };
    let end = match &record.outcome {
        Outcome::Pending => End::Pending,
        Outcome::Responded(response) => End::Status(response.head.status.as_u16()),
        Outcome::Failed(failure) if failure.message() == "expired" => End::Expired,
        Outcome::Failed(failure) => End::Failed(failure.cause),
    };
    let Record { group, started, ended, .. } = *record;
    Row { group, key, started, ended, attempts: record.attempts(), end }
}
