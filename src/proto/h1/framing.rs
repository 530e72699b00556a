//! Where a body ends (RFC 9112, sections 6.3 and 7.1).

use httparse::Status;

use super::error::Error;
use crate::proto::headers::Header;
use crate::proto::response::Fields;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

/// Returns the framing, and whether the server will close the connection. Ambiguous framing is
/// refused, because the rest of the body could be mistaken for the next response.
#[inline(always)]
pub fn of(fields: Fields, has_body: bool) -> Result<(Framing, bool), Error> {
    // `length` is `Some(None)` once a value is invalid, or differs from another.
    let (mut length, mut is_chunked, mut closes) = (None, false, false);
    for field in fields.iter() {
        if field.is("content-length") {
            let new = decimal(field.value).or_else(|| repeated(field));
            length = Some(new.filter(|_| length.is_none_or(|old| old == new)));
        } else if field.is("transfer-encoding") {
            if is_chunked || !field.value.eq_ignore_ascii_case(b"chunked") {
                return Err(Error::TransferEncoding);
            }
            is_chunked = true;
        }
        closes |= field.closes();
    }

    let framing = match (is_chunked, length) {
        (true, Some(_)) => return Err(Error::TransferEncoding),
        _ if !has_body => Framing::Length(0),
        (true, None) => Framing::Chunked,
        (false, None) => Framing::UntilClose,
        (false, Some(length)) => Framing::Length(length.ok_or(Error::ContentLength)?),
    };
    Ok((framing, closes))
}

/// Reads a length that a proxy has repeated, as in `5, 5`.
#[cold]
fn repeated(field: Header) -> Option<u64> {
    field.elements().map(decimal).reduce(|one, other| one.filter(|_| one == other))?
}

fn decimal(digits: &[u8]) -> Option<u64> {
    let append = |number: u64, &digit| {
        number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
    };
    digits.iter().try_fold(0, append).filter(|_| !digits.is_empty())
}

/// Reads the line that begins a chunk.
pub fn chunk_size(mut line: &[u8]) -> Result<u64, Error> {
    // httparse counts leading zeros against its sixteen digits, and reads no digit at all as 0.
    while matches!(line, [b'0', next, ..] if next.is_ascii_hexdigit()) {
        line = &line[1..];
    }
    match httparse::parse_chunk_size(line) {
        Ok(Status::Complete((_, size))) if line[0].is_ascii_hexdigit() => Ok(size),
        _ => Err(Error::Chunk),
    }
}
