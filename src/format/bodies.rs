//! The `bodies` format: each task's body under its key, and `null` where it has none or did not
//! succeed.

use futures_util::FutureExt;

use super::answer::{Format, Needs, Results, Sliced};
use super::output::Output;
use super::report;

pub struct Bodies;

impl Format for Bodies {
    fn needs(&self) -> Needs {
        Needs { body: true, json: true, ..Needs::default() }
    }

    fn can_show(&self, results: Results) -> bool {
        results.status.is_success()
    }

    fn render<'a>(&'a self, results: Results<'a>, out: &'a mut Output) -> Sliced<'a> {
        async move {
            out.text.reserve(report::estimate(results.ledger));
            out.put("{");
            for (index, task) in results.ledger.iter().filter(|it| !it.hidden).enumerate() {
                out.field(if index == 0 { "" } else { "," }, &*task.key);
                match task.outcome.success().filter(|reply| !reply.body.is_empty()) {
                    Some(reply) => report::write_body(out, reply, [":", ":"]).await,
                    None => out.put(":null"),
                }
                out.pace(0).await;
            }
            out.put("}\n");
        }
        .boxed_local()
    }
}
