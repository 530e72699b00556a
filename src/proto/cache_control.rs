//! Reads the headers that tell caches what they may do (RFC 9111).

use super::headers::{Header, Headers};

pub const NAME: &str = "Cache-Control";

/// With any of these directives, a shared cache may not give a response to another client.
pub const RESTRICTIONS: [&str; 3] = ["private", "no-cache", "no-store"];

pub fn is_restricted(headers: &Headers) -> bool {
    RESTRICTIONS.iter().any(|name| directive(headers, name).is_some())
}

/// Returns the argument of a directive, which is empty if it has none.
pub fn directive<'a>(headers: &'a Headers, name: &str) -> Option<&'a [u8]> {
    let mut all = elements(headers, NAME).map(split);
    all.find(|(own, _)| own.eq_ignore_ascii_case(name.as_bytes())).map(|(_, argument)| argument)
}

/// Returns the seconds of a directive such as `max-age`. An argument that is not a number counts as 0.
pub fn seconds(headers: &Headers, name: &str) -> Option<u32> {
    let text = directive(headers, name)?;
    let quoted = text.strip_prefix(b"\"").and_then(|text| text.strip_suffix(b"\""));
    Some(number(quoted.unwrap_or(text)).unwrap_or(0))
}

/// Returns the seconds of the `Age` header. It is ignored if it is not a number.
pub fn age(headers: &Headers) -> u32 {
    elements(headers, "age").next().and_then(number).unwrap_or(0)
}

/// As the RFC asks, a number that is too large counts as a very large one.
fn number(digits: &[u8]) -> Option<u32> {
    let is_number = !digits.is_empty() && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| String::from_utf8_lossy(digits).parse().unwrap_or(u32::MAX))
}

/// Splits a directive into its name and its argument.
pub fn split(directive: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = directive.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

/// Lists the elements of all the lines that have this `name`.
pub fn elements<'a>(headers: &'a Headers, name: &'static str) -> impl Iterator<Item = &'a [u8]> {
    let lines = headers.iter().filter(move |header| header.is(name));
    lines.flat_map(Header::elements).filter(|element| !element.is_empty())
}
