//! Writes values into a JSON body, so that no value changes the body's shape.

use super::error::Error;
use super::template::{Around, Piece, Scope, Template};
use super::value::{Spelling, Value};
use crate::json;

/// The state of the JSON syntax at the end of the text so far.
#[derive(Default)]
struct JsonPosition {
    /// This many bytes of the text have been scanned.
    read: usize,
    in_string: bool,
    escaped: bool,
    /// The brackets that are open.
    open: Vec<u8>,
}

pub fn render(template: &Template, scope: &Scope) -> Result<Vec<u8>, Error> {
    let mut position = JsonPosition::default();

    template.render_values(scope, |out, value, Around { after: rest, .. }| {
        position.advance(&out[position.read..]);

        if position.in_string || !stands_alone(out, rest, position.open.is_empty()) {
            value.write_each(out, |out, it| {
                with_text(it, |_, text| json::write_escaped(out, text.as_bytes()))
            })?;
        } else if value.spelling == Spelling::Chunk {
            // Each member is written as it would be for a request of its own.
            out.push(b'[');
            value.write_each(out, |out, it| write_value(out, it, Some(b'{'), false))?;
            out.push(b']');
        } else {
            let only = is_only(out, rest);
            write_value(out, value, position.open.last().copied(), only)?;
        }
        position.read = out.len();
        Ok(())
    })
}

/// Writes a whole JSON value. See `is_bare` for the last two arguments.
fn write_value(
    out: &mut Vec<u8>,
    value: Value,
    within: Option<u8>,
    only: bool,
) -> Result<(), Error> {
    with_text(value, |value, text| {
        if is_bare(value, within, only) {
            out.extend_from_slice(value.bytes);
        } else if within.is_none() && value.spelling != Spelling::String {
            // A whole body that is not JSON gets no quotes: it is for a server that ignores the type.
            json::write_escaped(out, text.as_bytes());
        } else {
            json::write(out, text);
        }
    })
}

/// Decodes a value, and passes it to `write` if it is UTF-8.
fn with_text(value: Value, write: impl FnOnce(Value, &str)) -> Result<(), Error> {
    let value = Value { bytes: &value.data(), ..value };
    std::str::from_utf8(value.bytes).map(|text| write(value, text)).or(Err(Error::BodyValue))
}

/// Returns true if a whole JSON value belongs between `before` and `rest`.
fn stands_alone(before: &[u8], rest: &[Piece], at_top: bool) -> bool {
    let next = match rest {
        [] => None,
        [Piece::Text(text)] => text.trim_ascii_start().bytes().next(),
        [Piece::Text(text), ..] => text.trim_ascii_start().bytes().next().or(Some(b'$')),
        [Piece::Slot(_), ..] => Some(b'$'),
    };
    match (before.trim_ascii_end().last(), next) {
        (None, None) => true,
        (Some(b':' | b'[' | b','), Some(b',' | b']' | b'}')) => !at_top,
        _ => false,
    }
}

/// Returns true if the value is the only thing in its array.
fn is_only(before: &[u8], rest: &[Piece]) -> bool {
    let closes =
        matches!(rest, [Piece::Text(text), ..] if text.trim_ascii_start().starts_with(']'));
    closes && before.trim_ascii_end().ends_with(b"[")
}

/// Returns true if a value is written without quotes. `within` is the innermost open bracket, and
/// `only` says whether the value is alone in an array.
fn is_bare(Value { bytes, spelling }: Value, within: Option<u8>, only: bool) -> bool {
    match (spelling, within) {
        (Spelling::Json, _) => true,
        (Spelling::String, _) => {
            let is_digit = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_digit);
            let first = bytes.strip_prefix(b"-").unwrap_or(bytes).first();
            is_digit(first) && is_digit(bytes.last()) && json::is_valid(bytes)
        }
        (_, None) => json::is_valid(bytes),
        // Without quotes, a client's text can bring numbers and literals, but no member.
        _ if bytes.contains(&b'"') => false,
        _ if bytes.trim_ascii().is_empty() => only,
        (_, Some(b'[')) => json::is_valid(&[b"[", bytes, b"]"].concat()),
        _ => json::is_valid(bytes),
    }
}

impl JsonPosition {
    fn advance(&mut self, text: &[u8]) {
        for &byte in text {
            match byte {
                _ if std::mem::take(&mut self.escaped) => {}
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.escaped = byte == b'\\',
                b'{' | b'[' => self.open.push(byte),
                b'}' | b']' => _ = self.open.pop(),
                _ => {}
            }
        }
    }
}
