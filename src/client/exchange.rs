//! One request and its response.
//!
//! hyper is on a stream only while it has work there. Its 27 KiB of buffers then go to the next
//! response while they are still in the processor's cache, and a waiting task holds none.

use std::borrow::Cow;
use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;

use hyper::client::conn::http1;

use super::codec::Codec;
use super::response::{MAX_HEAD, MAX_HEADERS};
use super::tap::Traffic;
use super::{Call, Options, Stream, request};
use crate::engine::{Cause, Failure, Replay, Reply};

/// A request with no more body than this goes ahead, as bytes. A larger one needs hyper throughout,
/// since its server may answer before it has read it all.
const SMALL_BODY: u64 = 4096;

pub(super) struct Http<S: Stream> {
    builder: http1::Builder,
    /// Always a muted one, so no request can follow it to another server.
    spare: Cell<Option<Box<Codec<S>>>>,
}

/// The reply, with the stream if it can carry another request.
type Exchanged<S> = Result<(Reply, Option<S>), (Failure, Traffic)>;

impl<S: Stream> Http<S> {
    pub fn new() -> Self {
        let mut builder = http1::Builder::new();
        builder
            .title_case_headers(true)
            .max_buf_size(MAX_HEAD)
            .max_headers(MAX_HEADERS)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true);
        Self { builder, spare: Cell::new(None) }
    }

    pub async fn exchange(
        &self,
        mut stream: S,
        call: &Call,
        options: &Options<'_>,
    ) -> Exchanged<S> {
        let ahead = call.body.len() <= SMALL_BODY;
        if ahead {
            let bytes = self.encoded(call, options).map_err(|it| (it, Traffic::default()))?;
            send(&mut stream, &bytes).await?;
            poll_fn(|cx| stream.poll_readable(cx)).await;
        }
        // Boxed, so that waiting tasks do not carry room for it.
        Box::pin(self.converse(stream, ahead, call, options)).await
    }

    fn encoded<'a>(&self, call: &'a Call, options: &Options) -> Result<Cow<'a, [u8]>, Failure> {
        let encode = || request::encode(&self.builder, request::whole(call, options.depth)?);
        // A call may serve requests of any depth, and keeps the bytes for the usual one.
        if options.is_nested() {
            return encode().map(Cow::Owned);
        }
        let bytes = match call.encoded.get() {
            Some(bytes) => bytes,
            None => encode().map(|bytes| call.encoded.get_or_init(|| bytes))?,
        };
        Ok(bytes.into())
    }

    async fn converse(
        &self,
        stream: S,
        ahead: bool,
        call: &Call,
        options: &Options<'_>,
    ) -> Exchanged<S> {
        let spare = ahead.then(|| self.spare.take()).flatten();
        let mut codec = spare.unwrap_or_else(|| Codec::new(&self.builder, ahead));
        codec.tap.plug(stream);

        let request = match ahead {
            true => request::outline(call),
            false => request::whole(call, options.depth).map_err(|it| (it, Traffic::default()))?,
        };
        let reply = codec.converse(request, &options.reading).await;
        let idle = reply.is_ok() && codec.is_idle();

        let (stream, traffic) = codec.tap.unplug();
        let reusable = idle && !traffic.blocked && !traffic.head.old;
        if reusable && ahead {
            self.spare.set(Some(codec));
        }
        Ok((reply.map_err(|failure| (failure, traffic))?, reusable.then_some(stream)))
    }
}

async fn send(stream: &mut impl Stream, mut bytes: &[u8]) -> Result<(), (Failure, Traffic)> {
    let broken =
        |error| Failure::new(Cause::Protocol, format!("{error}")).replay(Replay::Idempotent);
    let mut traffic = Traffic::default();

    while !bytes.is_empty() {
        let size = poll_fn(|cx| traffic.note(Pin::new(&mut *stream).poll_write(cx, bytes))).await;
        bytes = &bytes[size.map_err(|error| (broken(error), traffic))?..];
    }
    Ok(())
}
