//! The `merge` format: many JSON bodies as one.
//!
//! Objects merge by key, deeply; arrays are joined; otherwise the later value wins, though
//! never over a whole body. Values are copied as they were written, so numbers keep their digits.

use std::borrow::Cow;

use futures_util::FutureExt;
use indexmap::IndexMap;

use super::answer::{Format, Needs, Results, Sliced};
use super::error::Error;
use super::output::Output;
use crate::engine::{Ledger, Role, TaskId};
use crate::json::{self, Tokens};

/// How deeply a body may nest. This also bounds the recursion below.
pub const MAX_DEPTH: usize = 512;

pub struct Merge;

impl Format for Merge {
    fn needs(&self) -> Needs {
        Needs { body: true, alike: true, ..Needs::default() }
    }

    fn check<'a>(&self, body: &'a [u8]) -> Option<Sliced<'a, Result<(), Error>>> {
        let check = async {
            match Tokens::new(json::parse(body)?).deeper_than(MAX_DEPTH) {
                true => Err(Error::TooDeep(MAX_DEPTH)),
                false => Ok(()),
            }
        };
        (!json::trim(body).is_empty()).then(|| check.boxed_local())
    }

    /// The first body that adds anything says what the answer is. Optional tasks come last.
    fn misfits(&self, ledger: &Ledger) -> Vec<(TaskId, Error)> {
        let tasks = ledger.with_role(Role::Required).chain(ledger.with_role(Role::Optional));
        let mut kinds =
            tasks.filter_map(|task| Some((task, Kind::of(&ledger[task].outcome.success()?.body)?)));

        let Some((_, first)) = kinds.next() else { return Vec::new() };
        let error = |kind: Kind| Error::Kind { kind: kind.name(), first: first.name() };
        kinds.filter(|(_, kind)| *kind != first).map(|(task, kind)| (task, error(kind))).collect()
    }

    fn can_show(&self, results: Results) -> bool {
        results.status.is_success()
    }

    fn render<'a>(&'a self, results: Results<'a>, out: &'a mut Output) -> Sliced<'a> {
        async move {
            let all = results.ledger.iter().filter_map(|task| task.outcome.success());
            let all = all.map(|reply| json::trim(&reply.body));

            let mut bodies = Vec::new();
            for body in all.clone().filter(|body| Kind::of(body).is_some()) {
                let text = std::str::from_utf8(body).expect("the body was checked");
                bodies.push(read(&mut Tokens::new(text), out).await);
            }

            let mut brackets = all.filter_map(|body| body.first().filter(|it| b"[{".contains(it)));
            if bodies.is_empty() && brackets.next() == Some(&b'[') {
                bodies.push(Node::Array(""));
            }
            write(out, &bodies.iter().collect::<Vec<_>>()).await;
            out.put("\n");
        }
        .boxed_local()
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
    /// None for a body that is empty in any spelling.
    fn of(body: &'a [u8]) -> Option<Self> {
        match json::trim(body) {
            b"" | b"null" | b"\"\"" => None,
            [b'{', inside @ .., _] => (!inside.trim_ascii().is_empty()).then_some(Self::Object),
            [b'[', inside @ .., _] => (!inside.trim_ascii().is_empty()).then_some(Self::Array),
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

/// A value, opened only as far as merging can reach: nothing inside an array ever changes.
enum Node<'a> {
    Object(Box<[(&'a str, Node<'a>)]>),
    /// What stands between the brackets.
    Array(&'a str),
    Scalar(&'a str),
}

/// Reading a token costs about as much as writing this many bytes, beyond its own.
const TOKEN: usize = 8;

/// Reads one value. Nothing is written to `out`; it only paces the work.
async fn read<'a>(tokens: &mut Tokens<'a>, out: &mut Output) -> Node<'a> {
    let first = tokens.next().expect("the body was checked");
    out.pace(TOKEN + first.len()).await;

    match first {
        "{" => Box::pin(read_object(tokens, out)).await,
        "[" => read_array(tokens, out).await,
        scalar => Node::Scalar(scalar),
    }
}

async fn read_object<'a>(tokens: &mut Tokens<'a>, out: &mut Output) -> Node<'a> {
    let mut members = Vec::new();
    while let Some(key) = tokens.find(|&token| token != ",").filter(|&token| token != "}") {
        let _colon = tokens.next();
        members.push((key, read(tokens, out).await));
    }
    Node::Object(members.into())
}

async fn read_array<'a>(tokens: &mut Tokens<'a>, out: &mut Output) -> Node<'a> {
    let (text, mut open) = (tokens.rest(), 1);
    while open > 0 {
        let token = tokens.next().expect("the body was checked");
        open = open + usize::from(token == "[") - usize::from(token == "]");
        out.pace(TOKEN + token.len()).await;
    }
    Node::Array(text[..text.len() - tokens.rest().len() - 1].trim_ascii())
}

/// Appends the merger of all the values that one place was given.
async fn write(out: &mut Output, values: &[&Node<'_>]) {
    // A value of another kind wipes out all before it, so only the last run of one kind counts.
    let same_kind = |a: &&Node, b: &&Node| std::mem::discriminant(*a) == std::mem::discriminant(*b);
    let run = values.chunk_by(same_kind).next_back().unwrap_or_default();

    match run.last() {
        Some(Node::Scalar(scalar)) => out.put(scalar),
        Some(Node::Array(_)) => write_arrays(out, run).await,
        Some(Node::Object(_)) | None => Box::pin(write_objects(out, run)).await,
    }
    out.pace(TOKEN).await;
}

async fn write_arrays(out: &mut Output, arrays: &[&Node<'_>]) {
    let filled = arrays.iter().filter_map(|array| match array {
        Node::Array(elements) if !elements.is_empty() => Some(elements),
        _ => None,
    });

    out.put("[");
    for (index, elements) in filled.enumerate() {
        out.put(if index == 0 { "" } else { "," });
        for token in Tokens::new(elements) {
            out.put(token);
            out.pace(TOKEN).await;
        }
    }
    out.put("]");
}

async fn write_objects(out: &mut Output, objects: &[&Node<'_>]) {
    let mut merged = IndexMap::new();
    for object in objects {
        let Node::Object(members) = object else { continue };
        for (key, value) in members {
            let (_, values) = merged.entry(meaning(key)).or_insert((key, Vec::new()));
            values.push(value);
            out.pace(8 * TOKEN + key.len()).await;
        }
    }

    out.put("{");
    for (index, (key, values)) in merged.into_values().enumerate() {
        out.put(if index == 0 { "" } else { "," });
        out.put(key);
        out.put(":");
        write(out, &values).await;
    }
    out.put("}");
}

/// The text that a quoted key stands for. Half a surrogate pair is no text, so a key with one is
/// known by its spelling.
fn meaning(key: &str) -> Result<Cow<'_, str>, &str> {
    if key.contains('\\') {
        serde_json::from_str(key).map_err(|_| key)
    } else {
        Ok(key[1..key.len() - 1].into())
    }
}
