//! What is counted of one location. Every worker adds to the same counters.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use http::StatusCode;

use crate::engine::Record;
use crate::response::Outcome;

const LABEL: usize = 256;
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

/// Padded with NULs.
#[repr(C)]
pub struct MetricLabel([AtomicU8; LABEL]);

#[repr(C)]
pub struct Counters {
    pub label: MetricLabel,
    pub requests: [AtomicU64; (STATUSES.end - STATUSES.start) as usize],
    pub tasks: ByOutcome,
    /// Of the tasks whose names have found no slot.
    pub other_tasks: ByOutcome,
    pub failed_attempts: ByOutcome,
    /// Not cumulative; the last is for all beyond the bounds.
    pub buckets: [AtomicU64; BUCKETS_MS.len() + 1],
    pub micros: AtomicU64,
    pub retries: AtomicU64,
    pub disagreements: AtomicU64,
}

pub struct LocationCounters<'a> {
    pub(super) own: &'a Counters,
    /// For each directive. A batch has one for all of its items.
    pub(super) groups: Vec<&'a ByOutcome>,
}

impl MetricLabel {
    /// As much of `text` as one holds.
    pub fn cut(text: &str) -> &str {
        super::text::prefix(text, LABEL)
    }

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
        let (own, outcome) = (self.own, index(&task.outcome));
        own.tasks[outcome].fetch_add(1, Relaxed);
        self.groups[task.group.min(self.groups.len() - 1)][outcome].fetch_add(1, Relaxed);

        if task.started.is_some() {
            let time = task.time();
            let bucket = BUCKETS_MS.partition_point(|&bound| Duration::from_millis(bound) < time);
            own.buckets[bucket].fetch_add(1, Relaxed);
            own.micros.fetch_add(time.as_micros() as u64, Relaxed);
        }
    }

    pub(super) fn count_failed_attempt(&self, outcome: &Outcome) {
        self.own.failed_attempts[index(outcome)].fetch_add(1, Relaxed);
    }

    pub(super) fn count_retry(&self) {
        self.own.retries.fetch_add(1, Relaxed);
    }

    pub(super) fn count_disagreement(&self) {
        self.own.disagreements.fetch_add(1, Relaxed);
    }
}

fn index(outcome: &Outcome) -> usize {
    let label = match outcome {
        Outcome::Failed(failure) => failure.cause.name(),
        outcome if outcome.succeeded() => "ok",
        Outcome::Responded(response) if response.rejected => "rejected",
        _ => "status",
    };
    OUTCOMES.iter().position(|&name| name == label).expect("every cause is listed")
}
