//! A call in the forms that hyper takes and makes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Request};
use hyper::client::conn::http1::Builder;
use hyper::rt::{Read, ReadBufCursor, Write};

use super::headers::FANOUT_DEPTH;
use super::response::classify;
use super::{Call, Payload};
use crate::engine::Failure;

pub(super) fn whole(call: &Call, depth: &HeaderValue) -> Result<Request<Payload>, Failure> {
    let mut request = Request::new(call.body.clone());
    *request.method_mut() = call.method.clone();
    *request.uri_mut() = call.path.clone().into();

    for (name, value) in call.headers.iter().cloned().chain([(FANOUT_DEPTH, depth.clone())]) {
        let full = |_| Failure::invalid("too many request headers");
        request.headers_mut().try_append(name, value).map_err(full)?;
    }
    Ok(request)
}

/// As much of a call as hyper must know to read its response.
pub(super) fn outline(call: &Call) -> Request<Payload> {
    let mut request = Request::default();
    *request.method_mut() = call.method.clone();

    for (name, value) in call.headers.iter().filter(|(name, _)| name == CONNECTION) {
        request.headers_mut().append(name, value.clone());
    }
    request
}

/// The bytes that hyper sends for a small request.
pub(super) fn encode(builder: &Builder, request: Request<Payload>) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let handshake = builder.handshake(Paper(&mut bytes)).now_or_never();
    let (mut sender, mut driver) = handshake.expect("a handshake does no I/O").map_err(classify)?;

    // Only a failure makes either of them ready.
    let response = sender.send_request(request);
    let written = (&mut driver).now_or_never().transpose();
    response.now_or_never().transpose().and(written).map_err(classify)?;
    drop(driver);
    Ok(bytes)
}

/// A stream that takes everything and never answers.
struct Paper<'a>(&'a mut Vec<u8>);

impl Read for Paper<'_> {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context, _: ReadBufCursor) -> Poll<io::Result<()>> {
        Poll::Pending
    }
}

impl Write for Paper<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
