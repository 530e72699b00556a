//! The `html` format: a waterfall of the tasks. The template escapes all text.

use std::borrow::Cow;
use std::time::Duration;

use askama::Template;
use futures_util::FutureExt;
use http::StatusCode;

use super::answer::{Decision, Format, Needs, Sliced};
use super::output::Output;
use super::waterfall::{self, Axis, Links, Percent, Stretch, Track};
use crate::engine::{Record, Results, Totals};
use crate::proto::Head;
use crate::response::{CacheUse, Cause, Outcome};

/// More rows than this do not fit on one screen, so all of them come first as one picture.
const MANY: usize = 40;

pub struct Html;

impl Format for Html {
    fn needs(&self) -> Needs {
        Needs { timings: true, ..Needs::default() }
    }

    fn head(&self, decision: Decision) -> Head {
        decision.head("text/html; charset=utf-8")
    }

    fn render<'a>(&'a self, decision: Decision<'a>, out: &'a mut Output) -> Sliced<'a> {
        write_page(decision, out).boxed_local()
    }
}

async fn write_page(Decision { results, status }: Decision<'_>, out: &mut Output) {
    let elapsed = results.iter().map(|record| record.ended).max().unwrap_or_default();
    let (axis, tasks) = (Axis::covering(elapsed), results.iter().count());
    let (many, mut links) = (tasks > MANY, Links::new(results));

    let started = results.iter().enumerate().filter(|(_, record)| record.started.is_some());
    let slowest = started.max_by_key(|(_, record)| record.time());
    // Servers get a column unless the keys already name them, as those of `fanout_each` do.
    let servers = results.iter().any(|task| {
        let mut servers = task.timings.iter().flat_map(|it| &it.server);
        servers.any(|server| !task.report_key().ends_with(&**server))
    });

    let top = Top {
        status,
        tasks,
        many,
        servers,
        totals: results.totals(),
        elapsed: time(elapsed),
        peak: waterfall::peak_concurrency(results),
        retries: results.iter().map(|record| record.attempts().saturating_sub(pages(record))).sum(),
        slowest: slowest
            .map(|(_, record)| (record.report_key(), longest_phase(record, results, &links))),
        ticks: (0..axis.steps).map(|step| axis.label(step)).collect(),
    };
    write(out, top).await;

    let lines = |task, links: &Links| {
        let tracks = waterfall::tracks(task, results, links);
        let last = tracks.len() - 1;
        let line = |(index, track)| AttemptLine::new(track, (index == last).then_some(task), &axis);
        Vec::from_iter(tracks.into_iter().enumerate().map(line))
    };
    if many {
        for (y, task) in results.iter().enumerate() {
            write(out, Overview { y, lines: lines(task, &links) }).await;
        }
        write(out, Middle).await;
    }
    for (index, task) in results.iter().enumerate() {
        let row = TaskRow {
            key: &task.report_key(),
            is_slowest: slowest.is_some_and(|(slowest, _)| slowest == index),
            class: class(&task.outcome),
            after: after(task, results),
            cache: task.outcome.cache().map(CacheUse::name),
            message: message(task),
            servers,
            lines: lines(task, &links),
            links: links.through(index).map(|(part, at)| (part, axis.percent(at))).collect(),
        };
        write(out, row).await;
    }
    write(out, Bottom).await;
}

async fn write(out: &mut Output, block: impl Template) {
    out.put(block.render().expect("a block renders into memory"));
    out.pace(0).await;
}

#[derive(Template)]
#[template(path = "waterfall.html", block = "top", whitespace = "minimize")]
struct Top<'a> {
    status: StatusCode,
    tasks: usize,
    many: bool,
    /// Whether the table has a column for servers.
    servers: bool,
    totals: Totals,
    elapsed: String,
    peak: isize,
    retries: usize,
    slowest: Option<(Cow<'a, str>, String)>,
    ticks: Vec<String>,
}

/// One task's line in the overview picture.
#[derive(Template)]
#[template(path = "waterfall.html", block = "overview", whitespace = "minimize")]
struct Overview<'a> {
    y: usize,
    lines: Vec<AttemptLine<'a>>,
}

#[derive(Template)]
#[template(path = "waterfall.html", block = "middle", whitespace = "minimize")]
struct Middle;

#[derive(Template)]
#[template(path = "waterfall.html", block = "bottom", whitespace = "minimize")]
struct Bottom;

#[derive(Template)]
#[template(path = "waterfall.html", block = "row", whitespace = "minimize")]
struct TaskRow<'a> {
    key: &'a str,
    is_slowest: bool,
    class: &'static str,
    after: String,
    cache: Option<&'static str>,
    message: Cow<'a, str>,
    servers: bool,
    lines: Vec<AttemptLine<'a>>,
    links: Vec<(&'static str, Percent)>,
}

/// One attempt, across the columns of its task's row.
struct AttemptLine<'a> {
    server: &'a str,
    class: &'static str,
    result: &'a str,
    /// Why the attempt failed, if the task then tried again.
    failure: &'a str,
    time: String,
    bars: Vec<Bar>,
}

/// A stretch, placed in percent of the axis.
struct Bar {
    class: &'static str,
    left: Percent,
    width: Percent,
    title: String,
}

impl<'a> AttemptLine<'a> {
    /// `task` is given only for the task's last attempt.
    fn new(Track { timing, stretches }: Track<'a>, task: Option<&'a Record>, axis: &Axis) -> Self {
        let (class, result, failure) = match (task, timing.and_then(|it| it.failure.as_deref())) {
            (Some(task), _) => (class(&task.outcome), task.outcome.word(), ""),
            (None, Some([word, failure])) => ("retried", &**word, &**failure),
            (None, None) if timing.is_some() => ("succeeded", "page", ""),
            (None, None) => ("retried", "earlier", ""),
        };
        let bar = |(class, span): Stretch| {
            let length = span.end.saturating_sub(span.start);
            let title = format!("{}: {}, from {}", name(class), time(length), time(span.start));
            Bar { class, left: axis.percent(span.start), width: axis.percent(length), title }
        };

        let made = timing.filter(|timing| timing.number > 0);
        Self {
            server: made.and_then(|timing| timing.server.as_deref()).unwrap_or_default(),
            class,
            result,
            failure,
            time: made.map(|timing| time(timing.time())).unwrap_or_default(),
            bars: stretches.into_iter().map(bar).collect(),
        }
    }
}

fn pages(task: &Record) -> usize {
    task.outcome.response().map_or(1, |response| response.pages.max(1) as usize)
}

fn class(outcome: &Outcome) -> &'static str {
    match outcome {
        _ if outcome.succeeded() => "succeeded",
        _ if outcome.failed() => "failed",
        _ => "unfinished",
    }
}

fn message(task: &Record) -> Cow<'_, str> {
    match &task.outcome {
        Outcome::Pending => "".into(),
        // The page names servers, but does not quote values, which may be hidden.
        Outcome::Failed(failure) if failure.cause == Cause::Invalid => Cow::from(failure.message()),
        Outcome::Failed(failure) => failure.detail().into(),
        Outcome::Responded(response) => match (response.agrees, &response.grpc) {
            _ if response.rejected => "rejected".into(),
            (Some(false), _) => "disagrees".into(),
            (_, Some(status)) if !response.ok => {
                let text = if task.hidden { "" } else { &status.message };
                format!("grpc-status {} {text}", status.code).into()
            }
            _ => "".into(),
        },
    }
}

/// Lists the names in the task's `after=`, but only on the first row of its group.
fn after(task: &Record, results: &Results) -> String {
    let first = |group| results.group(group).next().map(|first| &results[first]);
    let is_first = first(task.group).is_some_and(|first| std::ptr::eq(first, task));
    let sources = results.after(task.group).iter().take_while(|_| is_first);
    Vec::from_iter(sources.filter_map(|&group| first(group)?.key.split('/').next())).join(", ")
}

fn longest_phase(task: &Record, results: &Results, links: &Links) -> String {
    let longest = waterfall::longest(task, &waterfall::tracks(task, results, links));
    longest.map(|(class, total)| format!("{}, {}", name(class), time(total))).unwrap_or_default()
}

fn name(class: &str) -> String {
    class.replace('_', " ")
}

fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ ..0.01 => {
            let tenths = (seconds * 1e4).round() as u32;
            format!("{}.{} ms", tenths / 10, tenths % 10)
        }
        seconds @ ..1.0 => format!("{} ms", (seconds * 1e3).round() as u32),
        seconds => format!("{seconds:.2} s"),
    }
}
