//! The `raw` format: one server's response, as it came.

use futures_util::FutureExt;

use super::answer::{self, Format, Needs, Results, Sliced};
use super::output::Output;
use crate::engine::{Ledger, Record, Reply};
use crate::proto::Head;

pub struct Raw;

impl Format for Raw {
    fn needs(&self) -> Needs {
        Needs { body: true, whole_head: true, verbatim: true, ..Needs::default() }
    }

    fn can_show(&self, results: Results) -> bool {
        chosen(results.ledger).is_some()
    }

    fn head(&self, results: Results) -> Head {
        let Some(reply) = chosen(results.ledger) else { return Head::default() };
        let mut head = Head { relayed: true, ..reply.head.clone() };

        // A server's word on caching holds, unless its response only stands in for a better one.
        let is_only = candidates(results.ledger).nth(1).is_none();
        if !(is_only || reply.ok && results.status.is_success()) {
            head.headers.retain(|header| !header.is("cache-control"));
            head.headers.push(answer::forbid_storing());
        }
        head
    }

    fn render<'a>(&'a self, results: Results<'a>, out: &'a mut Output) -> Sliced<'a> {
        async move {
            if let Some(Reply { body, .. }) = chosen(results.ledger) {
                out.share(body.share(body));
            }
        }
        .boxed_local()
    }
}

fn candidates(ledger: &Ledger) -> impl Iterator<Item = &Record> + Clone {
    ledger.with_role(ledger.answering_role()).map(|task| &ledger[task])
}

/// The first success, or else the last response.
fn chosen(ledger: &Ledger) -> Option<&Reply> {
    let replies = candidates(ledger).filter_map(|task| Some((task.ended, task.outcome.reply()?)));
    let first = replies.clone().filter(|(_, reply)| reply.ok).min_by_key(|&(ended, _)| ended);
    first.or_else(|| replies.max_by_key(|&(ended, _)| ended)).map(|(_, reply)| reply)
}
