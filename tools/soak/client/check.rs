//! Whether an answer is complete and holds the bodies of its own tasks.

use std::collections::{BTreeMap, HashSet};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::order::{Format, HEALTHY, Order, SHAPED, SHARING};

#[derive(Default, Serialize)]
pub struct Tally {
    pub answers: u64,
    /// Requests whose client left, and that crossed the close of an idle connection.
    pub left: u64,
    pub crossed: u64,
    /// Tasks that ended: the sum of the next four.
    pub tasks: u64,
    ok: u64,
    timeout: u64,
    broken: u64,
    dependency: u64,
    cancelled: u64,
    pending: u64,
    healthy: u64,
    shaped: u64,
    http2: u64,
    /// Successes that came from the cache, and from the request of another task.
    hits: u64,
    shared: u64,
    /// Broken tasks of the locations where one broken answer can fail many.
    multiplied: u64,
    /// Answers that were one server's: to a gRPC call, streamed to their ends, and broken off.
    grpc: u64,
    streamed: u64,
    pub cut: u64,
    /// What the nuisances brought about.
    pub unsent: u64,
    pub overloaded: u64,
    pub purges: u64,
    /// Tasks for a faulty server that gave way while the purges had filled the worker.
    shed: u64,
}

/// One task's result, in any of the formats.
#[derive(Deserialize)]
struct Task {
    #[serde(default, alias = "id")]
    name: String,
    ok: Option<bool>,
    status: Option<u16>,
    error: Option<String>,
    cache: Option<String>,
    body: Option<Box<serde_json::value::RawValue>>,
}

/// What the fleet answers.
#[derive(Deserialize)]
struct Echo {
    port: u16,
    target: String,
    crc32: Option<u32>,
    /// Its last field, so the body is all there.
    #[serde(rename = "pad")]
    _pad: IgnoredAny,
}

#[derive(Deserialize)]
struct Summary {
    #[serde(default)]
    results: BTreeMap<String, Task>,
    status: Option<u16>,
    succeeded: usize,
    failed: usize,
    unfinished: usize,
}

#[derive(Deserialize)]
struct Batch {
    responses: Vec<Task>,
}

pub fn answer(order: &Order, status: u16, body: &[u8], tally: &mut Tally) -> Result<()> {
    if matches!(order.format, Format::Raw | Format::Grpc) {
        return passed_on(order, status, body, tally);
    }
    let (tasks, summary) = parse(order.format, body).map_err(|error| {
        format!("{error}, in a {status} that starts {}", body[..body.len().min(200)].escape_ascii())
    })?;

    let names: HashSet<&str> = tasks.iter().map(|task| task.name.as_str()).collect();
    let has_its_items = || (0..order.tasks).all(|index| names.contains(order.item(index).as_str()));
    if tasks.len() != order.tasks || names.len() != order.tasks || !(order.each || has_its_items())
    {
        return Err(format!("{} tasks have the results {names:?}", order.tasks).into());
    }

    // With its parsed bodies and its answer, it is too large to be sure of memory.
    if order.location == SHAPED && status == 503 {
        tally.overloaded += 1;
        return Ok(());
    }

    let before = tally.ok;
    for task in &tasks {
        count(order, task, tally).map_err(|error| format!("task {}: {error}", task.name))?;
    }
    let succeeded = usize::try_from(tally.ok - before)?;
    tally.tasks = tally.ok + tally.timeout + tally.broken + tally.dependency;
    tally.answers += 1;
    tally.shaped += u64::from(order.location == SHAPED && status == 200);

    let verdict = match order.required {
        0 => 202,
        required if succeeded >= required => 200,
        _ => 502,
    };
    let agrees = status == if order.format == Format::Report { verdict } else { 200 }
        && summary.is_none_or(|summary| {
            summary.status.is_none_or(|status| status == verdict)
                && summary.succeeded == succeeded
                && succeeded + summary.failed + summary.unfinished == order.tasks
        });
    if !agrees {
        return Err(format!("the totals or the {status} belie {succeeded} successes").into());
    }
    Ok(())
}

/// Without a winner, the answer is a report of failures.
fn passed_on(order: &Order, status: u16, body: &[u8], tally: &mut Tally) -> Result<()> {
    tally.answers += 1;
    if status == 502 {
        let (tasks, _) = parse(order.format, body)?;
        let mut failures = tasks.iter().filter(|task| task.ok != Some(true));
        return failures.try_for_each(|task| count(order, task, tally));
    }

    let is_grpc = order.format == Format::Grpc;
    let message = body.get(if is_grpc { 5 } else { 0 }..).unwrap_or_default();
    own_echo(order, &order.id, std::str::from_utf8(message)?)?;
    tally.grpc += u64::from(is_grpc);
    tally.streamed += u64::from(order.streams());
    Ok(())
}

fn parse(format: Format, body: &[u8]) -> Result<(Vec<Task>, Option<Summary>)> {
    Ok(match format {
        Format::Report | Format::Raw | Format::Grpc => {
            let mut summary: Summary = serde_json::from_slice(body)?;
            let results = std::mem::take(&mut summary.results).into_iter();
            (results.map(|(name, task)| Task { name, ..task }).collect(), Some(summary))
        }
        Format::Lines => {
            let mut lines = std::str::from_utf8(body)?.lines();
            let summary = serde_json::from_str(lines.next_back().unwrap_or_default())?;
            (lines.map(serde_json::from_str).collect::<serde_json::Result<_>>()?, Some(summary))
        }
        Format::Batch => (serde_json::from_slice::<Batch>(body)?.responses, None),
    })
}

/// Counts an outcome that the fleet's faults can explain, and refuses any other.
fn count(order: &Order, task: &Task, tally: &mut Tally) -> Result<()> {
    let counter = match (task.error.as_deref(), task.status) {
        (None, Some(200)) if task.ok != Some(false) => {
            check_body(order, task)?;
            tally.http2 += u64::from(order.location.ends_with('2'));
            tally.hits += u64::from(matches!(task.cache.as_deref(), Some("hit" | "stale")));
            tally.shared += u64::from(task.cache.as_deref() == Some("shared"));
            tally.healthy += u64::from(order.location == HEALTHY);
            &mut tally.ok
        }
        _ if task.ok == Some(true) => return Err("ok without a 200".into()),
        (error, _) if order.location == HEALTHY => return Err(format!("lost to {error:?}").into()),
        // Batches give statuses in place of errors, and so does the server that adds TLS.
        (Some("timeout"), _) | (None, Some(504)) => &mut tally.timeout,
        (Some("protocol" | "connect"), _) | (None, Some(502)) => {
            tally.multiplied += u64::from(SHARING.contains(&order.location));
            &mut tally.broken
        }
        (Some("overloaded"), _) if order.location == SHAPED => &mut tally.overloaded,
        (None, Some(424)) => &mut tally.dependency,
        (Some("cancelled"), _) if order.stragglers => &mut tally.cancelled,
        (Some("pending"), _) if order.stragglers => &mut tally.pending,
        (Some("unavailable"), _) if order.stragglers => &mut tally.shed,
        (error, status) => return Err(format!("error {error:?}, status {status:?}").into()),
    };
    *counter += 1;
    Ok(())
}

fn check_body(order: &Order, task: &Task) -> Result<()> {
    let body = task.body.as_ref().ok_or("no body")?.get();
    let echo = own_echo(order, if order.each { &order.id } else { &task.name }, body)?;
    let own = !order.each || task.name == format!("127.0.0.1:{}", echo.port);
    if own { Ok(()) } else { Err(format!("another server's body: {body:.100}").into()) }
}

fn own_echo(order: &Order, id: &str, body: &str) -> Result<Echo> {
    let echo: Echo = serde_json::from_str(body)?;
    let own = echo.target.strip_prefix('/') == Some(id) && echo.crc32 == order.crc32;
    if own { Ok(echo) } else { Err(format!("another task's body: {body:.100}").into()) }
}
