//! One request and its response, through hyper.
//!
//! hyper is set up on a stream only while it has work there. Its 27 KiB of buffers then go to the
//! next request while they are still in the processor's cache, and a waiting task holds none.
//! It has no task of its own either: whoever waits for the response polls it.

use std::borrow::Cow;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use hyper::client::conn::http1;

use super::response::{self, MAX_HEAD, MAX_HEADERS, Reader};
use super::tap::{Tap, Traffic};
use super::{Call, Options, Payload, Stream, request};
use crate::engine::{Cause, Failure, Replay, Reply};

/// Polls of a connection that keeps making progress before others get a turn. Each moves at most
/// one buffer.
const TURNS: usize = 32;

/// A request with no more body than this goes ahead, as bytes. A larger one needs hyper throughout,
/// since its server may answer before it has read it all.
const SMALL_BODY: u64 = 4096;

pub(super) struct Http {
    builder: http1::Builder,
    woken: Arc<Flag>,
    /// The one waker that hyper ever sees. Its halves wake each other several times for each
    /// request, always while they are being polled; a task hears of its socket alone.
    waker: Waker,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// None once hyper is done with the stream.
type Driver<'a, S> = Option<http1::Connection<Tap<'a, S>, Payload>>;

impl Http {
    pub fn new() -> Self {
        let mut builder = http1::Builder::new();
        builder
            .title_case_headers(true)
            .max_buf_size(MAX_HEAD)
            .max_headers(MAX_HEADERS)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true);

        let woken = Arc::<Flag>::default();
        Self { builder, waker: woken.clone().into(), woken }
    }

    /// The reply, and whether the stream can carry another request.
    pub async fn exchange(
        &self,
        stream: &mut impl Stream,
        traffic: &Traffic,
        call: &Call,
        options: &Options<'_>,
    ) -> Result<(Reply, bool), Failure> {
        let ahead = call.body.len() <= SMALL_BODY;
        if ahead {
            send(stream, traffic, &self.encoded(call, options)?).await?;
            poll_fn(|cx| stream.poll_readable(cx)).await;
        }
        // Boxed, so that waiting tasks do not carry room for it.
        Box::pin(self.converse(Tap::new(stream, traffic, ahead), call, options)).await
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
        tap: Tap<'_, impl Stream>,
        call: &Call,
        options: &Options<'_>,
    ) -> Result<(Reply, bool), Failure> {
        let (traffic, sent) = (tap.traffic, tap.muted);
        let (mut sender, mut driver) = (self.builder.handshake(tap).now_or_never())
            .expect("a handshake does no I/O")
            .map(|(sender, driver)| (sender, Some(driver)))
            .map_err(response::classify)?;

        let (mut reader, mut body) = {
            let mut response = pin!(sender.send_request(match sent {
                true => request::outline(call),
                false => request::whole(call, options.depth)?,
            }));
            let mut step = |cx: &mut Context| response.as_mut().poll(cx);
            let response = poll_fn(|cx| self.drive(&mut driver, traffic, cx, &mut step)).await;
            let (mut head, body) = response.map_err(response::classify)?.into_parts();

            let has_length = traffic.head.get().has_length;
            (Reader::new(&mut head, &body, has_length, &options.reading)?, body)
        };

        // A small body has come with its head, and needs no further poll of the connection.
        let mut step = |cx: &mut Context| reader.poll_body(&mut body, cx);
        match step(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result?,
            Poll::Pending => poll_fn(|cx| self.drive(&mut driver, traffic, cx, &mut step)).await?,
        }

        if !sender.is_ready() {
            let ready = |cx: &mut Context| sender.poll_ready(cx);
            let _ = self.drive(&mut driver, traffic, &Context::from_waker(Waker::noop()), ready);
        }
        let idle = sender.is_ready() && !traffic.blocked.get() && !traffic.head.get().old;
        let reusable = idle && driver.is_some_and(|driver| driver.into_parts().read_buf.is_empty());
        Ok((reader.finish()?, reusable))
    }

    /// Polls hyper and `step` in turn, until `step` is ready or both wait for the socket.
    fn drive<S: Stream, T>(
        &self,
        driver: &mut Driver<S>,
        traffic: &Traffic,
        owner: &Context,
        mut step: impl FnMut(&mut Context) -> Poll<T>,
    ) -> Poll<T> {
        let cx = &mut Context::from_waker(&self.waker);
        traffic.hand_to(owner.waker());

        for _ in 0..TURNS {
            self.woken.0.store(false, Relaxed);
            if driver.as_mut().is_some_and(|driver| driver.poll_unpin(cx).is_ready()) {
                *driver = None;
            }
            // It waits for nothing but hyper, which has just had its turn.
            if let Poll::Ready(output) = step(&mut Context::from_waker(Waker::noop())) {
                return Poll::Ready(output);
            }
            if !self.woken.0.load(Relaxed) {
                return Poll::Pending;
            }
        }

        owner.waker().wake_by_ref();
        Poll::Pending
    }
}

async fn send(
    stream: &mut impl Stream,
    traffic: &Traffic,
    mut bytes: &[u8],
) -> Result<(), Failure> {
    let broken =
        |error| Failure::new(Cause::Protocol, format!("{error}")).replay(Replay::Idempotent);
    while !bytes.is_empty() {
        let size = poll_fn(|cx| traffic.note(Pin::new(&mut *stream).poll_write(cx, bytes))).await;
        bytes = &bytes[size.map_err(broken)?..];
    }
    Ok(())
}
