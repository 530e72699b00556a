//! Checking and writing JSON text.

use std::io::Write;

use serde::Serialize;
use serde::de::{Error, IgnoredAny};

/// The one JSON value in `bytes`, less a byte-order mark and the space around it.
pub fn parse(bytes: &[u8]) -> serde_json::Result<&str> {
    let text = std::str::from_utf8(without_bom(bytes)).map_err(Error::custom)?;
    // Asking for a `RawValue` would read the text twice.
    serde_json::from_str::<IgnoredAny>(text).map(|_| text.trim_ascii())
}

/// What `parse` returns, for bytes that it has accepted.
pub fn trim(bytes: &[u8]) -> &[u8] {
    without_bom(bytes).trim_ascii()
}

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes)
}

/// Appends a string, a number or a plain structure of them.
pub fn write(out: &mut impl Write, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("plain values serialize into memory");
}

/// Appends the inside of a string: `text` with its escapes, and no quotes around it.
pub fn write_escaped(out: &mut Vec<u8>, text: &str) {
    let start = out.len();
    write(out, text);
    out.pop();
    out.remove(start);
}
