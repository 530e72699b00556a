//! The module's own metrics: their places in shared memory, and their Prometheus text.

use std::fmt::{self, Write};
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use foldhash::HashMap;

use super::counters::{
    BUCKETS_MS, ByOutcome, Counters, Gauges, LocationCounters, MAX_LABEL, MetricLabel, OUTCOMES,
    STATUSES,
};
use super::text::prefix;
use crate::format::escape_label;
use crate::response::CacheUse;
use crate::upstream::{ServerState, ServerStatus};

/// This many locations and task names get their own label. Slots are never reused, since
/// workers of an earlier configuration may still write to theirs.
const LOCATIONS: usize = 512;
const NAMES: usize = 2048;
const OVERFLOW: &str = "(other)";
/// Alerts look for these statuses, so they are shown even while their count is zero.
const USUAL_STATUSES: [u16; 6] = [200, 500, 502, 503, 504, 508];
/// This equals nginx's `NGX_MAX_PROCESSES`.
const WORKERS: usize = 1024;

/// This lives in shared memory, so it holds only atomic integers, which start as zeros.
#[repr(C)]
pub struct Metrics {
    workers: [Gauges; WORKERS],
    opened: AtomicU64,
    reused: AtomicU64,
    pub(super) spans_sent: AtomicU64,
    pub(super) spans_dropped: AtomicU64,
    locations: SlotTable<Counters, LOCATIONS>,
    names: SlotTable<TaskName, NAMES>,
}

/// The tasks of one name in one location.
#[repr(C)]
struct TaskName {
    location: AtomicUsize,
    label: MetricLabel,
    results: ByOutcome,
}

#[repr(C)]
struct SlotTable<T, const N: usize> {
    used: AtomicUsize,
    slots: [T; N],
}

impl<T, const N: usize> SlotTable<T, N> {
    fn used(&self) -> &[T] {
        &self.slots[..self.used.load(Acquire)]
    }

    fn add(&self, fill: impl FnOnce(&T)) -> Option<&T> {
        let slot = self.slots.get(self.used().len())?;
        fill(slot);
        self.used.fetch_add(1, Release);
        Some(slot)
    }
}

impl Metrics {
    /// Finds or creates the counters of a location whose directives have these `names`. Only the
    /// master process may create them.
    pub fn location(&self, label: &str, names: &[Rc<str>]) -> LocationCounters<'_> {
        let index = self.find(prefix(label, MAX_LABEL));
        let own = &self.locations.slots[index];

        let known = self.names.used().iter().filter(|it| it.location.load(Relaxed) == index);
        let mut known: HashMap<_, _> = known.map(|it| (it.label.get(), &it.results)).collect();
        let find = |name: &Rc<str>| {
            let name = prefix(name, MAX_LABEL);
            *known.entry(name.into()).or_insert_with(|| {
                let added = self.names.add(|it| {
                    it.location.store(index, Relaxed);
                    it.label.set(name);
                });
                added.map_or(&own.other_tasks, |it| &it.results)
            })
        };
        LocationCounters { own, groups: names.iter().map(find).collect() }
    }

    fn find(&self, label: &str) -> usize {
        let used = self.locations.used();
        match used.iter().position(|counters| counters.label.get() == label) {
            Some(index) => index,
            None if used.len() >= LOCATIONS - 1 && label != OVERFLOW => self.find(OVERFLOW),
            None => {
                self.locations.add(|counters| counters.label.set(label));
                used.len()
            }
        }
    }

    /// Takes over the gauges of whichever process had `slot` before.
    pub fn gauges(&self, slot: usize, pid: i32) -> &Gauges {
        let gauges = &self.workers[slot % WORKERS];
        gauges.all().iter().for_each(|(.., gauge)| gauge.set(0));
        gauges.pid.store(pid, Relaxed);
        gauges
    }

    pub fn count_connection(&self, reused: bool) {
        if reused { &self.reused } else { &self.opened }.fetch_add(1, Relaxed);
    }

    pub fn render(&self, servers: &[ServerStatus], is_alive: impl Fn(i32) -> bool) -> String {
        let mut out = String::new();
        self.write(&mut out, servers, is_alive).expect("writing to a string");
        out
    }

    fn write(
        &self,
        out: &mut String,
        servers: &[ServerStatus],
        is_alive: impl Fn(i32) -> bool,
    ) -> fmt::Result {
        let label = |it: &Counters| format!("location=\"{}\"", escape_label(&it.label.get()));
        let locations = Vec::from_iter(self.locations.used().iter().map(|it| (label(it), it)));

        let name = family(out, "fanout_requests_total", "counter", "Fan-outs answered.");
        for (location, counters) in &locations {
            let is_usual = |status: &u16| USUAL_STATUSES.contains(status);
            for (status, count) in shown(STATUSES, &counters.requests, is_usual) {
                writeln!(out, "{name}{{{location},status=\"{status}\"}} {count}")?;
            }
        }

        let name = family(out, "fanout_tasks_total", "counter", "Tasks ended.");
        for (location, counters) in &locations {
            for (outcome, count) in shown(OUTCOMES, &counters.tasks, |_| true) {
                writeln!(out, "{name}{{{location},outcome=\"{outcome}\"}} {count}")?;
            }
        }

        let help = "Tasks ended, by the name that the configuration gives them.";
        let name = family(out, "fanout_task_results_total", "counter", help);
        let is_full = self.names.used().len() == NAMES;
        let others = locations.iter().filter(|_| is_full);
        let others = others.map(|(location, it)| (location, OVERFLOW.into(), &it.other_tasks));
        let named = self.names.used().iter().filter_map(|it| {
            Some((&locations.get(it.location.load(Relaxed))?.0, it.label.get(), &it.results))
        });
        for (location, task, results) in named.chain(others) {
            let task = escape_label(&task);
            for (outcome, count) in shown(OUTCOMES, results, |_| true) {
                writeln!(out, r#"{name}{{{location},task="{task}",outcome="{outcome}"}} {count}"#)?;
            }
        }

        let help = "Attempts that failed on one server.";
        let name = family(out, "fanout_failed_attempts_total", "counter", help);
        for (location, counters) in &locations {
            let is_failure = |outcome: &&str| !["ok", "cancelled"].contains(outcome);
            for (outcome, count) in shown(OUTCOMES, &counters.failed_attempts, is_failure) {
                writeln!(out, "{name}{{{location},outcome=\"{outcome}\"}} {count}")?;
            }
        }

        let help = "Tasks whose results did not come from their own requests.";
        let name = family(out, "fanout_cache_results_total", "counter", help);
        for (location, counters) in &locations {
            for (cache, count) in
                shown(CacheUse::ALL.map(CacheUse::name), &counters.cache, |_| true)
            {
                writeln!(out, "{name}{{{location},cache=\"{cache}\"}} {count}")?;
            }
        }

        let help = "Time from a task's first attempt to its end.";
        let name = family(out, "fanout_task_duration_seconds", "histogram", help);
        for (location, counters) in &locations {
            let bounds = BUCKETS_MS.iter().map(|&ms| (ms as f64 / 1e3).to_string());
            let mut count = 0;
            for (bound, bucket) in bounds.chain(["+Inf".into()]).zip(&counters.buckets) {
                count += bucket.load(Relaxed);
                writeln!(out, "{name}_bucket{{{location},le=\"{bound}\"}} {count}")?;
            }
            let seconds = counters.micros.load(Relaxed) as f64 / 1e6;
            writeln!(out, "{name}_sum{{{location}}} {seconds}")?;
            writeln!(out, "{name}_count{{{location}}} {count}")?;
        }

        let mut by_location = |name, help, counter: fn(&Counters) -> &AtomicU64| {
            family(out, name, "counter", help);
            locations.iter().try_for_each(|(location, counters)| {
                writeln!(out, "{name}{{{location}}} {}", counter(counters).load(Relaxed))
            })
        };
        by_location("fanout_retries_total", "Attempts after a task's first.", |it| &it.retries)?;
        let help = "Successes whose value was not that of the most.";
        by_location("fanout_disagreements_total", help, |it| &it.disagreements)?;
        let help = "Tasks that gave way because their worker was short of room.";
        by_location("fanout_tasks_shed_total", help, |it| &it.shed)?;

        let name = family(out, "fanout_servers", "gauge", "The servers of upstreams, by state.");
        for of_host in servers.chunk_by(|first, second| first.host == second.host) {
            let host = escape_label(&of_host[0].host);
            for state in ServerState::ALL {
                let count = of_host.iter().filter(|server| server.state == state).count();
                writeln!(out, r#"{name}{{host="{host}",state="{}"}} {count}"#, state.name())?;
            }
        }

        for (name, help, count) in [
            ("fanout_connections_opened_total", "Connections made.", &self.opened),
            ("fanout_connections_reused_total", "Connections used again.", &self.reused),
            ("fanout_spans_sent_total", "Spans that a collector took.", &self.spans_sent),
            ("fanout_spans_dropped_total", "Spans that none took.", &self.spans_dropped),
        ] {
            family(out, name, "counter", help);
            writeln!(out, "{name} {}", count.load(Relaxed))?;
        }

        let live = self.workers.iter().filter(|gauges| is_alive(gauges.pid.load(Relaxed)));
        let live = Vec::from_iter(live.map(Gauges::all));
        for (index, (name, help, _)) in self.workers[0].all().into_iter().enumerate() {
            family(out, name, "gauge", help);
            let sum: usize = live.iter().map(|all| all[index].2.0.load(Relaxed)).sum();
            writeln!(out, "{name} {sum}")?;
        }
        Ok(())
    }
}

/// Writes the two comment lines that begin a metric family, and returns its name.
fn family<'a>(out: &mut String, name: &'a str, kind: &str, help: &str) -> &'a str {
    writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}").expect("writing to a string");
    name
}

/// The labels whose counters are above zero, and those that are shown from the start. Prometheus's
/// `rate()` would miss the first count of a series that begins at 1.
fn shown<L>(
    labels: impl IntoIterator<Item = L>,
    counts: &[AtomicU64],
    from_start: impl Fn(&L) -> bool,
) -> impl Iterator<Item = (L, u64)> {
    let all = labels.into_iter().zip(counts.iter().map(|count| count.load(Relaxed)));
    all.filter(move |(label, count)| *count > 0 || from_start(label))
}
