//! Times the phases of a job's attempts. A job has this only if somebody will read them,
//! and `cold` keeps it out of the code of those that have none.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use http::StatusCode;

use crate::engine::{self, Outcome, Phase, Record, TaskId, Timing};
use crate::request::Label;

/// The attempts of one task that an answer can show.
const KEPT: usize = 20;

/// The end of a stretch that has not ended.
const OPEN: Duration = Duration::MAX;

pub struct Stopwatch {
    clock: fn() -> Instant,
    /// That of the results, by both clocks.
    epoch: Cell<(Instant, SystemTime)>,
    /// Whether the answer shows timings.
    keeps: bool,
    tasks: RefCell<Vec<History>>,
    /// For each group whose tasks are the addresses of a name, the time that it took to find them.
    lookups: RefCell<HashMap<usize, Range<Duration>>>,
}

#[derive(Default)]
struct History {
    count: usize,
    current: Option<Box<Attempt>>,
    earlier: VecDeque<Timing>,
}

/// All that is known of one attempt, but for its outcome.
pub struct Attempt {
    key: Rc<str>,
    pub timing: Timing,
    /// What the times count from.
    pub epoch: SystemTime,
    /// When it had its turn, and when it ended.
    pub period: Range<Duration>,
    /// Once it has been made.
    pub request: Option<Rc<Label>>,
    /// The id in its `traceparent`.
    pub span_id: Option<u64>,
    /// The version and the status of a head that has come, whatever happened after it.
    pub head: Option<(&'static str, StatusCode)>,
    /// Of the body, as they came.
    pub bytes: u64,
    /// Whether that is streamed to the client, who therefore waits for its end.
    pub is_answer: bool,
}

impl Attempt {
    /// Of its task.
    pub fn label(&self) -> &str {
        engine::label(&self.key)
    }
}

impl Stopwatch {
    pub fn new(clock: fn() -> Instant, keeps: bool) -> Self {
        let (tasks, lookups) = Default::default();
        Self { clock, epoch: (clock(), SystemTime::UNIX_EPOCH).into(), keeps, tasks, lookups }
    }

    /// Before anything is timed.
    pub fn count_from(&self, epoch: Instant) {
        self.epoch.set((epoch, SystemTime::now() - ((self.clock)() - epoch)));
    }

    pub fn now(&self) -> Duration {
        (self.clock)() - self.epoch.get().0
    }

    /// Each task of `group` will have the time of `lookup` in its first attempt.
    pub async fn look_up<T>(&self, group: usize, lookup: impl Future<Output = T>) -> T {
        let start = self.now();
        self.lookups.borrow_mut().insert(group, start..OPEN);
        let found = lookup.await;
        self.lookups.borrow_mut().insert(group, start..self.now());
        found
    }

    /// Also for a task that ends with no attempt.
    #[cold]
    pub fn start(&self, task: TaskId, record: &Record, queued: Option<Duration>) {
        let mut history = self.history(task);
        let mut attempt = self.attempt(record.key.clone(), record.span().start);

        if let Some(pause) = record.pauses.last() {
            attempt.period.start = pause.end;
        } else if let Some(lookup) = self.lookups.borrow().get(&record.group) {
            attempt.timing.stretches.push((Phase::Resolve, lookup.clone()));
        }
        attempt.timing.stretches.extend(queued.map(|since| (Phase::Queue, since..OPEN)));

        history.count = history.count.max(record.earlier as usize);
        history.count += usize::from(record.started.is_some());
        attempt.timing.number = history.count;
        history.current = Some(attempt);
    }

    /// Changes the task's attempt, if one is under way.
    #[cold]
    pub fn note(&self, task: TaskId, change: impl FnOnce(&mut Attempt)) {
        self.history(task).current.as_deref_mut().map(change);
    }

    #[cold]
    pub fn enter(&self, task: TaskId, phase: Phase) {
        self.note(task, |attempt| {
            if attempt.timing.stretches.last().is_none_or(|last| last.0 != phase) {
                let now = self.now();
                close(&mut attempt.timing, now);
                attempt.timing.stretches.push((phase, now..OPEN));
            }
        });
    }

    /// Ends the task's attempt, if one is under way.
    pub fn stop(&self, task: TaskId, end: Duration, outcome: &Outcome) -> Option<Box<Attempt>> {
        let mut history = self.history(task);
        let mut attempt = history.current.take()?;
        close(&mut attempt.timing, end);
        attempt.period.end = end;

        if self.keeps {
            let failure =
                outcome.failed().then(|| [outcome.word().into(), outcome.to_string()].into());
            if history.earlier.len() == KEPT {
                history.earlier.pop_front();
            }
            history.earlier.push_back(Timing { failure, ..attempt.timing.clone() });
        }
        Some(attempt)
    }

    /// Ends the task's attempt, and begins one with the same request.
    pub(super) fn fail_over(&self, task: TaskId, outcome: &Outcome) -> Option<Box<Attempt>> {
        let now = self.now();
        let mut failed = self.stop(task, now, outcome)?;

        let (mut history, mut next) = (self.history(task), self.attempt(failed.key.clone(), now));
        history.count += 1;
        next.timing.number = history.count;
        next.timing.stretches.push((Phase::Queue, now..OPEN));
        // No server has acted on the request, so its id goes with it.
        (next.request, next.span_id) = (failed.request.clone(), failed.span_id.take());
        history.current = Some(next);
        Some(failed)
    }

    /// Those that the answer shows, with one that is under way as it is at `now`.
    pub fn timings(&self, task: TaskId, now: Duration) -> Box<[Timing]> {
        if !self.keeps {
            return Box::default();
        }
        let history = self.history(task);
        let mut current = history.current.as_ref().map(|attempt| attempt.timing.clone());
        current.iter_mut().for_each(|timing| close(timing, now));
        history.earlier.iter().cloned().chain(current).collect()
    }

    fn attempt(&self, key: Rc<str>, start: Duration) -> Box<Attempt> {
        Box::new(Attempt {
            key,
            timing: Timing { stretches: Vec::with_capacity(4), ..Timing::default() },
            epoch: self.epoch.get().1,
            period: start..OPEN,
            request: None,
            span_id: None,
            head: None,
            bytes: 0,
            is_answer: false,
        })
    }

    fn history(&self, task: TaskId) -> RefMut<'_, History> {
        RefMut::map(self.tasks.borrow_mut(), |tasks| {
            if tasks.len() <= task {
                tasks.resize_with(task + 1, History::default);
            }
            &mut tasks[task]
        })
    }
}

fn close(timing: &mut Timing, end: Duration) {
    if let Some((_, span)) = timing.stretches.last_mut().filter(|(_, span)| span.end == OPEN) {
        span.end = end.max(span.start);
    }
}
