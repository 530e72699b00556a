//! The `raw` format: one server's response, as it came.

use futures_util::FutureExt;

use super::answer::{self, Format, Needs, Results, Sliced};
use super::output::Output;
use crate::engine::{Arrival, Ledger, Reply, TaskId};
use crate::proto::{Head, Header};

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
        if !self.is_for_grpc && reply.is_failed_call() {
            head.status = reply.meaning();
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
        if !(is_only || reply.ok && results.status.is_success()) {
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
    /// The first success, or else the last response. Successes that had to agree and did not are
    /// no answer.
    fn chosen<'a>(&self, Results { ledger, status }: Results<'a>) -> Option<(TaskId, &'a Reply)> {
        let with_reply = |task: TaskId| Some((task, ledger[task].outcome.reply()?));
        if let Some(task) = self.failure {
            return with_reply(task);
        }

        let replies = candidates(ledger).filter_map(with_reply);
        let replies = replies.filter(|(_, reply)| reply.arrival != Arrival::Dropped);
        let ended = |&(task, _): &(TaskId, &Reply)| ledger[task].ended;
        let mut successes = replies.clone().filter(|(_, reply)| reply.ok).peekable();
        if successes.peek().is_none() {
            return replies.max_by_key(ended);
        }
        let stands = |reply: &Reply| reply.agrees.is_none_or(|it| it && status.is_success());
        successes.filter(|(_, reply)| stands(reply)).min_by_key(ended)
    }
}

fn candidates(ledger: &Ledger) -> impl Iterator<Item = TaskId> + Clone {
    ledger.with_role(ledger.answering_role())
}
