//! The counters of each location, which all workers share, and the gauges of each worker.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU64, AtomicUsize};
use std::time::Duration;

use http::StatusCode;

use crate::engine::Record;
use crate::response::{CacheUse, Outcome};

pub const MAX_LABEL: usize = 256;
pub const STATUSES: std::ops::Range<u16> = 100..600;

pub const OUTCOMES: [&str; 16] = [
    "ok",
    "status",
    "rejected",
    "resolve",
    "connect",
    "tls",
    "timeout",
    "protocol",
    "too_large",
    "invalid",
    "forbidden",
    "dependency",
    "unavailable",
    "overloaded",
    "internal",
    "cancelled",
];
pub const BUCKETS_MS: [u64; 14] =
    [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 60000];

pub type ByOutcome = [AtomicU64; OUTCOMES.len()];

/// The text of a label is padded with NULs.
#[repr(C)]
pub struct MetricLabel([AtomicU8; MAX_LABEL]);

#[repr(C)]
pub struct Counters {
    pub label: MetricLabel,
    pub requests: [AtomicU64; (STATUSES.end - STATUSES.start) as usize],
    pub tasks: ByOutcome,
    /// These count the tasks whose names did not get a slot of their own.
    pub other_tasks: ByOutcome,
    pub failed_attempts: ByOutcome,
    /// The buckets are not cumulative. The last one counts the times above all bounds.
    pub buckets: [AtomicU64; BUCKETS_MS.len() + 1],
    pub micros: AtomicU64,
    pub retries: AtomicU64,
    pub disagreements: AtomicU64,
    pub shed: AtomicU64,
    pub cache: [AtomicU64; CacheUse::ALL.len()],
}

pub struct LocationCounters<'a> {
    pub(super) own: &'a Counters,
    /// There is one entry for each directive. All items of a batch share one.
    pub(super) groups: Vec<&'a ByOutcome>,
}

impl MetricLabel {
    pub fn set(&self, text: &str) {
        self.0.iter().zip(text.bytes()).for_each(|(to, byte)| to.store(byte, Relaxed));
    }

    pub fn get(&self) -> String {
        let bytes = self.0.iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0);
        String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
    }
}

impl LocationCounters<'_> {
    pub fn count_request(&self, status: StatusCode) {
        let status = status.as_u16().min(STATUSES.end - 1);
        self.own.requests[usize::from(status - STATUSES.start)].fetch_add(1, Relaxed);
    }

    pub(super) fn count_task(&self, task: &Record) {
        let (own, outcome) = (self.own, outcome_index(&task.outcome));
        own.tasks[outcome].fetch_add(1, Relaxed);
        self.groups[task.group.min(self.groups.len() - 1)][outcome].fetch_add(1, Relaxed);
        task.outcome.cache().map(|cache| own.cache[cache as usize].fetch_add(1, Relaxed));

        if task.started.is_some() {
            let time = task.time();
            let bucket = BUCKETS_MS.partition_point(|&bound| Duration::from_millis(bound) < time);
            own.buckets[bucket].fetch_add(1, Relaxed);
            own.micros.fetch_add(time.as_micros() as u64, Relaxed);
        }
    }
}

pub fn outcome_index(outcome: &Outcome) -> usize {
    let label = match outcome {
        Outcome::Failed(failure) => failure.cause.name(),
        outcome if outcome.succeeded() => "ok",
        Outcome::Responded(response) if response.rejected => "rejected",
        _ => "status",
    };
    OUTCOMES.iter().position(|&name| name == label).expect("every cause is listed")
}

/// Each worker has its own gauges, so that those of a killed worker can be left out.
/// Each set has its own cache line.
#[repr(C, align(64))]
pub struct Gauges {
    pub(super) pid: AtomicI32,
    pub in_flight: Gauge,
    pub queued: Gauge,
    pub detached: Gauge,
    pub buffered: Gauge,
    pub spool_pending: Gauge,
}

#[repr(C)]
pub struct Gauge(pub AtomicUsize);

/// Adds one to a gauge until it is dropped.
pub struct Entered<'a>(&'a Gauge);

impl Gauges {
    /// Returns each gauge with its name and its help text.
    pub(super) fn all(&self) -> [(&'static str, &'static str, &Gauge); 5] {
        let buffered_help = "Bytes that count against fanout_max_memory.";
        [
            ("fanout_tasks_in_flight", "Attempts running.", &self.in_flight),
            ("fanout_tasks_queued", "Tasks waiting to make an attempt.", &self.queued),
            ("fanout_detached", "Fan-outs that may outlive their clients.", &self.detached),
            ("fanout_buffered_bytes", buffered_help, &self.buffered),
            ("fanout_spool_pending", "Stored tasks not yet delivered.", &self.spool_pending),
        ]
    }
}

impl Gauge {
    pub fn enter(&self) -> Entered<'_> {
        self.replace(0, 1);
        Entered(self)
    }

    pub fn set(&self, value: usize) {
        self.0.store(value, Relaxed);
    }

    /// Changes the caller's share from `old` to `new`. Only its own worker writes to a gauge.
    pub fn replace(&self, old: usize, new: usize) {
        self.0.store(self.0.load(Relaxed) + new - old, Relaxed);
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        self.0.replace(1, 0);
    }
}
