//! The `merge` format: many JSON bodies as one.
//!
//! Objects merge by key, deeply; arrays are joined; otherwise the later value wins, though
//! never over a whole body. Values are copied as they were written, so numbers keep their digits.

use futures_util::FutureExt;

use super::answer::{Check, Decision, Format, Needs, Sliced};
use super::error::Error;
use super::merger::Merger;
use super::output::Output;
use crate::engine::{Results, Role, TaskId};
use crate::json::{self, Visitor};

/// How deeply a body may nest. This also bounds the merger's recursion.
pub const MAX_DEPTH: usize = 512;

pub struct Merge;

impl Format for Merge {
    fn needs(&self) -> Needs {
        Needs { body: true, check: true, alike: true, ..Needs::default() }
    }

    /// Keeps the value without the space around it, and of an empty container its first bracket.
    fn check<'a>(&self, body: &'a [u8]) -> Check<'a> {
        let check = async move {
            let mut depth = Depth { body, now: 0, most: 0, values: 0 };
            match json::walk(body, &mut depth).await {
                Err(error) if error.is_end && depth.values == 0 => Ok(0..0),
                Err(error) => Err(error.into()),
                Ok(_) if depth.most > MAX_DEPTH => Err(Error::TooDeep(MAX_DEPTH)),
                Ok(value) if depth.most == 1 && depth.values == 1 => {
                    Ok(value.start..value.start + 1)
                }
                Ok(value) => Ok(value),
            }
        };
        check.boxed_local()
    }

    /// The first body that adds anything says what the answer is. Optional tasks come last.
    fn conflicts(&self, results: &Results) -> Vec<(TaskId, Error)> {
        let tasks = results.with_role(Role::Required).chain(results.with_role(Role::Optional));
        let mut kinds =
            tasks.filter_map(|task| Some((task, Kind::of(&results[task].shown()?.body)?)));

        let Some((_, first)) = kinds.next() else { return Vec::new() };
        let error = |kind: Kind| Error::Kind { kind: kind.name(), first: first.name() };
        kinds.filter(|(_, kind)| *kind != first).map(|(task, kind)| (task, error(kind))).collect()
    }

    fn can_show(&self, decision: Decision) -> bool {
        decision.status.is_success()
    }

    fn render<'a>(&'a self, decision: Decision<'a>, out: &'a mut Output) -> Sliced<'a> {
        async move {
            let all = decision.results.iter().filter_map(|task| Some(&*task.shown()?.body));
            let mut bodies = all.clone().filter(|body| Kind::of(body).is_some()).peekable();

            if bodies.peek().is_none() {
                let bracket = all.into_iter().find(|body| matches!(body, [b'[' | b'{']));
                return out.put(if bracket == Some(b"[") { "[]\n" } else { "{}\n" });
            }
            match Merger::new(bodies).await {
                Ok(merger) => merger.write(out).await,
                Err(full) => out.fail(full),
            }
        }
        .boxed_local()
    }
}

struct Depth<'a> {
    body: &'a [u8],
    /// The values that are open.
    now: usize,
    /// The most containers that were.
    most: usize,
    values: usize,
}

impl Visitor for Depth<'_> {
    const COST: usize = 2;

    fn begin(&mut self, at: usize) {
        self.most = self.most.max(self.now + usize::from(matches!(self.body[at], b'[' | b'{')));
        self.now += 1;
        self.values += 1;
    }

    fn end(&mut self, _: usize) {
        self.now -= 1;
    }
}

/// What a whole body is. Two that differ in this cannot be merged without losing one.
#[derive(Clone, Copy, PartialEq)]
enum Kind<'a> {
    Object,
    Array,
    Scalar(&'a [u8]),
}

impl<'a> Kind<'a> {
    /// Of what the check has kept. None for a body that is empty in any spelling.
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
