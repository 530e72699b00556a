//! Turns a request into a gRPC call.

use bytes::Bytes;

use super::error::Error;
use super::prepared::Draft;
use crate::proto::{Header, grpc};

/// Unless the body `is_framed` already, it is the call's one message.
pub fn call(draft: Draft, is_framed: bool) -> Result<Draft, Error> {
    let Draft { mut headers, mut body, .. } = draft;

    let is_other_type = |it: Header| it.is("content-type") && !grpc::is_content_type(it.value());
    headers.retain(|header| !is_other_type(header) && !header.is("te"));
    if headers.get("content-type").is_none() {
        headers.push(Header::trusted("Content-Type", grpc::CONTENT_TYPE));
    }
    headers.push(Header::trusted("TE", "trailers"));

    if !is_framed {
        let size = body.len().try_into().or(Err(Error::LongMessage))?;
        body.prepend(Bytes::copy_from_slice(&grpc::prefix(size)));
    }
    Ok(Draft { headers, body, ..draft })
}
