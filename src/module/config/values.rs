//! The values that directives take.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::error::Error;
use crate::location::Script;
use crate::nginx::conf::{Conf, parse_offset, parse_size, parse_time};
use crate::program::Program;
use crate::proto::{Header, Protocol};
use crate::request::headers::RESERVED;

pub fn invalid(text: &str, expected: &str) -> Error {
    Error::Value { text: text.into(), expected: expected.into() }
}

pub fn count(text: &str) -> Result<usize, Error> {
    within(text, 0..=i32::MAX as usize)
}

pub fn positive(text: &str) -> Result<usize, Error> {
    within(text, 1..=i32::MAX as usize)
}

pub fn within(text: &str, range: RangeInclusive<usize>) -> Result<usize, Error> {
    let number =
        text.parse().ok().filter(|number| range.contains(number) && !text.starts_with('+'));
    number.ok_or_else(|| {
        invalid(text, &format!("a number from {} to {}", range.start(), range.end()))
    })
}

pub fn percent(text: &str, range: RangeInclusive<usize>) -> Result<usize, Error> {
    let expected = format!("a share from {}% to {}%", range.start(), range.end());
    let number = text.strip_suffix('%').and_then(|it| within(it, range).ok());
    number.ok_or_else(|| invalid(text, &expected))
}

pub fn time(text: &str) -> Result<Duration, Error> {
    parse_time(text).ok_or_else(|| invalid(text, "a time"))
}

pub fn timeout(text: &str) -> Result<Duration, Error> {
    parse_time(text).filter(|time| !time.is_zero()).ok_or_else(|| invalid(text, "a time above 0"))
}

/// Parses a rate as `limit_req_zone` writes it, and returns the time between two attempts.
pub fn rate_interval(text: &str) -> Result<Option<Duration>, Error> {
    let interval = |(count, unit)| {
        let period = Duration::from_secs(choice(unit, &[("s", 1), ("m", 60)]).ok()?);
        Some(period / within(count, 1..=10_000_000).ok()? as u32)
    };
    let expected = "off, or a rate such as 10r/s or 30r/m";
    let parse = || text.split_once("r/").and_then(interval).ok_or_else(|| invalid(text, expected));
    (text != "off").then(parse).transpose()
}

pub fn size(text: &str) -> Result<usize, Error> {
    parse_size(text).filter(|&size| size > 0).ok_or_else(|| invalid(text, "a size above 0"))
}

/// Unlike `size`, this accepts gigabytes, as the `max_size` of a cache does.
pub fn disk_size(text: &str) -> Result<u64, Error> {
    parse_offset(text).filter(|&size| size > 0).ok_or_else(|| invalid(text, "a size above 0"))
}

pub fn cache_size(text: &str) -> Result<usize, Error> {
    let size = parse_offset(text).filter(|size| (64 << 10..=1 << 40).contains(size));
    size.and_then(|it| it.try_into().ok()).ok_or_else(|| invalid(text, "a size from 64k to 1024g"))
}

pub fn flag(text: &str) -> Result<bool, Error> {
    choice(text, &[("on", true), ("off", false)])
}

pub fn http_version(text: &str) -> Result<Protocol, Error> {
    choice(text, &[("1.1", Protocol::Http1), ("2", Protocol::Http2)])
}

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, Error> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        invalid(text, &format!("one of {}", names.join(", ")))
    })
}

/// Parses a status, or a class of them such as `2xx`.
pub fn statuses(text: &str) -> Result<RangeInclusive<u16>, Error> {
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

pub fn header_name(text: &str) -> Result<Header<'_>, Error> {
    Header::new(text.as_bytes(), b"").map_err(|_| invalid(text, "a header's name"))
}

/// Checks a request header, whose value may still hold variables.
pub fn header(name: &str, value: &str) -> Result<(String, String), Error> {
    if header_name(name)?.is_any(RESERVED) && !value.is_empty() {
        return Err(Error::ReservedHeader(name.into()));
    }
    if Header::new(name.as_bytes(), value.as_bytes()).is_err() {
        return Err(invalid(value, "free of control characters"));
    }
    Ok((name.to_owned(), value.to_owned()))
}

/// Checks the name of a task or of a group of them.
pub fn name(text: &str) -> Result<String, Error> {
    match text.is_empty() || text.contains(['/', ',', '$']) {
        true => Err(invalid(text, "a name, without \"/\", \",\" or \"$\"")),
        false => Ok(text.to_owned()),
    }
}

/// Compiles a jq program, which is given as text or as `file=path`.
pub fn script(text: &str, conf: &Conf) -> Result<Script, Error> {
    let program = match text.strip_prefix("file=") {
        None => Program::compile(text)?,
        Some(path) => {
            let compile = || Ok(Program::compile(&conf.read_file(path)?)?);
            compile().map_err(|error: Error| Error::File(path.into(), error.into()))?
        }
    };
    Ok(Script { program: program.into(), position: conf.position().0 })
}

pub fn script_or_off(text: &str, conf: &Conf) -> Result<Option<Script>, Error> {
    (text != "off").then(|| script(text, conf)).transpose()
}

/// Splits `name=value`; a bare word has no value.
pub fn parameter(text: &str) -> (&str, Option<&str>) {
    text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)))
}

/// Stores a value that may be given only once. `source` names it in the error.
pub fn once<T>(slot: &mut Option<T>, value: T, source: &str) -> Result<(), Error> {
    slot.replace(value).map_or(Ok(()), |_| Err(Error::Duplicate(source.into())))
}
