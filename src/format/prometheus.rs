//! The `prometheus` format: many servers' metrics as one exposition.

use std::borrow::Cow;
use std::collections::HashMap;

use futures_util::FutureExt;
use indexmap::IndexMap;

use super::answer::{Format, Needs, PROMETHEUS, Results, Sliced};
use super::error::Error;
use super::exposition::{Exposition, Line, Sample};
use super::output::Output;
use crate::engine::{Ledger, Slices};
use crate::proto::Head;

const TASK_LABEL: &str = "fanout_task";
pub const UP: &str = "fanout_up";

pub struct Prometheus;

impl Format for Prometheus {
    fn needs(&self) -> Needs {
        Needs { body: true, ..Needs::default() }
    }

    fn check<'a>(&self, body: &'a [u8]) -> Option<Sliced<'a, Result<(), Error>>> {
        let check = async {
            let mut slices = Slices::default();
            for (size, line) in Exposition::new(body).lines() {
                line?;
                slices.spend(size).await;
            }
            Ok(())
        };
        Some(check.boxed_local())
    }

    fn can_show(&self, results: Results) -> bool {
        results.status.is_success()
    }

    fn head(&self, results: Results) -> Head {
        results.head(PROMETHEUS)
    }

    fn render<'a>(&'a self, results: Results<'a>, out: &'a mut Output) -> Sliced<'a> {
        join(results.ledger, out).boxed_local()
    }
}

pub fn escape_label(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

/// Joins the successful bodies, which must have passed `check`, by family in first-seen order.
async fn join(ledger: &Ledger, out: &mut Output) {
    let (mut scrapes, mut kinds) = (Vec::new(), Kinds::new());
    for task in ledger.iter() {
        let Some(reply) = task.outcome.success() else { continue };
        let exposition = Exposition::new(&reply.body);

        for (size, declared) in exposition.types() {
            if let Some((family, kind)) = declared {
                kinds.declare(family, kind);
            }
            out.pace(size).await;
        }
        scrapes.push((escape_label(&task.key), exposition));
    }

    let mut families = IndexMap::<Cow<str>, Family>::new();
    for (task, exposition) in &scrapes {
        for (size, line) in exposition.lines() {
            match line.ok().flatten() {
                Some(Line::Help { family, text }) if kinds.family(&family) == family => {
                    families.entry(family).or_default().help.get_or_insert(text);
                }
                Some(Line::Type { family, .. }) if kinds.family(&family) == family => {
                    families.entry(family).or_default();
                }
                Some(Line::Sample(sample)) if !mimics_up(&sample) => {
                    let family = match sample.name {
                        Cow::Borrowed(name) => kinds.family(name).into(),
                        Cow::Owned(ref name) => kinds.family(name).to_owned().into(),
                    };
                    let family = families.entry(family).or_default();
                    write_sample(&mut family.samples, &sample, task);
                }
                _ => {}
            }
            out.pace(size + task.len()).await;
        }
    }

    // A gateway further down has this family too, and its samples stay.
    let mut up = families.shift_remove(UP).unwrap_or_default();
    up.help = Some("Whether the task's metrics were gathered.");
    for record in ledger.iter() {
        let value = if record.outcome.succeeded() { "1" } else { "0" };
        let sample = Sample { name: UP.into(), labels: Vec::new(), value, timestamp_ms: None };
        write_sample(&mut up.samples, &sample, &escape_label(&record.key));
    }
    families.insert(UP.into(), up);

    for (name, family) in families {
        if let Some(help) = family.help {
            out.put(["# HELP ", &name, " ", &escape_help(help), "\n"].concat());
        }
        if let Some(kind) = kinds.0.get(&name) {
            out.put(["# TYPE ", &name, " ", kind, "\n"].concat());
        }
        out.share(family.samples.into());
        out.pace(0).await;
    }
}

#[derive(Default)]
struct Family<'a> {
    help: Option<&'a str>,
    samples: String,
}

/// The type of each family. Where servers disagree, the first that names one decides.
struct Kinds<'a>(HashMap<Cow<'a, str>, &'static str>);

impl<'a> Kinds<'a> {
    fn new() -> Self {
        Self(HashMap::from([(UP.into(), "gauge")]))
    }

    fn declare(&mut self, family: Cow<'a, str>, kind: &'static str) {
        let known = self.0.entry(family).or_insert(kind);
        if *known == "untyped" {
            *known = kind;
        }
    }

    /// The family of the samples called `name`.
    fn family<'n>(&self, name: &'n str) -> &'n str {
        let Some((stem, suffix)) = name.rsplit_once('_') else { return name };
        match (suffix, self.0.get(stem).copied()) {
            ("bucket", Some("histogram")) => stem,
            ("sum" | "count", Some("histogram" | "summary")) => stem,
            _ => name,
        }
    }
}

/// Whether a server's sample could pass for the `fanout_up` that is written here about that server.
fn mimics_up(sample: &Sample) -> bool {
    sample.name == UP && sample.labels.iter().all(|(_, value)| value.is_empty())
}

fn write_sample(out: &mut String, sample: &Sample, task: &str) {
    out.extend([&sample.name, "{"]);
    for (name, value) in &sample.labels {
        // As Prometheus does when a target's label clashes with its own, at each level of a tree.
        if name.trim_start_matches("exported_") == TASK_LABEL {
            out.push_str("exported_");
        }
        out.extend([name, "=\"", value, "\","]);
    }
    out.extend([TASK_LABEL, "=\"", task, "\"} ", sample.value]);

    if let Some(timestamp) = sample.timestamp_ms {
        out.extend([" ", &timestamp.to_string()]);
    }
    out.push('\n');
}

/// Leaves only the two escapes that help text may have. OpenMetrics also escapes quotes, and some
/// servers escape nothing.
fn escape_help(text: &str) -> String {
    let mend = |part: &str| part.replace("\\\"", "\"").replace('\\', r"\\").replace(r"\\n", r"\n");
    text.split(r"\\").map(mend).collect::<Vec<_>>().join(r"\\")
}
