//! The `merge` format: many JSON bodies as one.
//!
//! Objects merge by key, deeply; arrays are joined; otherwise the later value wins, though
//! never over a whole body. Values are copied as they were written, so numbers keep their digits.

use bytes::Bytes;
use futures_util::FutureExt;

use super::answer::{Check, Decision, Format, Needs, Sliced};
use super::error::Error;
use super::merger::Merger;
use super::output::Output;
use crate::engine::{Results, Role, TaskId};
use crate::json;
use crate::slices::{self, SLICE};

/// How deeply a body may nest. This also bounds the merger's recursion.
pub const MAX_DEPTH: usize = 512;

pub struct Merge;

impl Format for Merge {
    fn needs(&self) -> Needs {
        Needs { body: true, check: true, alike: true, ..Needs::default() }
    }

    /// Keeps the value without the space around it. An empty container keeps only its first bracket.
    fn check(&self, body: Bytes) -> Check {
        let check = async move {
            Ok(body.slice(match json::walk_for_depth(&body, &mut ()).await {
                Err(error) if error.is_end && is_blank(json::without_bom(&body)).await => 0..0,
                Err(error) => return Err(error.into()),
                Ok((_, depth)) if depth > MAX_DEPTH => return Err(Error::TooDeep(MAX_DEPTH)),
                Ok((value, 1)) if is_blank(&body[value.start + 1..value.end - 1]).await => {
                    value.start..value.start + 1
                }
                Ok((value, _)) => value,
            }))
        };
        check.boxed_local()
    }

    /// The first body that is not empty decides the kind of the answer. Optional tasks come last.
    fn conflicts(&self, results: &Results) -> Vec<(TaskId, Error)> {
        let tasks = results.with_role(Role::Required).chain(results.with_role(Role::Optional));
        let mut kinds =
            tasks.filter_map(|task| Some((task, BodyKind::of(&results[task].shown()?.body)?)));

        let Some((_, first)) = kinds.next() else { return Vec::new() };
        let error = |kind: BodyKind| Error::Kind { kind: kind.name(), first: first.name() };
        kinds.filter(|(_, kind)| *kind != first).map(|(task, kind)| (task, error(kind))).collect()
    }

    fn can_show(&self, decision: Decision) -> bool {
        decision.status.is_success()
    }

    fn render<'a>(&'a self, decision: Decision<'a>, out: &'a mut Output) -> Sliced<'a> {
        async move {
            let mut all = decision.results.iter().filter_map(|task| Some(&*task.shown()?.body));
            let mut bodies = all.clone().filter(|body| BodyKind::of(body).is_some()).peekable();

            if bodies.peek().is_none() {
                let bracket = all.find(|body| matches!(body, [b'[' | b'{']));
                return out.put(if bracket == Some(b"[") { "[]\n" } else { "{}\n" });
            }
            out.make_room(bodies.clone().map(<[u8]>::len).sum());
            match Merger::new(bodies).await {
                Ok(merger) => merger.write(out).await,
                Err(full) => out.fail(full),
            }
        }
        .boxed_local()
    }
}

async fn is_blank(text: &[u8]) -> bool {
    for part in text.chunks(SLICE) {
        if !part.trim_ascii_start().is_empty() {
            return false;
        }
        slices::spend(part.len()).await;
    }
    true
}

/// Two bodies of different kinds cannot be merged without losing one.
#[derive(Clone, Copy, PartialEq)]
enum BodyKind<'a> {
    Object,
    Array,
    Scalar(&'a [u8]),
}

impl<'a> BodyKind<'a> {
    /// Takes a body as `check` has cut it. Returns `None` for every form of an empty body.
    fn of(body: &'a [u8]) -> Option<Self> {
        match body {
            b"" | b"null" | b"\"\"" | b"{" | b"[" => None,
            [b'{', ..] => Some(Self::Object),
            [b'[', ..] => Some(Self::Array),
            scalar => Some(Self::Scalar(scalar)),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Object => "an object",
            Self::Array => "an array",
            Self::Scalar(_) => "a single value",
        }
    }
}
