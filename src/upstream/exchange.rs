//! One request and its response, over HTTP/1. Both move at once, since a server may answer before
//! it has read all.

use std::io;
use std::task::{Context, Poll, ready};

use super::error::Error;
use super::network::Socket;
use super::reader::{Reader, Reading};
use crate::engine::{Failure, Reply, SLICE};
use crate::proto::{Event, h1};
use crate::request::Prepared;

/// The worker has one buffer, which each exchange borrows for one poll. So a waiting task holds
/// none, and this one stays in the processor's cache.
pub const BUFFER: usize = 128 * 1024;

/// What a socket does not take of a piece is copied again for the next write.
const WRITE: usize = 64 * 1024;

pub struct Exchange<'a> {
    request: &'a Prepared,
    reading: &'a Reading<'a>,
    unsent: u64,
    decoder: h1::Decoder,
    reader: Option<Reader>,
    /// Whether any of the request may have left.
    pub written: bool,
    /// Whether any byte has come in answer.
    pub answered: bool,
}

impl<'a> Exchange<'a> {
    pub fn new(request: &'a Prepared, reading: &'a Reading<'a>) -> Self {
        let (unsent, decoder) = (request.size(), h1::Decoder::new(&request.method));
        Self { request, reading, unsent, decoder, reader: None, written: false, answered: false }
    }

    pub fn poll(
        &mut self,
        cx: &mut Context,
        socket: &mut impl Socket,
        buffer: &mut [u8],
    ) -> Poll<Result<Reply, Failure>> {
        match self.poll_write(cx, socket, &mut buffer[..WRITE]) {
            // A server that refuses a body may have said why before it closed the connection.
            Poll::Ready(Err(error)) => {
                match self.written.then(|| self.poll_read(cx, socket, buffer)) {
                    Some(Poll::Ready(Ok(reply))) => Poll::Ready(Ok(reply)),
                    _ => Poll::Ready(Err(error.into())),
                }
            }
            _ => self.poll_read(cx, socket, buffer),
        }
    }

    /// Whether the connection is fit for another request.
    pub fn keeps_alive(&self) -> bool {
        self.unsent == 0 && !self.request.closes && self.decoder.keeps_alive()
    }

    fn poll_write(
        &mut self,
        cx: &mut Context,
        socket: &mut impl Socket,
        buffer: &mut [u8],
    ) -> Poll<Result<(), Error>> {
        let before = self.unsent;

        while self.unsent > 0 {
            if before - self.unsent >= SLICE as u64 {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }

            let bytes = self.request.bytes_at(self.request.size() - self.unsent, buffer);
            let sent = socket.poll_write(cx, bytes.map_err(Error::Payload)?);
            // TLS may have sent a part of what it reports as pending.
            self.written |= !matches!(sent, Poll::Ready(Err(_)));
            match ready!(sent).map_err(Error::Socket)? {
                0 => return Poll::Ready(Err(Error::Socket(io::ErrorKind::WriteZero.into()))),
                size => self.unsent -= size as u64,
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_read(
        &mut self,
        cx: &mut Context,
        socket: &mut impl Socket,
        buffer: &mut [u8],
    ) -> Poll<Result<Reply, Failure>> {
        let mut total = 0;

        while !self.decoder.is_done() {
            if total >= SLICE {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }

            let size = ready!(socket.poll_read(cx, buffer)).map_err(Error::Socket)?;
            let emit = &mut |event: Event| Reader::read(&mut self.reader, event, self.reading);
            self.answered |= size > 0;
            total += size;
            match size {
                0 => self.decoder.close(emit)?,
                _ => self.decoder.decode(&buffer[..size], emit)?,
            }
        }
        Poll::Ready(self.reader.take().expect("a whole response has a head").finish())
    }
}
