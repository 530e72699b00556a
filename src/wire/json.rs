//! JSON that passes through without being taken apart, so numbers and key order stay as they are.

use std::io::Write;

use serde::Serialize;
use serde_json::value::RawValue;

/// The one JSON value in `bytes`, less a byte-order mark and the space around it.
pub fn parse(bytes: &[u8]) -> serde_json::Result<&RawValue> {
    serde_json::from_slice(bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes))
}

/// Appends `value` on one line. In valid JSON a line break can only be space between tokens.
pub fn embed(out: &mut Vec<u8>, value: &RawValue) {
    for line in value.get().split('\n').flat_map(|line| line.split('\r')) {
        out.extend_from_slice(line.as_bytes());
    }
}

/// Appends a string, a number or a plain structure of them.
pub fn write(out: &mut impl Write, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("plain values serialize into memory");
}
