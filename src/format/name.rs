//! The values of `fanout_format`.

use super::answer::Format;
use super::bodies::KeyedBodies;
use super::html::Html;
use super::jq::Jq;
use super::merge::Merge;
use super::ndjson::Ndjson;
use super::prometheus::Prometheus;
use super::raw::Raw;
use super::report::{Detail, Report};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    Json,
    Ndjson,
    Bodies,
    Merge,
    Raw,
    Prometheus,
    Html,
    Jq,
}

impl Name {
    pub const ALL: [(&str, Self); 8] = [
        ("json", Self::Json),
        ("ndjson", Self::Ndjson),
        ("bodies", Self::Bodies),
        ("merge", Self::Merge),
        ("raw", Self::Raw),
        ("prometheus", Self::Prometheus),
        ("html", Self::Html),
        ("jq", Self::Jq),
    ];

    pub fn as_str(self) -> &'static str {
        Self::ALL.iter().find(|(_, name)| *name == self).map_or("", |(text, _)| text)
    }

    /// Whether the answer is made of the bodies of the successes, and of nothing else.
    pub fn joins_bodies(self) -> bool {
        matches!(self, Self::Bodies | Self::Merge | Self::Prometheus)
    }

    pub fn format(self, detail: Detail) -> Box<dyn Format> {
        match self {
            Self::Json => Box::new(Report(detail)),
            Self::Ndjson => Box::new(Ndjson(detail)),
            Self::Bodies => Box::new(KeyedBodies),
            Self::Merge => Box::new(Merge),
            Self::Raw => Box::new(Raw::default()),
            Self::Prometheus => Box::new(Prometheus),
            Self::Html => Box::new(Html),
            Self::Jq => Box::new(Jq::default()),
        }
    }
}
