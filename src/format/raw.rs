//! The `raw` format: one server's response, as it came.

use futures_util::FutureExt;

use super::answer::{self, Format, Needs, Results, Sliced};
use super::output::Output;
use crate::engine::{Ledger, Reply};
use crate::proto::{Head, Header};

pub struct Raw;

impl Format for Raw {
    fn needs(&self) -> Needs {
        Needs { body: true, whole_head: true, verbatim: true, ..Needs::default() }
    }

    fn can_show(&self, results: Results) -> bool {
        chosen(results.ledger).is_some()
    }

    fn head(&self, results: Results) -> Head {
        let mut head = chosen(results.ledger).map(|reply| reply.head.clone()).unwrap_or_default();
        head.headers.retain(|header| !is_hidden(header));

        if !results.is_complete() {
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

/// The first success, or else the last response.
fn chosen(ledger: &Ledger) -> Option<&Reply> {
    let replies = ledger.iter().filter_map(|task| Some((task.ended, task.outcome.reply()?)));
    let first = replies.clone().filter(|(_, reply)| reply.ok).min_by_key(|&(ended, _)| ended);
    first.or_else(|| replies.max_by_key(|&(ended, _)| ended)).map(|(_, reply)| reply)
}

/// What `proxy_pass` hides too.
fn is_hidden(header: Header) -> bool {
    let is_accel = header.name().get(..8).is_some_and(|it| it.eq_ignore_ascii_case(b"x-accel-"));
    is_accel || header.is_any(&["date", "server"])
}
