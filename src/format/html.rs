//! The `html` format: a waterfall of the tasks. The template escapes all text.

use std::borrow::Cow;
use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use askama::Template;
use futures_util::FutureExt;
use http::StatusCode;

use super::answer::{Format, Needs, Results, Sliced};
use super::output::Output;
use crate::engine::{Ledger, Outcome, Record, Totals};
use crate::proto::Head;

/// More rows than this do not fit on one screen, so all of them come first as one picture.
const MANY: usize = 40;

pub struct Html;

impl Format for Html {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn head(&self, results: Results) -> Head {
        results.head("text/html; charset=utf-8")
    }

    fn render<'a>(&'a self, results: Results<'a>, out: &'a mut Output) -> Sliced<'a> {
        write_page(results, out).boxed_local()
    }
}

async fn write_page(Results { ledger, status }: Results<'_>, out: &mut Output) {
    let elapsed = ledger.iter().map(|record| record.ended).max().unwrap_or_default();
    let (axis, tasks) = (Axis::covering(elapsed), ledger.iter().count());
    let many = tasks > MANY;

    let started = ledger.iter().enumerate().filter(|(_, record)| record.started.is_some());
    let slowest = started.max_by_key(|(_, record)| record.time());

    let top = Top {
        status,
        tasks,
        many,
        totals: ledger.totals(),
        elapsed: time(elapsed),
        peak: peak(ledger),
        retries: ledger.iter().map(|record| record.attempts().saturating_sub(1)).sum(),
        slowest: slowest.map(|(_, record)| &*record.key),
        ticks: (0..axis.steps).map(|step| axis.label(step)).collect(),
    };
    write(out, top).await;

    if many {
        for (y, record) in ledger.iter().enumerate() {
            write(out, Overview { y, bars: axis.bars(record) }).await;
        }
        write(out, Middle).await;
    }
    for (index, record) in ledger.iter().enumerate() {
        let is_slowest = slowest.is_some_and(|(slowest, _)| slowest == index);
        write(out, Row::new(record, &axis, is_slowest)).await;
    }
    write(out, Bottom).await;
}

async fn write(out: &mut Output, block: impl Template) {
    write!(out.text, "{block}").expect("a block renders into memory");
    out.pace(0).await;
}

#[derive(Template)]
#[template(path = "waterfall.html", block = "top", whitespace = "minimize")]
struct Top<'a> {
    status: StatusCode,
    tasks: usize,
    many: bool,
    totals: Totals,
    elapsed: String,
    peak: isize,
    retries: usize,
    slowest: Option<&'a str>,
    ticks: Vec<String>,
}

/// One task's line in the picture.
#[derive(Template)]
#[template(path = "waterfall.html", block = "overview", whitespace = "minimize")]
struct Overview {
    y: usize,
    bars: Vec<Bar>,
}

#[derive(Template)]
#[template(path = "waterfall.html", block = "middle", whitespace = "minimize")]
struct Middle;

#[derive(Template)]
#[template(path = "waterfall.html", block = "bottom", whitespace = "minimize")]
struct Bottom;

#[derive(Template)]
#[template(path = "waterfall.html", block = "row", whitespace = "minimize")]
struct Row<'a> {
    key: &'a str,
    is_slowest: bool,
    class: &'static str,
    result: &'a str,
    message: Cow<'a, str>,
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
    fn new(record: &'a Record, axis: &Axis, is_slowest: bool) -> Self {
        let (result, message) = match &record.outcome {
            Outcome::Pending => ("pending", "".into()),
            Outcome::Failed(failure) => (failure.cause.name(), failure.message.as_str().into()),
            Outcome::Replied(reply) => {
                let message = match (reply.agrees, &reply.grpc) {
                    _ if reply.rejected => "rejected".into(),
                    (Some(false), _) => "disagrees".into(),
                    (_, Some(status)) if !reply.ok => {
                        let text = if record.hidden { "" } else { &status.message };
                        format!("grpc-status {} {text}", status.code).into()
                    }
                    _ => "".into(),
                };
                (reply.head.status.as_str(), message)
            }
        };

        Self {
            key: &record.key,
            is_slowest,
            class: class(&record.outcome),
            result,
            message,
            attempts: record.attempts(),
            time: record.started.map(|_| time(record.time())).unwrap_or_default(),
            bars: axis.bars(record),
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
pub fn stretches(record: &Record) -> Vec<(&'static str, Range<Duration>)> {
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
pub fn peak(ledger: &Ledger) -> isize {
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

pub struct Axis {
    pub step: Duration,
    pub steps: u32,
}

impl Axis {
    /// At most eight steps of a round length.
    pub fn covering(elapsed: Duration) -> Self {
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

    fn bars(&self, record: &Record) -> Vec<Bar> {
        stretches(record).into_iter().map(|(class, span)| self.bar(class, span)).collect()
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
