//! JSON that passes through without being taken apart, so numbers and key order stay as they are.

use std::io::Write;

use serde::Serialize;
use serde::de::{Error, IgnoredAny};

use crate::engine::{Media, Reply};

/// The one JSON value in `bytes`, less a byte-order mark and the space around it.
pub fn parse(bytes: &[u8]) -> serde_json::Result<&str> {
    let text = std::str::from_utf8(without_bom(bytes)).map_err(Error::custom)?;
    // Asking for a `RawValue` would read the text twice.
    serde_json::from_str::<IgnoredAny>(text).map(|_| text.trim_ascii())
}

/// The body of `reply`, if it says that it is JSON and is. Only the first call reads it.
pub fn value(reply: &Reply) -> Option<&[u8]> {
    (reply.media == Media::Json && *reply.is_json.get_or_init(|| parse(&reply.body).is_ok()))
        .then(|| without_bom(&reply.body).trim_ascii())
}

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes)
}

/// Appends a string, a number or a plain structure of them.
pub fn write(out: &mut impl Write, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("plain values serialize into memory");
}
