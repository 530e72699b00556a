//! Header and trailer lines.

use httparse::{EMPTY_HEADER, ParserConfig, Response, Status};

use super::error::{Error, MAX_HEADERS};
use super::lines;
use crate::proto::event::Fields;

/// More lines than this take the slow way.
const USUAL: usize = 32;

/// Calls `then` with the fields in `text`, which ends in a blank line.
pub fn parse<T>(text: &[u8], then: impl FnOnce(Fields) -> T) -> Result<T, Error> {
    if let Ok(Status::Complete((_, fields))) =
        httparse::parse_headers(text, &mut [EMPTY_HEADER; USUAL])
    {
        return Ok(then(Fields(fields)));
    }

    let (text, mut slots) = (as_response(text), vec![EMPTY_HEADER; MAX_HEADERS]);
    let mut response = Response::new(&mut slots);
    let parsed = ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .parse_response(&mut response, &text);

    match parsed {
        Ok(Status::Complete(_)) => Ok(then(Fields(response.headers))),
        Err(httparse::Error::TooManyHeaders) => Err(Error::TooLarge),
        _ => Err(Error::Header),
    }
}

/// httparse is lenient only with a whole response. This makes one, in which each line ends in a bare
/// LF, and a folded value stands on one line (RFC 9112, section 5.2).
fn as_response(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::from("HTTP/1.1 200");
    let mut in_value = false;

    for line in text.split_inclusive(|&byte| byte == b'\n').map(lines::content) {
        if in_value && matches!(line, [b' ' | b'\t', ..]) {
            out.truncate(out.trim_ascii_end().len());
            out.push(b' ');
            out.extend_from_slice(line.trim_ascii_start());
        } else {
            in_value = line.contains(&b':');
            out.push(b'\n');
            out.extend_from_slice(line);
        }
    }
    out.push(b'\n');
    out
}
