//! The `raw` format: one server's response, as it came.

use futures_util::FutureExt;
use http::StatusCode;

use super::answer::{self, Decision, Format, Needs, Sliced};
use super::output::Output;
use crate::engine::{Results, TaskId};
use crate::proto::{Head, Header};
use crate::response::Response;

/// Headers that are not true of a response once its status has become an error.
const OF_SUCCESS: &[&str] = &["accept-ranges", "content-range", "etag", "expires", "last-modified"];

#[derive(Default)]
pub struct Raw {
    /// The task whose failure has been made the answer, if one has.
    pub failure: Option<TaskId>,
    /// Whether the client looks for a gRPC status. Any other would take the 200 for a success.
    pub is_for_grpc: bool,
}

impl Format for Raw {
    fn needs(&self) -> Needs {
        Needs { body: true, whole_head: true, verbatim: true, ..Needs::default() }
    }

    fn can_show(&self, decision: Decision) -> bool {
        self.chosen(decision).is_some()
    }

    fn relays(&self, decision: Decision) -> Option<TaskId> {
        self.chosen(decision).map(|(task, _)| task)
    }

    fn head(&self, decision: Decision) -> Head {
        let Some((task, response)) = self.chosen(decision) else { return Head::default() };
        let hidden = decision.results[task].hidden;
        let mut head = Head { relayed: true, ..response.head.clone() };
        if response.looks_like_success() {
            head.status = if decision.status.is_success() {
                StatusCode::BAD_GATEWAY
            } else {
                decision.status
            };
            head.headers.retain(|header| !header.is_any(OF_SUCCESS));
        } else if !self.is_for_grpc && response.is_failed_call() {
            head.status = response.meaning();
        }
        if head.status != response.head.status {
            head.reason = head.status.canonical_reason().unwrap_or_default().as_bytes().into();
        }
        // A status in the head must end the stream, which nginx does only for a known length.
        if response.grpc.is_some() && head.trailers.is_none() && response.body.is_empty() {
            head.headers.retain(|header| !header.is("content-length"));
            head.headers.push(Header::fixed("Content-Length", "0"));
        }
        if hidden {
            head.trailers = None;
            head.headers = [Header::fixed("Content-Length", "0")].into_iter().collect();
            head.reason = head.status.canonical_reason().unwrap_or_default().as_bytes().into();
        }

        // A server's word on caching holds, unless its response only stands in for a better one.
        let is_only = !hidden && candidates(decision.results).all(|it| it == task);
        if !(is_only || response.ok) || response.looks_like_success() {
            head.headers.retain(|header| !header.is("cache-control"));
            head.headers.push(answer::forbid_storing());
        }
        head
    }

    fn render<'a>(&'a self, decision: Decision<'a>, out: &'a mut Output) -> Sliced<'a> {
        async move {
            let shown = self.chosen(decision).filter(|&(task, _)| !decision.results[task].hidden);
            if let Some((_, Response { body, .. })) = shown {
                out.share(body.to_bytes());
            }
        }
        .boxed_local()
    }
}

impl Raw {
    /// The first success if the requirement is met. Otherwise the last failure, and of those
    /// rather one whose status says that it is a failure.
    fn chosen<'a>(
        &self,
        Decision { results, status }: Decision<'a>,
    ) -> Option<(TaskId, &'a Response)> {
        let with_response = |task: TaskId| Some((task, results[task].outcome.response()?));
        if let Some(task) = self.failure {
            return with_response(task);
        }
        // The client has waited too long, and needs the report to see what goes on without it.
        if status == StatusCode::GATEWAY_TIMEOUT && results.totals().unfinished > 0 {
            return None;
        }

        let responses = candidates(results).filter_map(with_response);
        let responses = responses.filter(|(_, response)| response.can_be_passed());
        let ended = |&(task, _): &(TaskId, &Response)| results[task].ended;
        let mut successes = responses.clone().filter(|(_, response)| response.ok).peekable();
        if status.is_success() && successes.peek().is_some() {
            return successes
                .filter(|(_, response)| response.agrees != Some(false))
                .min_by_key(ended);
        }
        let failures = responses.filter(|(_, response)| !response.ok);
        failures.max_by_key(|failure| (!failure.1.looks_like_success(), ended(failure)))
    }
}

fn candidates(results: &Results) -> impl Iterator<Item = TaskId> + Clone {
    results.with_role(results.answering_role())
}
