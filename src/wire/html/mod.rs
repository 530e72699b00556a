//! The `html` format: a waterfall of the tasks. The template escapes all text.

#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

use askama::Template;
use http::StatusCode;

use crate::engine::{Ledger, Outcome, Record, Totals};

pub fn render(ledger: &Ledger, status: StatusCode) -> Vec<u8> {
    let elapsed = ledger.iter().map(|record| record.ended).max().unwrap_or_default();
    let axis = Axis::covering(elapsed);

    let started = ledger.iter().enumerate().filter(|(_, record)| record.started.is_some());
    let slowest = started.max_by_key(|(_, record)| record.time()).map(|(index, _)| index);

    let page = Page {
        status,
        totals: ledger.totals(),
        elapsed: time(elapsed),
        peak: peak(ledger),
        retries: ledger.iter().map(|record| record.attempts().saturating_sub(1)).sum(),
        slowest,
        ticks: (0..axis.steps).map(|step| axis.label(step)).collect(),
        rows: ledger.iter().map(|record| Row::new(record, &axis)).collect(),
    };
    page.to_string().into_bytes()
}

#[derive(Template)]
#[template(path = "waterfall.html", whitespace = "minimize")]
struct Page<'a> {
    status: StatusCode,
    totals: Totals,
    elapsed: String,
    peak: isize,
    retries: usize,
    slowest: Option<usize>,
    ticks: Vec<String>,
    rows: Vec<Row<'a>>,
}

struct Row<'a> {
    key: &'a str,
    class: &'static str,
    result: &'a str,
    message: &'a str,
    attempts: usize,
    time: String,
    bars: Vec<Bar>,
}

/// A stretch of a task's life, placed in percent of the axis.
struct Bar {
    class: &'static str,
    left: f64,
    width: f64,
    from: String,
    length: String,
}

impl<'a> Row<'a> {
    fn new(record: &'a Record, axis: &Axis) -> Self {
        let (result, message) = match &record.outcome {
            Outcome::Pending => ("pending", ""),
            Outcome::Failed(failure) => (failure.cause.name(), &*failure.message),
            Outcome::Replied(reply) => (reply.status.as_str(), ""),
        };

        Self {
            key: &record.key,
            class: class(&record.outcome),
            result,
            message,
            attempts: record.attempts(),
            time: record.started.map(|_| time(record.time())).unwrap_or_default(),
            bars: stretches(record)
                .into_iter()
                .map(|(class, span)| axis.bar(class, span))
                .collect(),
        }
    }
}

fn class(outcome: &Outcome) -> &'static str {
    if outcome.succeeded() {
        "succeeded"
    } else if outcome.failed() {
        "failed"
    } else {
        "unfinished"
    }
}

/// What the task did, without gaps, from the start of the fan-out to its own end.
fn stretches(record: &Record) -> Vec<(&'static str, Range<Duration>)> {
    let mut at = record.span().start;
    let mut stretches = vec![("queued", Duration::ZERO..at)];

    for pause in &record.pauses {
        stretches.push(("retried", at..pause.start));
        // A deadline can cut the last pause short.
        at = pause.end.min(record.ended);
        stretches.push(("paused", pause.start..at));
    }

    stretches.push((class(&record.outcome), at..record.ended));
    stretches
}

/// The most tasks that ran at once.
fn peak(ledger: &Ledger) -> isize {
    let spans = ledger.iter().filter(|record| record.started.is_some()).map(Record::span);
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

struct Axis {
    step: Duration,
    steps: u32,
}

impl Axis {
    /// At most eight steps of a round length.
    fn covering(elapsed: Duration) -> Self {
        let round = (0..).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let mut steps = round.map(Duration::from_millis);
        let step = steps.find(|&step| step * 8 >= elapsed).unwrap_or(elapsed);
        Self { step, steps: (elapsed.div_duration_f64(step).ceil() as u32).max(1) }
    }

    fn label(&self, step: u32) -> String {
        match self.step * step {
            Duration::ZERO => "0".into(),
            at if at.as_secs() == 0 => format!("{} ms", at.as_millis()),
            at => format!("{} s", at.as_millis() as f64 / 1e3),
        }
    }

    fn bar(&self, class: &'static str, span: Range<Duration>) -> Bar {
        let percent =
            |part: Duration| (part.div_duration_f64(self.step * self.steps) * 1e4).round();
        let length = span.end.saturating_sub(span.start);

        Bar {
            class,
            left: percent(span.start) / 100.0,
            width: percent(length) / 100.0,
            from: time(span.start),
            length: time(length),
        }
    }
}

fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ ..0.01 => format!("{:.1} ms", seconds * 1e3),
        seconds @ ..1.0 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{seconds:.2} s"),
    }
}
