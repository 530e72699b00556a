//! One request and its response, over HTTP/1. Both move at once, since a server may answer before
//! it has read all.

use std::io;
use std::task::{Context, Poll, ready};

use super::error::Error;
use super::network::Socket;
use super::options::Options;
use super::reader::{CodedResponse, Reader};
use crate::engine::{Cause, Failure, Phase, RetrySafety};
use crate::proto::{ResponseEvent, h1};
use crate::request::is_idempotent;
use crate::slices;

/// The worker has one buffer, which each exchange borrows for one poll. So a waiting task holds
/// none, and this one stays in the processor's cache.
pub const BUFFER: usize = 128 * 1024;

/// What a socket does not take of a piece is copied again for the next write.
const WRITE: usize = 64 * 1024;

pub struct Exchange<'a> {
    options: &'a Options<'a>,
    unsent: u64,
    decoder: h1::Decoder,
    reader: Option<Reader>,
    /// Whether any of the request may have left.
    written: bool,
    /// Whether any byte has come in answer.
    answered: bool,
}

impl<'a> Exchange<'a> {
    pub fn new(options: &'a Options<'a>) -> Self {
        let request = options.request;
        let (unsent, decoder) = (request.size(), h1::Decoder::new(&request.method));
        Self { options, unsent, decoder, reader: None, written: false, answered: false }
    }

    pub fn poll(
        &mut self,
        cx: &mut Context,
        socket: &mut impl Socket,
        buffer: &mut [u8],
    ) -> Poll<Result<CodedResponse, Failure>> {
        let polled = match self.poll_write(cx, socket, &mut buffer[..WRITE]) {
            // A server that refuses a body or a certificate may have said so before it closed.
            Poll::Ready(Err(error)) => {
                Poll::Ready(match self.poll_read(cx, socket, buffer, false) {
                    Poll::Ready(Ok(response)) if self.written => Ok(response),
                    Poll::Ready(Err(failure)) if failure.cause == Cause::Tls => Err(failure),
                    _ => Err(error.into()),
                })
            }
            _ => self.poll_read(cx, socket, buffer, true),
        };

        let (reader, is_sent) = (&mut self.reader, self.unsent == 0);
        Poll::Ready(match polled {
            Poll::Ready(Ok(response)) => Ok(response),
            Poll::Ready(Err(failure)) => {
                Reader::without_body(reader, failure, is_sent, self.options)
            }
            Poll::Pending => match Reader::if_late(reader, is_sent, self.options) {
                Some(response) => Ok(response),
                None => return Poll::Pending,
            },
        })
    }

    /// Whether the connection is fit for another request.
    pub fn keeps_alive(&self) -> bool {
        self.unsent == 0 && !self.options.request.closes && self.decoder.keeps_alive()
    }

    /// The failure in the light of what was sent, and whether the request should go again on a new
    /// connection: a server may close an idle one at the very moment that it is `reused`.
    pub fn judge(&self, failure: Failure, reused: bool) -> (Failure, bool) {
        match failure.retry_safety {
            RetrySafety::Idempotent if !self.written => {
                (failure.retry_safety(RetrySafety::Any), reused)
            }
            RetrySafety::Idempotent if !self.answered => {
                (failure, reused && is_idempotent(&self.options.request.method))
            }
            RetrySafety::Any if self.answered => {
                (failure.retry_safety(RetrySafety::Idempotent), false)
            }
            _ => (failure, false),
        }
    }

    fn poll_write(
        &mut self,
        cx: &mut Context,
        socket: &mut impl Socket,
        buffer: &mut [u8],
    ) -> Poll<Result<(), Error>> {
        let (request, mut last) = (self.options.request, 0);

        while self.unsent > 0 {
            // Never before the first write, so that tasks are sent in the order they start.
            ready!(slices::poll_spend(cx, last));

            let bytes = request.bytes_at(request.size() - self.unsent, buffer);
            let sent = socket.poll_write(cx, bytes.map_err(Error::Payload)?);
            // TLS may have sent a part of what it reports as pending.
            if !self.written && !matches!(sent, Poll::Ready(Err(_))) {
                self.written = true;
                self.options.shared.tries.set_sent(self.options.task, true);
            }
            last = ready!(sent).map_err(Error::Socket)?;
            if last == 0 {
                return Poll::Ready(Err(Error::Socket(io::ErrorKind::WriteZero.into())));
            }
            self.unsent -= last as u64;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_read(
        &mut self,
        cx: &mut Context,
        socket: &mut impl Socket,
        buffer: &mut [u8],
        may_pause: bool,
    ) -> Poll<Result<CodedResponse, Failure>> {
        while !self.decoder.is_done() {
            let room = self.options.room().min(buffer.len());
            if room == 0 {
                return Poll::Pending;
            }
            let size = ready!(socket.poll_read(cx, &mut buffer[..room])).map_err(Error::Socket)?;
            let emit =
                &mut |event: ResponseEvent| Reader::read(&mut self.reader, event, self.options);
            if size > 0 && !std::mem::replace(&mut self.answered, true) {
                self.options.time(Phase::Body);
            }
            match size {
                0 => self.decoder.close(emit)?,
                _ => self.decoder.decode(&buffer[..size], emit)?,
            }
            if may_pause && !self.decoder.is_done() {
                ready!(slices::poll_spend(cx, size));
            }
        }
        let reader = self.reader.take().expect("a whole response has a head");
        Poll::Ready(Ok(reader.finish(self.options)))
    }
}
