//! Lays out a waterfall: its axis, the bars of each attempt, and the links of `after=`.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use crate::engine::{Record, Results, Timing};

/// The most links that are drawn through one row.
const MAX_LINKS: usize = 16;

/// A phase, or a wait between phases.
pub type Stretch = (&'static str, Range<Duration>);

/// One attempt, with the wait before it.
pub struct Track<'a> {
    /// This is `None` for attempts that were not kept, and for a task that has not started.
    pub timing: Option<&'a Timing>,
    pub stretches: Vec<Stretch>,
}

/// A line that leads from where a group ended to the rows that waited for it.
struct Link {
    at: Duration,
    source: usize,
    rows: Range<usize>,
}

pub struct Links {
    /// For each group that has tasks, this has the time and the row of the last task to end.
    ends: BTreeMap<usize, (Duration, usize)>,
    /// The links that begin further down. The next one to begin is last.
    below: Vec<Link>,
    begun: Vec<Link>,
}

pub struct Axis {
    pub step: Duration,
    pub steps: u32,
}

impl Axis {
    /// Makes an axis of at most eight steps of a round length.
    pub fn covering(elapsed: Duration) -> Self {
        let round = (0..).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let mut steps = round.map(Duration::from_millis);
        let step = steps.find(|&step| step * 8 >= elapsed).unwrap_or(elapsed);
        Self { step, steps: (elapsed.div_duration_f64(step).ceil() as u32).max(1) }
    }

    pub fn label(&self, step: u32) -> String {
        match self.step * step {
            Duration::ZERO => "0".into(),
            at if at.as_secs() == 0 => format!("{} ms", at.as_millis()),
            at => format!("{} s", at.as_millis() as f64 / 1e3),
        }
    }

    pub fn percent(&self, time: Duration) -> Percent {
        Percent((time.div_duration_f64(self.step * self.steps) * 1e4).round() as u32)
    }
}

/// A place on the axis, in hundredths of a percent. Formatting a float would take most of a page's time.
pub struct Percent(u32);

impl Percent {
    pub fn is_zero(&self) -> bool {
        self.0 == 0
    }

    /// Widens a bar that would be too thin to see.
    pub fn visible(&self) -> Self {
        Self(self.0.max(10))
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(itoa::Buffer::new().format(self.0 / 100))?;
        match itoa::Buffer::new().format(100 + self.0 % 100)[1..].trim_end_matches('0') {
            "" => Ok(()),
            decimals => [".", decimals].iter().try_for_each(|part| f.write_str(part)),
        }
    }
}

impl Links {
    pub fn new(results: &Results) -> Self {
        let (mut ends, mut rows) = (BTreeMap::new(), BTreeMap::new());
        for (row, task) in results.iter().enumerate() {
            let end = ends.entry(task.group).or_insert((task.ended, row));
            *end = (task.ended, row).max(*end);
            rows.entry(task.group).or_insert(row..row).end = row + 1;
        }

        let mut links = BTreeMap::new();
        for (&group, own) in &rows {
            for source in results.after(group) {
                let Some(&(at, row)) = ends.get(source) else { continue };
                let link =
                    links.entry(source).or_insert(Link { at, source: row, rows: row..row + 1 });
                link.rows = link.rows.start.min(own.start)..link.rows.end.max(own.end);
            }
        }

        let mut below = Vec::from_iter(links.into_values());
        below.sort_by_key(|link| std::cmp::Reverse(link.rows.start));
        Self { ends, below, begun: Vec::new() }
    }

    /// Returns the links in `row`, each with the part that it covers. Rows must come in order.
    pub fn through(&mut self, row: usize) -> impl Iterator<Item = (&'static str, Duration)> {
        let first = self.below.partition_point(|link| link.rows.start > row);
        self.begun.retain(|link| link.rows.end > row);
        self.begun.extend(self.below.drain(first..).take(MAX_LINKS - self.begun.len()));

        self.begun.iter().map(move |Link { at, source, rows }| match row {
            _ if row == rows.start && row == *source => ("from", *at),
            _ if row == rows.start => ("down", *at),
            _ if row + 1 == rows.end => ("up", *at),
            _ => ("through", *at),
        })
    }
}

/// Lists what `task` did, from the moment that the first of its dependencies ended.
pub fn tracks<'a>(task: &'a Record, results: &Results, links: &Links) -> Vec<Track<'a>> {
    let queued = results.queued(task.group);
    let first_end = results.after(task.group).iter().filter_map(|it| links.ends.get(it)).min();
    let waiting = first_end.map(|&(at, _)| ("after", at..queued.unwrap_or(task.ended).max(at)));
    let mut before = Vec::from_iter(waiting);

    let span =
        |timing: &Timing| Some(timing.stretches.first()?.1.start..timing.stretches.last()?.1.end);
    let (mut tracks, mut at) = (Vec::new(), None);
    if task.timings.first().is_none_or(|first| first.number > 1) {
        let kept = task.timings.first().and_then(span).map(|span| span.start);
        before.extend(queued.map(|since| ("queue", since..task.span().start)));
        before.extend(kept.map(|kept| ("earlier", task.span().start..kept)));
        tracks.push(Track { timing: None, stretches: std::mem::take(&mut before) });
    }

    for timing in &task.timings {
        let mut stretches = std::mem::take(&mut before);
        stretches.extend(at.zip(span(timing)).map(|(at, span)| ("paused", at..span.start)));
        stretches.extend(timing.stretches.iter().map(|(phase, span)| (phase.name(), span.clone())));
        at = span(timing).map(|span| span.end);
        tracks.push(Track { timing: Some(timing), stretches });
    }

    // The fan-out ended while the task was waiting to try again.
    if let Some(at) = at.filter(|_| task.started.is_some() && !task.was_attempting()) {
        tracks.push(Track { timing: None, stretches: vec![("paused", at..task.ended)] });
    }
    tracks
}

/// Returns the phase that took longest since the task's first attempt, and its total time.
pub fn longest(task: &Record, tracks: &[Track]) -> Option<(&'static str, Duration)> {
    let mut totals = BTreeMap::<_, Duration>::new();
    for (name, span) in tracks.iter().flat_map(|track| &track.stretches) {
        *totals.entry(*name).or_default() += span.end.saturating_sub(span.start.max(task.started?));
    }
    totals.into_iter().max_by_key(|&(_, total)| total)
}

pub fn peak_concurrency(results: &Results) -> isize {
    let spans = results.iter().filter(|record| record.started.is_some()).map(Record::span);
    let mut changes: Vec<_> = spans.flat_map(|span| [(span.start, 1), (span.end, -1)]).collect();

    // At one instant ends sort before starts, so a runner that moves on counts once.
    changes.sort_unstable();

    let (mut running, mut peak) = (0, isize::from(!changes.is_empty()));
    for (_, change) in changes {
        running += change;
        peak = peak.max(running);
    }
    peak
}
