//! The module's own metrics: counters that every worker adds to, and their Prometheus text.

use std::fmt::{self, Write};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU64, AtomicUsize};
use std::time::Duration;

use http::StatusCode;

use crate::engine::{Outcome, Record};
use crate::format::escape_label;

/// Locations with a label of their own. Slots are never reused, since workers of an earlier
/// configuration may still write to theirs.
const LOCATIONS: usize = 512;
const OVERFLOW: &str = "(other)";
const LABEL: usize = 256;
/// NGX_MAX_PROCESSES.
const WORKERS: usize = 1024;
const STATUSES: std::ops::Range<u16> = 100..600;

const OUTCOMES: [&str; 16] = [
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
const BUCKETS_MS: [u64; 14] = [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 60000];

/// Atomic integers and nothing else, starting from zeros.
#[repr(C)]
pub struct Metrics {
    opened: AtomicU64,
    reused: AtomicU64,
    workers: [Gauge; WORKERS],
    used: AtomicUsize,
    locations: [Counters; LOCATIONS],
}

/// Kept apart for each worker, so that a killed worker's share can be left out.
#[repr(C)]
pub struct Gauge {
    pid: AtomicI32,
    in_flight: AtomicU64,
}

#[repr(C)]
pub struct Counters {
    /// Padded with NULs.
    label: [AtomicU8; LABEL],
    requests: [AtomicU64; (STATUSES.end - STATUSES.start) as usize],
    tasks: [AtomicU64; OUTCOMES.len()],
    failed_attempts: [AtomicU64; OUTCOMES.len()],
    /// Not cumulative; the last is for all beyond the bounds.
    buckets: [AtomicU64; BUCKETS_MS.len() + 1],
    micros: AtomicU64,
    retries: AtomicU64,
    disagreements: AtomicU64,
}

/// One attempt in flight.
pub struct InFlight<'a>(&'a Gauge);

impl Metrics {
    /// The counters under `label`, made if need be. Only the master process may make them.
    pub fn location(&self, label: &str) -> &Counters {
        let fits = (0..=LABEL.min(label.len())).rfind(|&end| label.is_char_boundary(end));
        let label = &label[..fits.unwrap_or(0)];
        if let Some(found) = self.used().iter().find(|counters| counters.label() == label) {
            return found;
        }

        let used = self.used().len();
        if used >= LOCATIONS - 1 && label != OVERFLOW {
            return self.location(OVERFLOW);
        }
        let counters = &self.locations[used];
        counters.label.iter().zip(label.bytes()).for_each(|(to, byte)| to.store(byte, Relaxed));
        self.used.store(used + 1, Release);
        counters
    }

    /// Takes over the gauge of whichever process had `slot` before.
    pub fn gauge(&self, slot: usize, pid: i32) -> &Gauge {
        let gauge = &self.workers[slot % WORKERS];
        gauge.in_flight.store(0, Relaxed);
        gauge.pid.store(pid, Relaxed);
        gauge
    }

    pub fn count_connection(&self, reused: bool) {
        if reused { &self.reused } else { &self.opened }.fetch_add(1, Relaxed);
    }

    pub fn render(&self, is_alive: impl Fn(i32) -> bool) -> String {
        let mut out = String::new();
        self.write(&mut out, is_alive).expect("writing to a string");
        out
    }

    fn used(&self) -> &[Counters] {
        &self.locations[..self.used.load(Acquire)]
    }

    fn write(&self, out: &mut String, is_alive: impl Fn(i32) -> bool) -> fmt::Result {
        let locations: Vec<_> = (self.used().iter())
            .map(|counters| (format!("location=\"{}\"", escape_label(&counters.label())), counters))
            .collect();

        let name = family(out, "fanout_requests_total", "counter", "Fan-outs answered.")?;
        for (location, counters) in &locations {
            for (status, count) in seen(STATUSES, &counters.requests) {
                writeln!(out, "{name}{{{location},status=\"{status}\"}} {count}")?;
            }
        }

        let name = family(out, "fanout_tasks_total", "counter", "Tasks ended.")?;
        for (location, counters) in &locations {
            for (outcome, count) in seen(OUTCOMES, &counters.tasks) {
                writeln!(out, "{name}{{{location},outcome=\"{outcome}\"}} {count}")?;
            }
        }

        let help = "Attempts that failed on one server.";
        let name = family(out, "fanout_failed_attempts_total", "counter", help)?;
        for (location, counters) in &locations {
            for (outcome, count) in seen(OUTCOMES, &counters.failed_attempts) {
                writeln!(out, "{name}{{{location},outcome=\"{outcome}\"}} {count}")?;
            }
        }

        let help = "Time from a task's first attempt to its end.";
        let name = family(out, "fanout_task_duration_seconds", "histogram", help)?;
        for (location, counters) in &locations {
            let bounds = BUCKETS_MS.iter().map(|&ms| (ms as f64 / 1e3).to_string());
            let mut count = 0;
            for (bound, bucket) in bounds.chain(["+Inf".into()]).zip(&counters.buckets) {
                count += bucket.load(Relaxed);
                writeln!(out, "{name}_bucket{{{location},le=\"{bound}\"}} {count}")?;
            }
            let seconds = counters.micros.load(Relaxed) as f64 / 1e6;
            writeln!(
                out,
                "{name}_sum{{{location}}} {seconds}\n{name}_count{{{location}}} {count}"
            )?;
        }

        let name =
            family(out, "fanout_retries_total", "counter", "Attempts after a task's first.")?;
        for (location, counters) in &locations {
            writeln!(out, "{name}{{{location}}} {}", counters.retries.load(Relaxed))?;
        }

        let help = "Successes whose value was not that of the most.";
        let name = family(out, "fanout_disagreements_total", "counter", help)?;
        for (location, counters) in &locations {
            writeln!(out, "{name}{{{location}}} {}", counters.disagreements.load(Relaxed))?;
        }

        let busy = self.workers.iter().map(|gauge| (gauge, gauge.in_flight.load(Relaxed)));
        let live = busy.filter(|&(gauge, count)| count > 0 && is_alive(gauge.pid.load(Relaxed)));
        let (opened, reused) = (self.opened.load(Relaxed), self.reused.load(Relaxed));
        for (name, kind, help, value) in [
            ("fanout_connections_opened_total", "counter", "Connections made.", opened),
            ("fanout_connections_reused_total", "counter", "Connections used again.", reused),
            ("fanout_tasks_in_flight", "gauge", "Attempts running.", live.map(|(_, n)| n).sum()),
        ] {
            family(out, name, kind, help)?;
            writeln!(out, "{name} {value}")?;
        }
        Ok(())
    }
}

impl Counters {
    pub fn count_request(&self, status: StatusCode) {
        let status = status.as_u16().min(STATUSES.end - 1);
        self.requests[usize::from(status - STATUSES.start)].fetch_add(1, Relaxed);
    }

    pub fn count_task(&self, task: &Record) {
        count(&self.tasks, &task.outcome);

        if task.started.is_some() {
            let time = task.time();
            let bucket = BUCKETS_MS.partition_point(|&bound| Duration::from_millis(bound) < time);
            self.buckets[bucket].fetch_add(1, Relaxed);
            self.micros.fetch_add(time.as_micros() as u64, Relaxed);
            if task.outcome.failed() {
                self.count_failed_attempt(&task.outcome);
            }
        }
    }

    pub fn count_failed_attempt(&self, outcome: &Outcome) {
        count(&self.failed_attempts, outcome);
    }

    pub fn count_retry(&self) {
        self.retries.fetch_add(1, Relaxed);
    }

    pub fn count_disagreement(&self) {
        self.disagreements.fetch_add(1, Relaxed);
    }

    fn label(&self) -> String {
        let bytes = self.label.iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0);
        String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
    }
}

impl Gauge {
    pub fn enter(&self) -> InFlight<'_> {
        self.in_flight.fetch_add(1, Relaxed);
        InFlight(self)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

fn count(counts: &[AtomicU64; OUTCOMES.len()], outcome: &Outcome) {
    let label = match outcome {
        Outcome::Failed(failure) => failure.cause.name(),
        outcome if outcome.succeeded() => "ok",
        Outcome::Replied(reply) if reply.rejected => "rejected",
        _ => "status",
    };
    if let Some(index) = OUTCOMES.iter().position(|&name| name == label) {
        counts[index].fetch_add(1, Relaxed);
    }
}

fn family<'a>(
    out: &mut String,
    name: &'a str,
    kind: &str,
    help: &str,
) -> Result<&'a str, fmt::Error> {
    writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}").map(|()| name)
}

/// The labels whose counters are above zero.
fn seen<L>(
    labels: impl IntoIterator<Item = L>,
    counts: &[AtomicU64],
) -> impl Iterator<Item = (L, u64)> {
    labels.into_iter().zip(counts.iter().map(|count| count.load(Relaxed))).filter(|(_, n)| *n > 0)
}
