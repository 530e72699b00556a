//! The `raw` format: one server's response, as it came.

use futures_util::FutureExt;

use super::answer::{self, Format, Needs, Results, Sliced};
use super::output::Output;
use crate::engine::{Ledger, Record, Reply, TaskId};
use crate::proto::{Head, Header};

/// With the task that `fanout_pass_status` has made the answer, if it has.
pub struct Raw(pub Option<TaskId>);

impl Format for Raw {
    fn needs(&self) -> Needs {
        Needs { body: true, whole_head: true, verbatim: true, ..Needs::default() }
    }

    fn can_show(&self, results: Results) -> bool {
        self.chosen(results).is_some()
    }

    fn relays<'a>(&self, results: Results<'a>) -> Option<&'a Record> {
        self.chosen(results).map(|(task, _)| task)
    }

    fn head(&self, results: Results) -> Head {
        let Some((task, reply)) = self.chosen(results) else { return Head::default() };
        let mut head = Head { relayed: true, ..reply.head.clone() };
        if task.hidden {
            head.headers = [Header::fixed("Content-Length", "0")].into_iter().collect();
            head.reason =
                reply.head.status.canonical_reason().unwrap_or_default().as_bytes().into();
        }

        // A server's word on caching holds, unless its response only stands in for a better one.
        let is_only = !task.hidden && candidates(results.ledger).all(|it| std::ptr::eq(it, task));
        if !(is_only || reply.ok && results.status.is_success()) {
            head.headers.retain(|header| !header.is("cache-control"));
            head.headers.push(answer::forbid_storing());
        }
        head
    }

    fn render<'a>(&'a self, results: Results<'a>, out: &'a mut Output) -> Sliced<'a> {
        async move {
            if let Some((_, Reply { body, .. })) = self.chosen(results).filter(|it| !it.0.hidden) {
                out.share(body.share(body));
            }
        }
        .boxed_local()
    }
}

impl Raw {
    /// The first success, or else the last response. Successes that had to agree and did not are
    /// no answer.
    fn chosen<'a>(
        &self,
        Results { ledger, status }: Results<'a>,
    ) -> Option<(&'a Record, &'a Reply)> {
        let with_reply = |task: &'a Record| Some((task, task.outcome.reply()?));
        if let Some(task) = self.0 {
            return with_reply(&ledger[task]);
        }

        let replies = candidates(ledger).filter_map(with_reply);
        let mut successes = replies.clone().filter(|(_, reply)| reply.ok).peekable();
        if successes.peek().is_none() {
            return replies.max_by_key(|(task, _)| task.ended);
        }
        let stands = |reply: &Reply| reply.agrees.is_none_or(|it| it && status.is_success());
        successes.filter(|(_, reply)| stands(reply)).min_by_key(|(task, _)| task.ended)
    }
}

fn candidates(ledger: &Ledger) -> impl Iterator<Item = &Record> + Clone {
    ledger.with_role(ledger.answering_role()).map(|task| &ledger[task])
}
