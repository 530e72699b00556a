//! The `bodies` format: each task's body under its key, or `null` unless it succeeded with one.

use futures_util::FutureExt;

use super::answer::{Decision, Format, Needs, Sliced};
use super::output::Output;
use super::report;

pub struct KeyedBodies;

impl Format for KeyedBodies {
    fn needs(&self) -> Needs {
        Needs { body: true, json: true, ..Needs::default() }
    }

    fn can_show(&self, decision: Decision) -> bool {
        decision.status.is_success()
    }

    fn render<'a>(&'a self, decision: Decision<'a>, out: &'a mut Output) -> Sliced<'a> {
        async move {
            out.make_room(report::estimate(decision.results));
            out.put("{");
            for (index, task) in decision.results.iter().filter(|it| !it.hidden).enumerate() {
                out.field(if index == 0 { "" } else { "," }, &*task.key);
                match task.outcome.success().filter(|response| !response.body.is_empty()) {
                    Some(response) => report::write_body(out, response, [":", ":"]).await,
                    None => out.put(":null"),
                }
                out.pace(0).await;
            }
            out.put("}\n");
        }
        .boxed_local()
    }
}
