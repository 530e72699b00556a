//! The `raw` format: one server's response, as it came.

use futures_util::FutureExt;
use http::StatusCode;

use super::answer::{self, Format, Needs, Results, Sliced};
use super::output::Output;
use crate::engine::{Ledger, Reply, TaskId};
use crate::proto::{Head, Header};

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

    fn can_show(&self, results: Results) -> bool {
        self.chosen(results).is_some()
    }

    fn relays(&self, results: Results) -> Option<TaskId> {
        self.chosen(results).map(|(task, _)| task)
    }

    fn head(&self, results: Results) -> Head {
        let Some((task, reply)) = self.chosen(results) else { return Head::default() };
        let hidden = results.ledger[task].hidden;
        let mut head = Head { relayed: true, ..reply.head.clone() };
        if reply.belies_failure() {
            head.status =
                if results.status.is_success() { StatusCode::BAD_GATEWAY } else { results.status };
            head.headers.retain(|header| !header.is_any(OF_SUCCESS));
        } else if !self.is_for_grpc && reply.is_failed_call() {
            head.status = reply.meaning();
        }
        if head.status != reply.head.status {
            head.reason = head.status.canonical_reason().unwrap_or_default().as_bytes().into();
        }
        // A status in the head must end the stream, which nginx does only for a known length.
        if reply.grpc.is_some() && head.trailers.is_none() && reply.body.is_empty() {
            head.headers.retain(|header| !header.is("content-length"));
            head.headers.push(Header::fixed("Content-Length", "0"));
        }
        if hidden {
            head.trailers = None;
            head.headers = [Header::fixed("Content-Length", "0")].into_iter().collect();
            head.reason = head.status.canonical_reason().unwrap_or_default().as_bytes().into();
        }

        // A server's word on caching holds, unless its response only stands in for a better one.
        let is_only = !hidden && candidates(results.ledger).all(|it| it == task);
        if !(is_only || reply.ok) || reply.belies_failure() {
            head.headers.retain(|header| !header.is("cache-control"));
            head.headers.push(answer::forbid_storing());
        }
        head
    }

    fn render<'a>(&'a self, results: Results<'a>, out: &'a mut Output) -> Sliced<'a> {
        async move {
            let shown = self.chosen(results).filter(|&(task, _)| !results.ledger[task].hidden);
            if let Some((_, Reply { body, .. })) = shown {
                out.share(body.share(body));
            }
        }
        .boxed_local()
    }
}

impl Raw {
    /// The first success if the requirement is met. Otherwise the last failure, and of those
    /// rather one whose status says that it is a failure.
    fn chosen<'a>(&self, Results { ledger, status }: Results<'a>) -> Option<(TaskId, &'a Reply)> {
        let with_reply = |task: TaskId| Some((task, ledger[task].outcome.reply()?));
        if let Some(task) = self.failure {
            return with_reply(task);
        }
        // The client has waited too long, and needs the report to see what goes on without it.
        if status == StatusCode::GATEWAY_TIMEOUT && ledger.totals().unfinished > 0 {
            return None;
        }

        let replies = candidates(ledger).filter_map(with_reply);
        let replies = replies.filter(|(_, reply)| reply.can_be_passed());
        let ended = |&(task, _): &(TaskId, &Reply)| ledger[task].ended;
        let mut successes = replies.clone().filter(|(_, reply)| reply.ok).peekable();
        if status.is_success() && successes.peek().is_some() {
            return successes.filter(|(_, reply)| reply.agrees != Some(false)).min_by_key(ended);
        }
        let failures = replies.filter(|(_, reply)| !reply.ok);
        failures.max_by_key(|failure| (!failure.1.belies_failure(), ended(failure)))
    }
}

fn candidates(ledger: &Ledger) -> impl Iterator<Item = TaskId> + Clone {
    ledger.with_role(ledger.answering_role())
}
