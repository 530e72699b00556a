//! Plays scripts through the engine on a fake clock, and writes down what happened.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::stream::{self, FuturesOrdered};
use futures_util::{FutureExt, StreamExt};
use http::StatusCode;

use super::script::{Act, Script};
use crate::engine::*;

/// tokio's clock, which jumps to the next timer when all is at rest. A lost wake-up therefore
/// shows as something that happened late.
pub struct FakeClock;

impl Clock for FakeClock {
    type Sleep = Pin<Box<tokio::time::Sleep>>;

    fn now() -> Instant {
        tokio::time::Instant::now().into_std()
    }

    fn sleep_until(deadline: Instant) -> Self::Sleep {
        Box::pin(tokio::time::sleep_until(deadline.into()))
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(tokio::task::unconstrained(future))
}

/// What a record is about. This is also its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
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
    /// By the deadline of the whole fan-out.
    Expired,
}

/// A copy of a record.
#[derive(Clone, Debug)]
pub struct Row {
    pub group: usize,
    pub subject: Subject,
    pub started: Option<Duration>,
    pub ended: Duration,
    pub attempts: usize,
    pub end: End,
}

/// One attempt, as its server saw it.
#[derive(Debug)]
pub struct Attempt {
    pub group: usize,
    pub task: usize,
    pub retried: usize,
    /// Ends at `Duration::MAX` until the attempt is dropped.
    pub span: Range<Duration>,
    /// How many were in flight, with this one.
    pub in_flight: usize,
}

/// The results at one moment.
#[derive(Debug, Default)]
pub struct View {
    pub at: Duration,
    pub rows: Vec<Row>,
    pub client_left: bool,
}

#[derive(Debug, Default)]
pub struct Trace {
    pub calls: Vec<Attempt>,
    pub events: Vec<(Duration, Event)>,
    /// Each time that the engine went to rest with no verdict.
    pub undecided: Vec<View>,
    pub decided: View,
    pub finished: View,
    /// The tasks of `finished`.
    pub tasks: Vec<TaskId>,
}

impl Trace {
    pub fn verdicts(&self) -> impl Iterator<Item = Verdict> {
        self.events.iter().filter_map(|(_, event)| match event {
            Event::Decided(verdict) => Some(*verdict),
            _ => None,
        })
    }
}

pub struct Player<'a> {
    script: &'a Script,
    epoch: Instant,
    pub calls: RefCell<Vec<Attempt>>,
    retried: RefCell<HashMap<TaskId, usize>>,
    in_flight: Rc<()>,
}

/// Plays `scripts` side by side, as the fan-outs of one worker.
pub fn play(scripts: &[Script], shared: usize) -> Vec<Trace> {
    let runners = SharedRunners::new(shared);
    let traces = block_on(async {
        let players: Vec<_> = scripts.iter().map(Player::new).collect();
        players
            .iter()
            .map(|player| player.play(&runners))
            .collect::<FuturesOrdered<_>>()
            .collect()
            .await
    });
    assert_eq!(runners.borrowed(), 0, "every runner is given back");
    traces
}

impl<'a> Player<'a> {
    pub fn new(script: &'a Script) -> Self {
        let (calls, retried, in_flight) = Default::default();
        Self { script, epoch: FakeClock::now(), calls, retried, in_flight }
    }

    pub async fn play(&self, shared: &SharedRunners) -> Trace {
        let Script { policy, groups, pause, cancel } = self.script;
        let plan = groups.iter().enumerate().map(|(index, group)| match group {
            _ if group.left_out => (&group.rules, Expansion::LeftOut),
            _ if group.late => (&group.rules, Expansion::Later(key(Subject::Late))),
            _ => (&group.rules, self.expand(index, &Results::default())),
        });
        let log = crate::fixtures::Lines::log().0;
        let mut fanout = Fanout::new(self, plan.collect(), *policy, shared, &log);

        let cues = [pause.start, pause.end].into_iter().chain(*cancel);
        let alarm = |at| FakeClock::sleep_until(self.epoch + at).into_stream();
        let mut alarms = pin!(stream::select_all(cues.map(alarm)));
        let mut trace = Trace::default();
        let (mut decided, mut client_left) = (false, false);

        while !matches!(trace.events.last(), Some((_, Event::Finished))) {
            let event = poll_fn(|cx| {
                while let std::task::Poll::Ready(Some(())) = alarms.poll_next_unpin(cx) {}
                fanout.pause(pause.contains(&self.now()));
                if !client_left && cancel.is_some_and(|at| at <= self.now()) {
                    client_left = true;
                    fanout.cancel("the client left");
                }

                let event = fanout.poll_event(cx);
                // Copying a huge results at every rest would take quadratic time.
                if event.is_pending() && !decided && fanout.results().iter().nth(100).is_none() {
                    trace.undecided.push(self.view(fanout.results(), client_left));
                }
                event
            })
            .await;

            if let Event::Decided(_) = event {
                decided = true;
                trace.decided = self.view(fanout.results(), client_left);
            }
            trace.events.push((self.now(), event));
        }

        trace.finished = self.view(fanout.results(), client_left);
        trace.tasks = (0..groups.len()).flat_map(|group| fanout.results().group(group)).collect();
        assert_eq!(self.in_flight(), 0, "a finished fan-out holds no attempt");
        trace.calls = self.calls.take();
        trace
    }

    pub fn in_flight(&self) -> usize {
        Rc::strong_count(&self.in_flight) - 1
    }

    fn now(&self) -> Duration {
        FakeClock::now() - self.epoch
    }

    fn view(&self, results: &Results, client_left: bool) -> View {
        View { at: self.now(), rows: results.iter().map(row).collect(), client_left }
    }

    fn found(&self, index: usize) -> Expansion<'_, usize> {
        let group = &self.script.groups[index];
        if group.broken {
            return Expansion::Failed(key(Subject::Broken), Failure::new(Cause::Resolve, ""));
        }
        let tasks = (0..group.tasks.len()).map(|task| (key(Subject::Task(task)), task)).collect();
        Expansion::Tasks { tasks, first: group.first, reserves: group.reserves }
    }
}

impl Work for Player<'_> {
    type Clock = FakeClock;
    type Input = usize;

    fn expand(&self, group: usize, _: &Results) -> Expansion<'_, usize> {
        let Some(delay) = self.script.groups[group].lookup else { return self.found(group) };
        let lookup = tokio::time::sleep(delay).map(move |()| self.found(group));
        Expansion::Lookup(key(Subject::Lookup), lookup.boxed_local())
    }

    // Nothing is asserted here: the engine would take the panic for the task's.
    async fn attempt(
        &self,
        id: TaskId,
        group: usize,
        &task: &usize,
        _: &crate::engine::Deadline,
    ) -> Result<Box<Response>, Failure> {
        struct Open<'a>(&'a Player<'a>, usize, Rc<()>);

        impl Drop for Open<'_> {
            fn drop(&mut self) {
                let Self(player, call, _counted) = self;
                player.calls.borrow_mut()[*call].span.end = player.now();
            }
        }

        let retried = *self.retried.borrow_mut().entry(id).and_modify(|n| *n += 1).or_default();
        let _open = Open(self, self.calls.borrow().len(), self.in_flight.clone());
        let (span, in_flight) = (self.now()..Duration::MAX, self.in_flight());
        self.calls.borrow_mut().push(Attempt { group, task, retried, span, in_flight });

        let (delay, act) = self.script.groups[group].tasks[task][retried];
        tokio::time::sleep(delay).await;

        let (status, retry_after) = match act {
            Act::Answer(status) => (status, None),
            Act::Defer(pause) => (503, Some(pause)),
            Act::Fail(retry_safety) => {
                return Err(Failure::new(Cause::Protocol, "").retry_safety(retry_safety));
            }
            Act::Panic => std::panic::resume_unwind(Box::new(())),
        };
        let status = StatusCode::from_u16(status).unwrap();
        let head = crate::proto::Head { status, ..Default::default() };
        Ok(Response { head, ok: status.is_success(), retry_after, ..Response::default() }.into())
    }

    fn attempts(&self) -> &impl Attempts {
        self
    }

    fn share_key(&self, group: usize, _: &usize) -> ShareKey {
        ShareKey { host: self.script.groups[group].host, depth: 0 }
    }

    fn idempotent(&self, group: usize, _: &usize) -> bool {
        self.script.groups[group].idempotent
    }
}

impl Attempts for Player<'_> {
    fn start(&self, _: TaskId, _: &Record, _: Option<Duration>) {}

    fn server(&self, _: TaskId) -> Option<Rc<str>> {
        None
    }

    fn lacks(&self, _: TaskId) -> Option<&'static str> {
        None
    }

    fn sent(&self, task: TaskId) -> bool {
        self.retried.borrow().contains_key(&task)
    }

    fn time_out(&self, _: TaskId, _: Instant, _: Duration) {}
}

fn key(subject: Subject) -> Rc<str> {
    match subject {
        Subject::Task(task) => task.to_string().into(),
        _ => format!("{subject:?}").into(),
    }
}

fn row(record: &Record) -> Row {
    let subject = match &*record.key {
        "Late" => Subject::Late,
        "Lookup" => Subject::Lookup,
        "Broken" => Subject::Broken,
        task => Subject::Task(task.parse().unwrap()),
    };
    let end = match &record.outcome {
        Outcome::Pending => End::Pending,
        Outcome::Responded(response) => End::Status(response.head.status.as_u16()),
        Outcome::Failed(Failure { cause: Cause::Timeout, message, .. })
            if message.contains("fanout_timeout") =>
        {
            End::Expired
        }
        Outcome::Failed(failure) => End::Failed(failure.cause),
    };
    let Record { group, started, ended, .. } = *record;
    Row { group, subject, started, ended, attempts: record.attempts(), end }
}
