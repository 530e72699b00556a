//! The `raw` format: one server's response, as it came.

use bytes::Bytes;
use http::StatusCode;

use super::answer::{self, Decision, Format, Needs};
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
        if hidden || head.status != response.head.status {
            head.reason = head.status.canonical_reason().unwrap_or_default().as_bytes().into();
        }
        // A status in the head must end the stream, which nginx does only for a known length.
        if response.grpc.is_some() && head.trailers.is_none() && response.body.is_empty() {
            head.headers.retain(|header| !header.is("content-length"));
            head.headers.push(Header::trusted("Content-Length", "0"));
        }
        if response.is_item || response.pages > 0 {
            head.headers.push(Header::trusted(
                "Content-Length",
                itoa::Buffer::new().format(response.body.len()),
            ));
        }
        if hidden {
            head.trailers = None;
            head.headers = [Header::trusted("Content-Length", "0")].into_iter().collect();
        }

        // A server's `Cache-Control` is kept, unless its response only replaces a better one.
        let is_only = || !hidden && candidates(decision.results).all(|it| it == task);
        if !(response.ok || is_only()) || response.looks_like_success() {
            head.headers.retain(|header| !header.is("cache-control"));
            head.headers.push(answer::forbid_storing());
        }
        head
    }

    fn body(&self, decision: Decision) -> Option<Bytes> {
        let shown = self.chosen(decision).filter(|&(task, _)| !decision.results[task].hidden);
        Some(shown.map_or_else(Bytes::new, |(_, response)| response.body.to_bytes()))
    }
}

impl Raw {
    /// Returns the first success if the requirement is met. Otherwise returns the last failure,
    /// and prefers one whose status shows that it failed.
    fn chosen<'a>(
        &self,
        Decision { results, status }: Decision<'a>,
    ) -> Option<(TaskId, &'a Response)> {
        let with_response = |task: TaskId| Some((task, results[task].outcome.response()?));
        if let Some(task) = self.failure {
            return with_response(task);
        }
        let only = results.only_task().and_then(with_response).filter(|_| status.is_success());
        if only.is_some_and(|(_, it)| it.ok && it.can_be_passed() && it.agrees != Some(false)) {
            return only;
        }
        // The client has waited too long, and needs the report to see what goes on without it.
        if status == StatusCode::GATEWAY_TIMEOUT && results.totals().unfinished > 0 {
            return None;
        }

        let (mut first, mut last_failure, mut has_success) = (None, None, false);
        candidates(results).filter_map(with_response).for_each(|found @ (task, response)| {
            let (ended, is_plain) = (results[task].ended, !response.looks_like_success());
            if response.can_be_passed() && response.ok {
                has_success = true;
                if response.agrees != Some(false) && first.is_none_or(|(at, _)| ended < at) {
                    first = Some((ended, found));
                }
            } else if response.can_be_passed()
                && last_failure.is_none_or(|(it, _)| (is_plain, ended) >= it)
            {
                last_failure = Some(((is_plain, ended), found));
            }
        });
        if status.is_success() && has_success {
            first.map(|it| it.1)
        } else {
            last_failure.map(|it| it.1)
        }
    }
}

fn candidates(results: &Results) -> impl Iterator<Item = TaskId> + Clone {
    results.with_role(results.answering_role())
}
