//! Sends a request over HTTP/1.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};

use super::connections::Connections;
use super::error::Error;
use super::exchange::{self, Exchange};
use super::pool::IdleConnection;
use super::reader::ResponseReader;
use super::selection::{Outgoing, transport};
use crate::engine::Phase;
use crate::limit::SharePermit;
use crate::log::debug;
use crate::proto::{ResponseEvent, h1};
use crate::request::is_idempotent;
use crate::response::{AttemptResult, Cause, Failure, RetrySafety};
use crate::runtime::Socket;
use crate::slices;

/// The largest write. What a socket does not take of it is copied again for the next one.
const WRITE_SIZE: usize = 64 * 1024;

/// The request is written while the response is read, since a server may answer early.
struct Http1Exchange {
    connections: &'static Connections,
    /// `None` once the connection has gone back to the pool.
    socket: Option<Socket>,
    decoder: h1::Decoder,
    unsent: u64,
    /// Whether any of the request may have left, and whether any byte has come in answer.
    written: bool,
    answered: bool,
}

/// An `async fn` would hold its arguments twice.
#[expect(clippy::manual_async_fn)]
pub fn send(
    connections: &'static Connections,
    outgoing: &Outgoing,
) -> impl Future<Output = AttemptResult> {
    #[inline(always)]
    async move {
        outgoing.attempt.connection.set(Some(match connections.try_acquire(outgoing) {
            Some(permit) => permit,
            None => Box::pin(wait_for_permit(connections, outgoing)).await?,
        }));
        outgoing.attempt.reach_server();

        let mut may_reuse = true;
        loop {
            let (socket, reused) = match take_idle(connections, outgoing, may_reuse) {
                Some(socket) => (socket, true),
                None => (Connections::connect(outgoing).await?, false),
            };
            match exchange(connections, socket, reused, outgoing).await {
                Some(result) => return result,
                None => may_reuse = false,
            }
        }
    }
}

async fn wait_for_permit(
    connections: &'static Connections,
    outgoing: &Outgoing<'_>,
) -> Result<SharePermit, Error> {
    let permit = connections.wait(connections.acquire(outgoing), outgoing).await?;
    outgoing.attempt.keep_to_rate().await;
    Ok(permit)
}

#[inline(always)]
fn take_idle(connections: &Connections, outgoing: &Outgoing, may_reuse: bool) -> Option<Socket> {
    let transport = transport(outgoing.attempt, outgoing.request);
    match connections.reuse(&outgoing.attempt.peer().server, &transport, may_reuse)? {
        IdleConnection::Http1(socket) => Some(socket),
        IdleConnection::Http2(_) => None,
    }
}

/// Returns `None` if the request should go again on a new connection.
#[inline(always)]
pub fn exchange(
    connections: &'static Connections,
    socket: Socket,
    reused: bool,
    Outgoing { attempt, request, .. }: &Outgoing,
) -> impl Future<Output = Option<AttemptResult>> + use<> {
    connections.count(attempt, reused);
    let mut reader = ResponseReader::new(attempt, request);
    let mut exchange = Some(Http1Exchange {
        connections,
        socket: Some(socket),
        decoder: h1::Decoder::new(&request.method),
        unsent: request.size(),
        written: false,
        answered: false,
    });

    poll_fn(
        #[inline(always)]
        move |cx| {
            let result = ready!(exchange::poll_response(cx, &mut exchange, &mut reader));
            Poll::Ready(match (result, &exchange) {
                (Err(failure), Some(exchange)) => exchange.judge(failure, reused, &reader).map(Err),
                (result, _) => Some(result),
            })
        },
    )
}

impl Exchange for Http1Exchange {
    fn poll(&mut self, cx: &mut Context, reader: &mut ResponseReader) -> Poll<Result<(), Failure>> {
        let buffer = &mut self.connections.buffer.borrow_mut();
        if self.unsent > 0 {
            if let Poll::Ready(Err(error)) = self.poll_write(cx, reader, &mut buffer[..WRITE_SIZE])
            {
                // A server that refuses a body or a certificate may have said so before it closed.
                return Poll::Ready(match self.poll_read(cx, reader, buffer, false) {
                    Poll::Ready(Ok(())) if self.written => Ok(()),
                    Poll::Ready(Err(failure)) if failure.cause == Cause::Tls => Err(failure),
                    _ => Err(error.into()),
                });
            }
        }
        ready!(self.poll_read(cx, reader, buffer, true))?;

        let ResponseReader { attempt, request, .. } = reader;
        let keeps_alive = self.unsent == 0 && !request.closes && self.decoder.keeps_alive();
        if let Some(socket) = self.socket.take().filter(|_| keeps_alive) {
            let (idle, transport) = (IdleConnection::Http1(socket), transport(attempt, request));
            self.connections.pool.park(&attempt.peer().server, transport, idle);
        }
        Poll::Ready(Ok(()))
    }

    fn is_sent(&self) -> bool {
        self.unsent == 0
    }
}

impl Http1Exchange {
    /// Adjusts a failure's retry safety to what was sent. Returns `None` if the request should be
    /// resent on a new connection: a server may close an idle one just as it is `reused`.
    #[cold]
    fn judge(&self, failure: Failure, reused: bool, reader: &ResponseReader) -> Option<Failure> {
        use RetrySafety::{Any, Idempotent};
        let (safety, may_repeat) = match failure.retry_safety {
            Idempotent if !self.written => (Any, true),
            Idempotent if !self.answered => (Idempotent, is_idempotent(&reader.request.method)),
            Any if self.answered => (Idempotent, false),
            safety => (safety, false),
        };
        if reused && may_repeat {
            debug!(reader.attempt.job.log(), "sending again after {failure}");
            return None;
        }
        Some(failure.retry_safety(safety))
    }

    #[inline(always)]
    fn poll_write(
        &mut self,
        cx: &mut Context,
        ResponseReader { attempt, request, .. }: &ResponseReader,
        buffer: &mut [u8],
    ) -> Poll<Result<(), Error>> {
        let socket = self.socket.as_mut().expect("the exchange has not ended");
        loop {
            let bytes = request.bytes_at(request.size() - self.unsent, buffer);
            let sent = socket.poll_write(cx, bytes.map_err(Error::Payload)?);
            // TLS may have sent a part of what it reports as pending.
            if !matches!(sent, Poll::Ready(Err(_))) {
                self.written = true;
                attempt.sent.set(true);
            }

            let size = ready!(sent).map_err(Error::Socket)?;
            self.unsent -= size as u64;
            match size {
                0 => return Poll::Ready(Err(Error::Socket(io::ErrorKind::WriteZero.into()))),
                _ if self.unsent == 0 => return Poll::Ready(Ok(())),
                // There is no pause before the first write, so tasks are sent in the order they start.
                _ => ready!(slices::poll_spend(cx, size)),
            }
        }
    }

    #[inline(always)]
    fn poll_read(
        &mut self,
        cx: &mut Context,
        reader: &mut ResponseReader,
        buffer: &mut [u8],
        may_pause: bool,
    ) -> Poll<Result<(), Failure>> {
        while !self.decoder.is_done() {
            let room = reader.room().min(buffer.len());
            if room == 0 {
                return Poll::Pending;
            }
            let socket = self.socket.as_mut().expect("the exchange has not ended");
            let size = ready!(socket.poll_read(cx, &mut buffer[..room])).map_err(Error::Socket)?;
            self.decode(&buffer[..size], reader)?;
            if may_pause && !self.decoder.is_done() {
                ready!(slices::poll_spend(cx, size));
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Decodes what was read. Empty `bytes` mean that the server has closed the connection.
    #[inline(never)]
    fn decode(&mut self, bytes: &[u8], reader: &mut ResponseReader) -> Result<(), Failure> {
        if bytes.is_empty() {
            return Ok(self.decoder.close()?);
        }
        if !std::mem::replace(&mut self.answered, true) {
            reader.attempt.enter(Phase::Body);
        }
        self.decoder.decode(bytes, &mut |event: ResponseEvent| reader.read(event))
    }
}
