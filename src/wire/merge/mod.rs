//! The `merge` format: many JSON bodies as one.
//!
//! Objects merge by key, deeply; arrays are joined; otherwise the later value wins. Values are
//! copied as they were written, never decoded, so numbers keep their digits.

#[cfg(test)]
mod tests;

use std::borrow::Cow;

use indexmap::IndexMap;

use super::json;
use super::tokens::Tokens;
use crate::engine::Ledger;

/// How deeply a body may nest. This also bounds the recursion below.
pub const MAX_DEPTH: usize = 512;

/// Says why `body` cannot be merged. An empty one can: it adds nothing.
pub fn check(body: &[u8]) -> Result<(), String> {
    if body.is_empty() {
        return Ok(());
    }

    let value = json::parse(body).map_err(|error| format!("the body is not JSON: {error}"))?;
    if Tokens::new(value).deeper_than(MAX_DEPTH) {
        return Err(format!("the body is nested deeper than {MAX_DEPTH} levels"));
    }
    Ok(())
}

/// Merges the successful bodies, which must have passed `check`, in declared order.
pub fn render(ledger: &Ledger) -> Vec<u8> {
    let bodies: Vec<Node> = ledger
        .iter()
        .filter_map(|record| record.outcome.reply().filter(|reply| reply.ok))
        .filter_map(|reply| json::parse(&reply.body).ok())
        .map(|value| Node::read(&mut Tokens::new(value)))
        .collect();

    let mut out = Vec::new();
    write(&mut out, &bodies.iter().collect::<Vec<_>>());
    out.push(b'\n');
    out
}

/// A value, opened only as far as merging can reach: nothing inside an array ever changes.
enum Node<'a> {
    Object(Box<[(&'a str, Node<'a>)]>),
    Array(Tokens<'a>),
    Scalar(Tokens<'a>),
}

impl<'a> Node<'a> {
    fn read(tokens: &mut Tokens<'a>) -> Self {
        match tokens.peek() {
            Some("{") => {
                let mut members = Vec::new();
                while let Some(key) = tokens.find(|&token| token != "{" && token != ",") {
                    if key == "}" {
                        break;
                    }
                    let _colon = tokens.next();
                    members.push((key, Self::read(tokens)));
                }
                Self::Object(members.into())
            }
            Some("[") => Self::Array(tokens.value()),
            _ => Self::Scalar(tokens.value()),
        }
    }
}

/// Appends the merger of all the values that one place was given.
fn write(out: &mut Vec<u8>, values: &[&Node]) {
    // A value of another kind wipes out all before it, so only the last run of one kind counts.
    let same_kind = |a: &&Node, b: &&Node| std::mem::discriminant(*a) == std::mem::discriminant(*b);
    let run = values.chunk_by(same_kind).next_back().unwrap_or_default();

    match run.last() {
        Some(Node::Scalar(scalar)) => scalar.clone().write(out),
        Some(Node::Array(_)) => write_arrays(out, run),
        Some(Node::Object(_)) | None => write_objects(out, run),
    }
}

fn write_arrays(out: &mut Vec<u8>, arrays: &[&Node]) {
    out.push(b'[');
    for array in arrays {
        let Node::Array(tokens) = array else { continue };
        let mut elements = tokens.clone();
        let _bracket = elements.next();

        if elements.peek() != Some("]") {
            elements.write(out);
            out.pop();
            out.push(b',');
        }
    }
    close(out, b']');
}

fn write_objects(out: &mut Vec<u8>, objects: &[&Node]) {
    let mut merged = IndexMap::new();
    for object in objects {
        let Node::Object(members) = object else { continue };
        for (key, value) in members {
            let (_, values) = merged.entry(meaning(key)).or_insert((key, Vec::new()));
            values.push(value);
        }
    }

    out.push(b'{');
    for (key, values) in merged.values() {
        out.extend_from_slice(key.as_bytes());
        out.push(b':');
        write(out, values);
        out.push(b',');
    }
    close(out, b'}');
}

/// Puts `bracket` in place of the comma after the last element.
fn close(out: &mut Vec<u8>, bracket: u8) {
    if out.ends_with(b",") {
        out.pop();
    }
    out.push(bracket);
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
