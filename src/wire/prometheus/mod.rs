//! The `prometheus` format: many servers' metrics as one exposition.

mod line;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashMap;

use indexmap::IndexMap;

use self::line::{Exposition, Line, Sample};
use crate::engine::Ledger;

const TASK_LABEL: &str = "fanout_task";
const UP: &str = "fanout_up";

/// Says why `body` is not an exposition.
pub fn check(body: &[u8]) -> Result<(), String> {
    Exposition::new(body)
        .and_then(|exposition| exposition.lines().try_for_each(|line| line.map(drop)))
        .map_err(|cause| format!("the body is not Prometheus text: {cause}"))
}

pub fn escape_label(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

/// Joins the successful bodies, which must have passed `check`, by family in first-seen order.
pub fn render(ledger: &Ledger) -> Vec<u8> {
    let scrapes: Vec<(String, Exposition)> = ledger
        .iter()
        .filter_map(|record| {
            let reply = record.outcome.reply().filter(|reply| reply.ok)?;
            Some((escape_label(&record.key), Exposition::new(&reply.body).ok()?))
        })
        .collect();

    let kinds = Kinds::of(scrapes.iter().map(|(_, exposition)| exposition));
    let mut families = IndexMap::<Cow<str>, Family>::new();

    for (task, exposition) in &scrapes {
        for line in exposition.lines().flatten() {
            match line {
                Line::Help { family, text } if kinds.family(&family) == family => {
                    families.entry(family).or_default().help.get_or_insert(text);
                }
                Line::Type { family, .. } if kinds.family(&family) == family => {
                    families.entry(family).or_default();
                }
                Line::Sample(sample) if !mimics_up(&sample) => {
                    let family = families.entry(kinds.family(sample.name).into()).or_default();
                    write_sample(&mut family.samples, &sample, task);
                }
                _ => {}
            }
        }
    }

    // A gateway further down has this family too, and its samples stay.
    let mut up = families.shift_remove(UP).unwrap_or_default();
    up.help = Some("Whether the task's metrics were gathered.");
    for record in ledger.iter() {
        let value = if record.outcome.succeeded() { "1" } else { "0" };
        let sample = Sample { name: UP, labels: Vec::new(), value, timestamp_ms: None };
        write_sample(&mut up.samples, &sample, &escape_label(&record.key));
    }
    families.insert(UP.into(), up);

    let mut out = String::new();
    for (name, family) in families {
        if let Some(help) = family.help {
            out.extend(["# HELP ", &name, " ", &escape_help(help), "\n"]);
        }
        if let Some(kind) = kinds.0.get(&name) {
            out.extend(["# TYPE ", &name, " ", kind, "\n"]);
        }
        out.push_str(&family.samples);
    }
    out.into_bytes()
}

#[derive(Default)]
struct Family<'a> {
    help: Option<&'a str>,
    samples: String,
}

/// The type of each family. Where servers disagree, the first that names one decides.
struct Kinds<'a>(HashMap<Cow<'a, str>, &'static str>);

impl<'a> Kinds<'a> {
    fn of(expositions: impl Iterator<Item = &'a Exposition<'a>>) -> Self {
        let mut kinds = HashMap::from([(UP.into(), "gauge")]);
        for (family, kind) in expositions.flat_map(Exposition::types) {
            let known = kinds.entry(family).or_insert(kind);
            if *known == "untyped" {
                *known = kind;
            }
        }
        Self(kinds)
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
    out.extend([sample.name, "{"]);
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
