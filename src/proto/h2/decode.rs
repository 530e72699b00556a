//! The parts of a response, as the events that HTTP/1 makes.

use bytes::Bytes;
use http::HeaderMap;
use http::response::Parts;
use hyper::body::{Body, Frame};

use crate::proto::h1::{self, MAX_HEAD, MAX_HEADERS};
use crate::proto::headers::Header;
use crate::proto::response::{Fields, ParsedHead, ResponseEvent};

/// hyper closes the whole connection if a head is much larger than this limit. So the limit is well
/// above `MAX_HEAD`, which fails only one stream.
pub const MAX_HEADER_LIST: u32 = 8 * MAX_HEAD as u32;

/// Emits the head. The caller passes each frame of `body` to `decode_frame`.
pub fn decode_head<E: From<h1::Error>>(
    head: &Parts,
    body: &impl Body,
    emit: &mut impl FnMut(ResponseEvent) -> Result<(), E>,
) -> Result<(), E> {
    emit(ResponseEvent::Head(ParsedHead {
        version: "2",
        status: head.status,
        fields: Fields(&fields(&head.headers)?),
        length: if body.is_end_stream() { Some(0) } else { body.size_hint().exact() },
        reason: head.status.canonical_reason().unwrap_or_default().as_bytes(),
    }))
}

pub fn decode_frame<E: From<h1::Error>>(
    frame: &Frame<Bytes>,
    emit: &mut impl FnMut(ResponseEvent) -> Result<(), E>,
) -> Result<(), E> {
    match (frame.data_ref(), frame.trailers_ref()) {
        (Some(data), _) if !data.is_empty() => emit(ResponseEvent::Chunk(data)),
        (_, Some(trailers)) => emit(ResponseEvent::Trailers(Fields(&fields(trailers)?))),
        _ => Ok(()),
    }
}

/// Lists the headers, and applies the same limits as for HTTP/1.
fn fields(headers: &HeaderMap) -> Result<Vec<Header<'_>>, h1::Error> {
    let (mut fields, mut size) = (Vec::with_capacity(headers.len()), 0);
    for (name, value) in headers {
        let (name, value) = (name.as_str().as_bytes(), value.as_bytes().trim_ascii());
        size += name.len() + value.len() + ": \r\n".len();
        fields.push(Header { name, value });
    }
    let fits = size <= MAX_HEAD && fields.len() <= MAX_HEADERS;
    fits.then_some(fields).ok_or(h1::Error::TooLarge)
}
