//! The `prometheus` format: many servers' metrics as one exposition.

use bytes::Bytes;
use futures_util::FutureExt;

use super::answer::{Check, Decision, Format, Needs, PROMETHEUS, Sliced};
use super::exposition::{Exposition, Metadata};
use super::families::{Families, first_tidy_line, sample_name};
use super::output::Output;
use super::table::LOOKUP;
use super::tidy::{self, TASK_LABEL, UP};
use crate::engine::Results;
use crate::proto::Head;

/// Lines are written for about this many bytes between two chances to pause.
const STEP: usize = 8 * 1024;

pub struct Prometheus;

impl Format for Prometheus {
    fn needs(&self) -> Needs {
        Needs { body: true, check: true, ..Needs::default() }
    }

    fn check(&self, body: Bytes) -> Check {
        tidy::tidy(body).boxed_local()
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
    let label = |key: &str| format!(",{TASK_LABEL}=\"{}\"", escape_label(key));
    let (labels, scrapes): (Vec<_>, Vec<_>) = (results.iter())
        .filter_map(|task| Some((label(&task.key), Exposition::new(&task.shown()?.body))))
        .unzip();
    let families = match Families::new(&scrapes).await {
        Ok(families) => families,
        Err(full) => return out.fail(full),
    };
    // A label adds about half to a sample.
    out.make_room(scrapes.iter().map(|scrape| scrape.text.len() * 3 / 2).sum());

    for &family in families.order() {
        let name = families.name(family);
        let help = families.help(family).and_then(|span| {
            let scrape = &scrapes[span.scrape as usize];
            scrape.metadata(&scrape.text[span.place()])
        });
        let help = match help {
            _ if name == UP.as_bytes() => Some("Whether the task's metrics were gathered."),
            Some(Metadata::Help { text, .. }) => Some(text),
            _ => None,
        };

        if let Some(help) = help {
            [b"# HELP ", name, b" "].iter().for_each(|text| out.put(text));
            let mut rest = help.as_bytes();
            while !rest.is_empty() {
                rest = tidy::write_escaped(&mut out.text, rest, b"\"");
                out.pace(0).await;
            }
            out.put("\n");
        }
        if let Some(kind) = families.kind(family) {
            [b"# TYPE ", name, b" ", kind.as_bytes(), b"\n"].iter().for_each(|text| out.put(text));
        }
        out.pace(LOOKUP).await;

        for span in families.samples(family) {
            let scrape = span.scrape as usize;
            let mut samples = &scrapes[scrape].text[span.place()];
            while !samples.is_empty() {
                samples = write_samples(out, samples, &labels[scrape]);
                out.pace(0).await;
            }
        }
    }

    // `UP` is the last family, so these lines follow its samples from any gateway further down.
    for record in results.iter() {
        let sample = format!("{UP} {}\n", u8::from(record.outcome.succeeded()));
        write_samples(out, sample.as_bytes(), &label(&record.key));
        out.pace(LOOKUP).await;
    }
}

/// Writes some tidy `samples` with one more `label`, which begins with a comma. Returns the others.
fn write_samples<'a>(out: &mut Output, mut samples: &'a [u8], label: &str) -> &'a [u8] {
    let enough = out.text.len() + STEP;
    while !samples.is_empty() && out.text.len() < enough {
        let line;
        (line, samples) = samples.split_at(first_tidy_line(samples).len());
        if let Some(brace) = memchr::memrchr(b'}', line) {
            out.put(line[..brace].strip_suffix(b",").unwrap_or(&line[..brace]));
            out.put(label);
            out.put(&line[brace..]);
        } else {
            let (name, rest) = line.split_at(sample_name(line).len());
            [name, b"{", &label.as_bytes()[1..], b"}", rest].iter().for_each(|text| out.put(text));
        }
    }
    samples
}
