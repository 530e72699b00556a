//! The values that directives take. Each error quotes the value.

use std::ops::RangeInclusive;
use std::time::Duration;

use http::HeaderName;

use crate::client::headers::is_reserved;
use crate::nginx::conf::{parse_size, parse_time};

pub fn invalid(text: &str, expected: &str) -> String {
    format!("invalid value \"{text}\": it must be {expected}")
}

pub fn count(text: &str) -> Result<usize, String> {
    within(text, 0..=i32::MAX as usize)
}

pub fn positive(text: &str) -> Result<usize, String> {
    within(text, 1..=i32::MAX as usize)
}

pub fn within(text: &str, range: RangeInclusive<usize>) -> Result<usize, String> {
    let number =
        text.parse().ok().filter(|number| range.contains(number) && !text.starts_with('+'));
    number.ok_or_else(|| {
        invalid(text, &format!("a number from {} to {}", range.start(), range.end()))
    })
}

pub fn time(text: &str) -> Result<Duration, String> {
    parse_time(text).ok_or_else(|| invalid(text, "a time"))
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    parse_time(text).filter(|time| !time.is_zero()).ok_or_else(|| invalid(text, "a time above 0"))
}

pub fn size(text: &str) -> Result<usize, String> {
    parse_size(text).filter(|&size| size > 0).ok_or_else(|| invalid(text, "a size above 0"))
}

pub fn flag(text: &str) -> Result<bool, String> {
    choice(text, &[("on", true), ("off", false)])
}

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        invalid(text, &format!("one of {}", names.join(", ")))
    })
}

/// A status, or a class of them such as `2xx`.
pub fn statuses(text: &str) -> Result<RangeInclusive<u16>, String> {
    match text.as_bytes() {
        [class @ b'1'..=b'5', b'x' | b'X', b'x' | b'X'] => {
            let first = u16::from(class - b'0') * 100;
            Ok(first..=first + 99)
        }
        _ => within(text, 100..=599)
            .map(|status| status as u16..=status as u16)
            .map_err(|_| invalid(text, "a status such as 404, or a class such as 2xx")),
    }
}

pub fn header_name(text: &str) -> Result<HeaderName, String> {
    text.parse().map_err(|_| invalid(text, "a header's name"))
}

/// A request header, with a value that may still hold variables.
pub fn header(name: &str, value: &str) -> Result<(HeaderName, String), String> {
    let parsed = header_name(name)?;
    if is_reserved(parsed.as_str()) && !value.is_empty() {
        return Err(format!("header \"{name}\" is set by the module"));
    }
    if http::HeaderValue::from_bytes(value.as_bytes()).is_err() {
        return Err(invalid(value, "free of control characters"));
    }
    Ok((parsed, value.to_owned()))
}

/// The name of a task or of a group of them.
pub fn name(text: &str) -> Result<String, String> {
    match text.is_empty() || text.contains(['/', ',', '$']) {
        true => Err(invalid(text, "a name, without \"/\", \",\" or \"$\"")),
        false => Ok(text.to_owned()),
    }
}

/// Splits `name=value`; a bare word has no value.
pub fn parameter(text: &str) -> (&str, Option<&str>) {
    text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)))
}

pub fn unknown(parameter: &str) -> String {
    format!("invalid parameter \"{parameter}\"")
}

/// Sets what may be given only once.
pub fn once<T>(slot: &mut Option<T>, value: T, source: &str) -> Result<(), String> {
    slot.replace(value).map_or(Ok(()), |_| Err(format!("duplicate \"{source}\"")))
}
