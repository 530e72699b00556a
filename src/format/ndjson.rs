//! The `ndjson` format: a line for each task as it ends, and one for the whole.

use futures_util::FutureExt;
use http::StatusCode;

use super::answer::{self, Decision, Format, NDJSON, Needs, Sliced};
use super::output::Output;
use super::report::{self, Detail};
use crate::engine::Record;
use crate::proto::Head;

pub struct Ndjson(pub Detail);

impl Format for Ndjson {
    fn needs(&self) -> Needs {
        Needs { body: self.0.body, json: true, ..Needs::default() }
    }

    fn early_head(&self) -> Option<Head> {
        Some(head())
    }

    fn render_task<'a>(&'a self, task: &'a Record, out: &'a mut Output) -> Sliced<'a> {
        async move {
            out.is_of_lines = true;
            out.text_field(r#"{"name":"#, &*task.report_key());
            out.put(",");
            report::write_result(out, task, &self.0).await;
            out.put("\n");
        }
        .boxed_local()
    }

    fn render<'a>(&'a self, decision: Decision<'a>, out: &'a mut Output) -> Sliced<'a> {
        async move { write_last_line(out, decision) }.boxed_local()
    }
}

/// The real status is not known yet, so the last line has it.
pub fn head() -> Head {
    answer::head(StatusCode::OK, NDJSON, true)
}

pub fn write_last_line(out: &mut Output, decision: Decision) {
    out.field(r#"{"done":true,"status":"#, decision.status.as_u16());
    report::write_totals(out, decision.results.totals());
}
