//! How a value is written into a path, a query or a form, so that the server reads what it means.

use std::convert::Infallible;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode, percent_encode_byte};

use super::error::Error;
use super::template::{Around, Piece, Scope, Template};
use super::value::{Spelling, Value};

/// What a request target cannot hold, besides bytes above ASCII.
const UNFIT: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`');

/// What decoded text cannot hold in a path, and in a field of a query.
const IN_PATH: &AsciiSet = &UNFIT.add(b'%').add(b'?');
const IN_FIELD: &AsciiSet = &UNFIT.add(b'%').add(b'&').add(b'+').add(b';').add(b'=');

/// Everything that could mean something in a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn encode(out: &mut Vec<u8>, text: &[u8], set: &'static AsciiSet) {
    percent_encode(text, set).for_each(|part| out.extend_from_slice(part.as_bytes()));
}

/// Appends text that was written as a piece of a URL.
pub fn literal(uri: &mut Vec<u8>, text: &[u8]) {
    encode(uri, text, UNFIT);
}

/// Appends a URL from data, whose writer may have encoded all, some or none of it.
pub fn url(uri: &mut Vec<u8>, text: &[u8]) {
    keeping_escapes(uri, text, UNFIT);
}

/// Appends bytes that a client has encoded, unchanged but for `also` and what would end the target.
pub fn verbatim(uri: &mut Vec<u8>, text: &[u8], also: &[u8]) {
    for &byte in text {
        match byte.is_ascii_control() || b" #".contains(&byte) || also.contains(&byte) {
            true => uri.extend_from_slice(percent_encode_byte(byte).as_bytes()),
            false => uri.push(byte),
        }
    }
}

/// Appends a value to a URI.
pub fn in_uri(uri: &mut Vec<u8>, value: Value, around: Around) {
    const PATH: &AsciiSet = &UNFIT.add(b'?');
    const FIELD: &AsciiSet = &UNFIT.add(b'&');
    const FIELDS: &AsciiSet = &UNFIT.add(b'%');

    let Value { bytes, spelling } = value;
    let query = memchr::memchr(b'?', uri).map(|at| &uri[at + 1..]);

    match (query.map(|query| is_in_field(query, value, around)), spelling) {
        (_, Spelling::Item | Spelling::String | Spelling::Json | Spelling::Chunk) => {
            let Ok(()) = value.write_each::<Infallible>(uri, |uri, item| {
                encode(uri, item.bytes, RESERVED);
                Ok(())
            });
        }

        // In the path. An argument that is the whole URI may bring a query of its own.
        (None, Spelling::Decoded) => encode(uri, bytes, IN_PATH),
        (None, Spelling::Query) if !uri.is_empty() => keeping_escapes(uri, bytes, PATH),
        (None, Spelling::Argument) if !uri.is_empty() => {
            // A query can spell a space as `+`, which in a path is a plus.
            for (index, part) in bytes.split(|&byte| byte == b'+').enumerate() {
                uri.extend_from_slice(if index == 0 { b"" } else { b"%20" });
                keeping_escapes(uri, part, PATH);
            }
        }
        (None, Spelling::Text | Spelling::Header | Spelling::Query | Spelling::Argument) => {
            keeping_escapes(uri, bytes, UNFIT)
        }
        (None, Spelling::Uri | Spelling::Path) => verbatim(uri, bytes, b""),

        (Some(true), Spelling::Text | Spelling::Header) => keeping_escapes(uri, bytes, FIELD),
        (Some(true), _) => in_field(uri, value),

        // The value stands for whole fields, as `$args` does.
        (Some(false), Spelling::Text | Spelling::Header) => keeping_escapes(uri, bytes, UNFIT),
        (Some(false), Spelling::Decoded) => encode(uri, bytes, FIELDS),
        (Some(false), _) => verbatim(uri, bytes, b""),
    }
}

/// Renders an `application/x-www-form-urlencoded` body.
pub fn form(template: &Template, scope: &Scope) -> Result<Vec<u8>, Error> {
    template.render_with(scope, |form, value, around| {
        match is_in_field(form, value, around) {
            true => in_field(form, value),
            false => form.extend_from_slice(value.bytes),
        }
        Ok(())
    })
}

/// Appends a part of one field's name or value.
fn in_field(out: &mut Vec<u8>, Value { bytes, spelling }: Value) {
    match spelling {
        // A URI in a field is text like any other: its escapes must outlast the server's decoding.
        Spelling::Decoded | Spelling::Uri => encode(out, bytes, IN_FIELD),
        Spelling::Path => verbatim(out, bytes, b"&+;="),
        Spelling::Query | Spelling::Argument => verbatim(out, bytes, b"&"),
        _ => encode(out, bytes, RESERVED),
    }
}

/// Whether a value that follows `fields` is a part of one field, or stands for whole ones.
fn is_in_field(fields: &[u8], value: Value, around: Around) -> bool {
    let begun = fields.rsplit(|&byte| byte == b'&').next().unwrap_or_default();
    let rest = match around.after {
        [Piece::Text(text), ..] => text.split('&').next().unwrap_or_default(),
        _ => "",
    };

    // As in `a=1$more`, where the operator has set `$more` to `&b=2`.
    let is_value = matches!(around.before, [.., Piece::Text(text)] if text.ends_with('='));
    let adds_fields =
        value.spelling == Spelling::Text && value.bytes.starts_with(b"&") && !is_value;

    !adds_fields && (begun.contains(&b'=') || rest.contains('='))
}

/// Appends text that may hold escapes, and also a `%` that begins none.
fn keeping_escapes(uri: &mut Vec<u8>, text: &[u8], set: &'static AsciiSet) {
    for (index, part) in text.split(|&byte| byte == b'%').enumerate() {
        if index > 0 {
            let hex = part.get(..2).is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit));
            uri.extend_from_slice(if hex { b"%" } else { b"%25" });
        }
        encode(uri, part, set);
    }
}
