//! Times the phases of attempts. A job does so only if a log, a span or its answer will show them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use http::StatusCode;

use crate::engine::{self, Phase, Record, Timing};
use crate::request::Label;
use crate::response::Outcome;
use crate::runtime;

/// How many attempts of one task an answer can show.
const KEPT: usize = 20;

/// This stands for the end of a time range that has not ended yet.
const OPEN: Duration = Duration::MAX;

/// Makes the timelines of one job.
pub struct Stopwatch {
    /// When the fan-out started, by the monotonic clock and by the wall clock.
    epoch: Cell<(Instant, SystemTime)>,
    shows_timings: bool,
    /// How long the DNS lookup took, for each group that has a task for each address of a name.
    lookups: RefCell<HashMap<usize, Range<Duration>>>,
}

/// The timings of one task, which all of its attempts share.
pub struct Timeline {
    key: Rc<str>,
    epoch: (Instant, SystemTime),
    count: usize,
    pub current: Option<AttemptLog>,
    /// The attempts that have ended. This is `None` unless the answer shows timings.
    earlier: Option<VecDeque<Timing>>,
}

/// Everything that a log line or a span says about one attempt, except its outcome.
pub struct AttemptLog {
    key: Rc<str>,
    pub timing: Timing,
    /// The times in `timing` and `period` count from this moment.
    pub epoch: SystemTime,
    /// When the attempt had its turn, and when it ended.
    pub period: Range<Duration>,
    /// This is `None` until the request has been made.
    pub request: Option<Rc<Label>>,
    /// The span id in the request's `traceparent`.
    pub span_id: Option<u64>,
    /// The HTTP version and the status of the response's head, even if the attempt failed later.
    pub head: Option<(&'static str, StatusCode)>,
    /// The size of the body as it was received.
    pub bytes: u64,
    /// Whether the body is streamed to the client, who therefore waits for its end.
    pub is_answer: bool,
}

impl AttemptLog {
    /// The key of its task, as a log may show it.
    pub fn label(&self) -> &str {
        engine::label(&self.key)
    }
}

impl Stopwatch {
    pub fn new(shows_timings: bool) -> Self {
        let epoch = (runtime::now(), SystemTime::UNIX_EPOCH).into();
        Self { epoch, shows_timings, lookups: RefCell::default() }
    }

    /// Sets the start of the fan-out. This must happen before any attempt starts.
    pub fn count_from(&self, epoch: Instant) {
        self.epoch.set((epoch, SystemTime::now() - (runtime::now() - epoch)));
    }

    /// Times `lookup`. Each task of `group` shows that time in its first attempt.
    pub async fn look_up<T>(&self, group: usize, lookup: impl Future<Output = T>) -> T {
        let now = || runtime::now() - self.epoch.get().0;
        let start = now();
        self.lookups.borrow_mut().insert(group, start..OPEN);
        let found = lookup.await;
        self.lookups.borrow_mut().insert(group, start..now());
        found
    }

    /// Begins an attempt on the task's timeline, which it makes if the task has no `previous` one.
    /// A task that ends with no attempt gets a timeline too.
    #[cold]
    pub fn start(
        &self,
        previous: Option<Rc<RefCell<Timeline>>>,
        record: &Record,
        queued: Option<Duration>,
    ) -> Rc<RefCell<Timeline>> {
        let shared = previous.unwrap_or_else(|| {
            let (key, epoch, count) =
                (record.key.clone(), self.epoch.get(), record.earlier as usize);
            let earlier = self.shows_timings.then(VecDeque::new);
            Rc::new(Timeline { key, epoch, count, current: None, earlier }.into())
        });
        let mut timeline = shared.borrow_mut();
        timeline.count += usize::from(record.started.is_some());

        let pause = record.pauses.last();
        let attempt = timeline.begin(pause.map_or(record.span().start, |pause| pause.end));
        let lookup = self.lookups.borrow().get(&record.group).filter(|_| pause.is_none()).cloned();
        attempt.timing.stretches.extend(lookup.map(|time| (Phase::Resolve, time)));
        attempt.timing.stretches.extend(queued.map(|since| (Phase::Queue, since..OPEN)));
        drop(timeline);
        shared
    }
}

impl Timeline {
    pub fn now(&self) -> Duration {
        runtime::now() - self.epoch.0
    }

    #[cold]
    pub fn enter(&mut self, phase: Phase) {
        let now = self.now();
        let Some(AttemptLog { timing, .. }) = &mut self.current else { return };
        if timing.stretches.last().is_none_or(|last| last.0 != phase) {
            close(timing, now);
            timing.stretches.push((phase, now..OPEN));
        }
    }

    /// Ends the attempt, if one is under way.
    pub fn stop(&mut self, end: Duration, outcome: &Outcome) -> Option<AttemptLog> {
        let mut attempt = self.current.take()?;
        close(&mut attempt.timing, end);
        attempt.period.end = end;

        if let Some(earlier) = &mut self.earlier {
            let failure =
                outcome.failed().then(|| [outcome.word().into(), outcome.to_string()].into());
            if earlier.len() == KEPT {
                earlier.pop_front();
            }
            earlier.push_back(Timing { failure, ..attempt.timing.clone() });
        }
        Some(attempt)
    }

    /// Ends the attempt, and begins one with the same request for the next server.
    pub fn fail_over(&mut self, outcome: &Outcome) -> Option<AttemptLog> {
        let now = self.now();
        let mut failed = self.stop(now, outcome)?;

        self.count += 1;
        let next = self.begin(now);
        next.timing.stretches.push((Phase::Queue, now..OPEN));
        // No server has acted on the request, so its id goes with it.
        (next.request, next.span_id) = (failed.request.clone(), failed.span_id.take());
        Some(failed)
    }

    /// Returns the timings for the answer. A running attempt is shown as if it ended at `now`.
    pub fn timings(&self, now: Duration) -> Box<[Timing]> {
        let Some(earlier) = &self.earlier else { return Box::default() };
        let mut current = self.current.as_ref().map(|attempt| attempt.timing.clone());
        current.iter_mut().for_each(|timing| close(timing, now));
        earlier.iter().cloned().chain(current).collect()
    }

    fn begin(&mut self, start: Duration) -> &mut AttemptLog {
        let (number, stretches) = (self.count, Vec::with_capacity(4));
        self.current.insert(AttemptLog {
            key: self.key.clone(),
            timing: Timing { number, stretches, ..Timing::default() },
            epoch: self.epoch.1,
            period: start..OPEN,
            request: None,
            span_id: None,
            head: None,
            bytes: 0,
            is_answer: false,
        })
    }
}

fn close(timing: &mut Timing, end: Duration) {
    if let Some((_, span)) = timing.stretches.last_mut().filter(|(_, span)| span.end == OPEN) {
        span.end = end.max(span.start);
    }
}
