//! Where a body ends (RFC 9112, sections 6.3 and 7.1).

use httparse::Status;

use super::error::Error;
use crate::proto::event::Fields;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

/// What could be read in two ways is refused: the rest would pass for the next response.
pub fn of(fields: Fields, has_body: bool) -> Result<Framing, Error> {
    let mut codings = fields.iter().filter(|field| field.is("transfer-encoding"));
    let mut lengths = (fields.iter().filter(|field| field.is("content-length")))
        .flat_map(|field| field.elements())
        .map(decimal);

    match (codings.next(), lengths.next()) {
        (Some(coding), length)
            if length.is_some()
                || codings.next().is_some()
                || !coding.value().eq_ignore_ascii_case(b"chunked") =>
        {
            Err(Error::TransferEncoding)
        }
        _ if !has_body => Ok(Framing::Length(0)),
        (Some(_), _) => Ok(Framing::Chunked),
        (None, None) => Ok(Framing::UntilClose),
        (None, Some(length)) => (length.filter(|_| lengths.all(|other| other == length)))
            .map(Framing::Length)
            .ok_or(Error::ContentLength),
    }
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
