//! Header and trailer lines.

use httparse::{EMPTY_HEADER, ParserConfig, Response, Status};

use super::error::{Error, MAX_HEADERS};
use super::lines;
use crate::ascii;
use crate::proto::headers::{Header, unusual_in_name, unusual_in_value};
use crate::proto::response::{FieldList, Fields};

/// Reads lines that are written as nearly every server writes them, up to a blank one. Returns their
/// size, or `None` if any is written otherwise or has not come yet.
#[inline(always)]
pub fn parse_usual<'a>(text: &'a [u8], fields: &mut FieldList<'a>) -> Option<usize> {
    let mut rest = text;
    while !rest.starts_with(b"\r\n") {
        let (line, more) = rest.split_at_checked(ascii::find(rest, 0, unusual_in_value) + 2)?;
        let (name, tail) = line.split_at_checked(ascii::find(rest, 0, unusual_in_name))?;
        let [b':', b' ', value @ .., b'\r', b'\n'] = tail else { return None };
        if name.is_empty() || matches!(value, [b' ', ..] | [.., b' ']) {
            return None;
        }
        fields.push(Header { name, value });
        rest = more;
    }
    (fields.len() <= MAX_HEADERS).then_some(text.len() - rest.len() + 2)
}

/// Calls `then` with the fields in `text`, which ends in a blank line.
pub fn parse<T>(text: &[u8], then: impl FnOnce(Fields) -> T) -> Result<T, Error> {
    let mut usual = FieldList::new();
    if parse_usual(text, &mut usual).is_some() {
        return Ok(then(Fields(&usual)));
    }

    let (text, mut slots) =
        (as_response(text), vec![EMPTY_HEADER; MAX_HEADERS.min(text.len() / 2)]);
    let mut response = Response::new(&mut slots);
    let parsed = ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .parse_response(&mut response, &text);

    match parsed {
        Ok(Status::Complete(_)) => {
            let fields = response.headers.iter();
            let fields = fields.map(|it| Header { name: it.name.as_bytes(), value: it.value });
            Ok(then(Fields(&Vec::from_iter(fields))))
        }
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
