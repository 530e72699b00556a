//! The `prometheus` format: many servers' metrics as one exposition.

use futures_util::FutureExt;

use super::answer::{Check, Decision, Format, Needs, PROMETHEUS, Sliced};
use super::error::Error;
use super::exposition::{Exposition, ParsedLine, Sample};
use super::families::{Families, UP, cost};
use super::output::Output;
use crate::engine::Results;
use crate::proto::Head;
use crate::slices;

const TASK_LABEL: &str = "fanout_task";

pub struct Prometheus;

impl Format for Prometheus {
    fn needs(&self) -> Needs {
        Needs { body: true, check: true, ..Needs::default() }
    }

    fn check<'a>(&self, body: &'a [u8]) -> Check<'a> {
        let check = async {
            let scrape = Exposition::new(body);
            for ((_, text), line) in scrape.lines().zip(1..) {
                // Finding a long line may have taken as long as reading it will.
                slices::spend(cost(text)).await;
                scrape.read(text).map_err(|cause| Error::Sample { cause, line })?;
                slices::spend(cost(text)).await;
            }
            Ok(0..body.len())
        };
        check.boxed_local()
    }

    fn can_show(&self, decision: Decision) -> bool {
        decision.status.is_success()
    }

    fn head(&self, decision: Decision) -> Head {
        decision.head(PROMETHEUS)
    }

    fn render<'a>(&'a self, decision: Decision<'a>, out: &'a mut Output) -> Sliced<'a> {
        join(decision.results, out).boxed_local()
    }
}

pub fn escape_label(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

/// Joins the successful bodies, which must have passed `check`, by family in first-seen order.
async fn join(results: &Results, out: &mut Output) {
    let (tasks, scrapes): (Vec<_>, Vec<_>) = (results.iter())
        .filter_map(|task| Some((&task.key, task.shown()?)))
        .map(|(key, response)| (escape_label(key), Exposition::new(&response.body)))
        .unzip();
    let families = match Families::new(&scrapes).await {
        Ok(families) => families,
        Err(full) => return out.fail(full),
    };

    for &family in families.order() {
        let name = families.name(family);
        let help = families.help(family).and_then(|span| {
            let scrape = &scrapes[span.scrape as usize];
            scrape.metadata(scrape.lines_in(span.place()).next()?.1)
        });
        let help = match help {
            _ if name == UP.as_bytes() => Some("Whether the task's metrics were gathered."),
            Some(ParsedLine::Help { text, .. }) => Some(text),
            _ => None,
        };

        if let Some(help) = help {
            out.put([b"# HELP ", name, b" "].concat());
            write_escaped(out, help, b"\"").await;
            out.put("\n");
        }
        if let Some(kind) = families.kind(family) {
            out.put([b"# TYPE ", name, b" ", kind.as_bytes(), b"\n"].concat());
        }
        out.pace(cost(name)).await;

        for span in families.samples(family) {
            let (scrape, task) = (&scrapes[span.scrape as usize], &tasks[span.scrape as usize]);
            for (_, line) in scrape.lines_in(span.place()) {
                out.pace(cost(line)).await;
                let Ok(Some(ParsedLine::Sample(sample))) = scrape.read(line) else { continue };
                if !mimics_up(&sample) {
                    write_sample(out, &sample, task).await;
                }
            }
        }
    }

    // `UP` is the last family, so these lines follow its samples from any gateway further down.
    for record in results.iter() {
        let value = if record.outcome.succeeded() { "1" } else { "0" };
        let sample = Sample { name: UP.into(), labels: Vec::new(), value, timestamp_ms: None };
        write_sample(out, &sample, &escape_label(&record.key)).await;
    }
}

/// Whether a server's sample could pass for the `fanout_up` that is written here about that server.
fn mimics_up(sample: &Sample) -> bool {
    sample.name == UP && sample.labels.iter().all(|(_, value)| value.is_empty())
}

async fn write_sample(out: &mut Output, sample: &Sample<'_>, task: &str) {
    out.put(&*sample.name);
    out.put("{");
    for (name, value) in &sample.labels {
        // Prometheus renames a clashing label in the same way, once for each level of a tree.
        if name.trim_start_matches("exported_") == TASK_LABEL {
            out.put("exported_");
        }
        out.put(&**name);
        out.put("=\"");
        write_escaped(out, value, b"\\\"").await;
        out.put("\",");
    }
    for text in [TASK_LABEL, "=\"", task, "\"} ", sample.value] {
        out.put(text);
    }

    if let Some(timestamp) = sample.timestamp_ms {
        out.field(" ", timestamp);
    }
    out.put("\n");
    out.pace(0).await;
}

/// Writes text with only valid escapes. An escaped quote becomes `quote`, because help text has
/// none outside OpenMetrics. The scraper takes a stray backslash or a line break literally.
async fn write_escaped(out: &mut Output, text: &str, quote: &[u8]) {
    let mut text = text.as_bytes();
    while let Some(at) = memchr::memchr2(b'\\', b'\n', text) {
        let (escape, size) = match text[at..] {
            [b'\\', b'"', ..] => (quote, 2),
            [b'\\', b'\\' | b'n', ..] => (&text[at..at + 2], 2),
            [b'\\', ..] => (&br"\\"[..], 1),
            _ => (&br"\n"[..], 1),
        };
        out.put(&text[..at]);
        out.put(escape);
        text = &text[at + size..];
        out.pace(16).await;
    }
    out.put(text);
}
