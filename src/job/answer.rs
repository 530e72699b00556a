//! Sends an answer that is made of all the results at once.

use std::future::poll_fn;
use std::task::Poll;

use http::StatusCode;
use serde_json::json;

use super::sink::{BodyWriter, FANOUT_JOB, Sink, Transfer};
use super::work::JobWork;
use super::{caching, pass, winner};
use crate::attempt::JobContext;
use crate::engine::{Record, Role, TaskId};
use crate::format::{Decision, Detail, Format, Grpc, Jq, Name, Overloaded, Raw, Rendering, Report};
use crate::location::{Location, Settings};
use crate::log::Level;
use crate::memory::{self, Full};
use crate::program;
use crate::proto::{Head, Header, cache_control};
use crate::response::Response;
use crate::slices::SLICE;
use crate::telemetry::Recorder;

/// nginx's status for a client that left before its answer.
pub const CLIENT_CLOSED: StatusCode = match StatusCode::from_u16(499) {
    Ok(status) => status,
    Err(_) => unreachable!(),
};

/// The most text that is made before the head is sent, and the largest answer that nginx's filters
/// are given in one go.
const AT_ONCE: usize = 8 * 1024 * 1024;

pub async fn answer(work: &JobWork<'_>, sink: &impl Sink, decision: Decision<'_>) {
    let JobContext { location, recorder, .. } = &**work.job;
    let Location { settings, format, .. } = location;
    recorder.settled(decision.results);

    let replacement = replacement_format(work.job, decision);
    let shows = replacement.is_none() && format.can_show(decision);
    let shaped = match shows.then(|| work.source.shape(decision.results)).flatten() {
        Some(shape) => sink.while_open(shape).await.map(Some),
        None => Some(None),
    };
    let winner = work.relays.as_ref().filter(|_| shows);
    let winner = winner.and_then(|relays| relays.take(format.relays(decision)?));
    work.on_answer();
    let Some(shaped) = shaped else { return recorder.answered(CLIENT_CLOSED) };

    if let Some(relay) = winner {
        let (head, task) =
            (head(&**format, settings, decision), &decision.results[relay.attempt.task]);
        // The future is boxed, so that other jobs do not carry its space.
        return Box::pin(winner::send(work.job, sink, head, relay, task)).await;
    }

    let send = async |format: &dyn Format, status| {
        send(format, location, Decision { status, ..decision }, sink, recorder).await
    };
    let sent = match shaped {
        Some(Ok(value)) => send(&Jq(value), decision.status).await,
        Some(Err(program::Error::Failed(_))) => {
            send(&error("program", "the answer's program failed"), StatusCode::BAD_GATEWAY).await
        }
        Some(Err(late @ program::Error::Late(..))) => {
            recorder.failure(Level::Error, format_args!("fanout cannot make its answer: {late}"));
            send(&error("timeout", &late.to_string()), StatusCode::GATEWAY_TIMEOUT).await
        }
        Some(Err(program::Error::Overloaded(why))) => Err(why),
        None if shows || replacement.is_some() => {
            send(replacement.as_deref().unwrap_or(&**format), decision.status).await
        }
        None => {
            let detail =
                if format.needs().whole_head { Detail::default() } else { settings.detail() };
            // `raw` also comes here if only hidden tasks count, since none of them may be the answer.
            let disagrees = |task: &Record| task.shown().is_some_and(|it| it.agrees == Some(false));
            let is_outvoted =
                decision.status == StatusCode::OK && decision.results.iter().any(disagrees);
            let status = if is_outvoted { StatusCode::BAD_GATEWAY } else { decision.status };
            send(&Report(Detail { body: false, ..detail }), status).await
        }
    };

    if let Err(why) = sent {
        recorder.failure(Level::Error, format_args!("fanout cannot make its answer: {why}"));
        send(&Overloaded(why), StatusCode::SERVICE_UNAVAILABLE)
            .await
            .expect("a report cannot fail");
    }
}

/// Returns the format that replaces the location's own, for a passed failure or a gRPC status.
fn replacement_format(job: &JobContext, decision: Decision) -> Option<Box<dyn Format>> {
    let (Location { settings, format, .. }, results) = (job.location, decision.results);
    let passed = pass::failure(settings, results);
    let is_call = job.snapshot.wants_grpc && settings.format == Name::Raw;
    if let Some(task) = passed {
        let failed_call = results[task].outcome.response().is_some_and(Response::is_failed_call);
        let raw = || Box::new(Raw { failure: passed, is_for_grpc: false });
        return Some(if is_call && failed_call { Grpc::failure(results, task) } else { raw() });
    }

    let has_winner =
        || format.relays(decision).is_some_and(|task| results[task].outcome.succeeded());
    if !is_call || decision.status.is_success() && has_winner() {
        return None;
    }
    Some(match decision.status {
        StatusCode::ACCEPTED => Box::new(Grpc::accepted()),
        _ if job.is_overdue() => Box::new(Grpc::overdue()),
        _ => pass::grpc_failure(decision),
    })
}

fn head(format: &dyn Format, settings: &Settings, decision: Decision) -> Head {
    let mut head = format.head(decision);
    if !settings.pass_headers.is_empty() {
        pass::headers(&settings.pass_headers, decision.results, format.relays(decision), &mut head);
    }

    // A relayed response is restricted only by the steps that have led to it.
    let (results, response) =
        (decision.results, |task: TaskId| decision.results[task].outcome.response());
    let must_outlast_expires = match head.relayed {
        true => caching::restrict(&mut head, results.with_role(Role::Step).filter_map(response)),
        false => {
            caching::restrict(&mut head, results.ids().filter_map(response));
            settings.expires && cache_control::is_restricted(&head.headers)
        }
    };
    head.keeps_cache_control = settings.expires && must_outlast_expires;

    if let Some(job) = &decision.results.job {
        head.headers.retain(|header| !header.is(FANOUT_JOB));
        head.headers.extend(Header::new(FANOUT_JOB.as_bytes(), job.as_bytes()));
    }
    head
}

fn error(code: &str, message: &str) -> Jq {
    Jq(json!({"error": {"code": code, "message": message}}).to_string().into())
}

/// Renders and sends the answer. Fails, with the reason, if there is no memory for it.
async fn send(
    format: &dyn Format,
    Location { settings, .. }: &Location,
    decision: Decision<'_>,
    sink: &impl Sink,
    recorder: &Recorder<'_>,
) -> Result<(), String> {
    let head = head(format, settings, decision);
    let is_own_status = || {
        let relayed =
            format.relays(decision).and_then(|task| decision.results[task].outcome.response());
        relayed.is_none_or(Response::looks_like_success)
    };
    if settings.intercept_errors && head.status.is_server_error() && is_own_status() {
        recorder.answered(head.status);
        sink.fail(&head);
        return Ok(());
    }

    if let Some(body) = format.body(decision).filter(|body| body.len() <= AT_ONCE) {
        recorder.answered(head.status);
        sink.send(&head, vec![body]);
        return Ok(());
    }
    let mut rendering = Rendering::new(async |out| format.render(decision, out).await);

    let is_whole = sink.while_open(poll_fn(|cx| match rendering.poll(cx) {
        Poll::Pending if must_flush(rendering.copied()) => Poll::Ready(Ok(false)),
        made => made.map_ok(|()| true),
    }));
    let is_whole = is_whole.await.transpose().map_err(|full: Full| full.to_string())?;
    recorder.answered(head.status);

    match is_whole.map(|is_whole| is_whole.then(|| rendering.size())) {
        None => {}
        Some(Some(..=AT_ONCE)) => {
            sink.send(&head, std::iter::from_fn(|| rendering.next_piece()).collect())
        }
        Some(length) => {
            let (mut writer, mut transfer) =
                (sink.start(&head, length, false), Transfer::new(rendering));
            sink.while_open(poll_fn(|cx| transfer.poll(cx, &mut writer))).await;
            writer.finish(None);
        }
    }
    Ok(())
}

/// Whether rendering must wait until the `copied` bytes have been sent.
fn must_flush(copied: usize) -> bool {
    copied >= AT_ONCE || copied > 0 && !memory::has_room(SLICE)
}
