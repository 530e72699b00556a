//! What hyper sees of a stream: it notes the traffic, and mends response heads.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use hyper::rt::{Read, ReadBuf, ReadBufCursor, Write};

use super::head::Head;
use super::response::{MAX_HEAD, head_too_large};

/// The most that is read along with a head, which goes through the stack.
const FIRST_READ: usize = 8192;

/// Small pieces are joined up to this size, one TLS record, so that a head and its body take one
/// system call.
const JOIN: usize = 16384;

/// What has happened on a stream since its current request began.
#[derive(Debug, Default)]
pub(super) struct Traffic {
    pub written: Cell<bool>,
    /// Part of the request is still waiting to be written.
    pub blocked: Cell<bool>,
    pub head: Cell<Head>,
}

impl Traffic {
    pub fn begin(&self) {
        self.written.set(false);
        self.head.take();
    }
}

pub(super) struct Tap<S> {
    stream: S,
    traffic: Rc<Traffic>,
    used: bool,
}

impl<S> Tap<S> {
    pub fn new(stream: S, traffic: Rc<Traffic>) -> Self {
        Self { stream, traffic, used: false }
    }
}

impl<S: Read + Unpin> Read for Tap<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        mut out: ReadBufCursor,
    ) -> Poll<io::Result<()>> {
        // Some servers answer as soon as they accept; hyper would take that for a stray message.
        if !self.used {
            return Poll::Pending;
        }

        let mut head = self.traffic.head.get();
        if head.is_done() {
            return Pin::new(&mut self.stream).poll_read(cx, out);
        }

        let mut space = [MaybeUninit::uninit(); FIRST_READ];
        let room = out.remaining();
        while out.remaining() == room {
            let mut first = ReadBuf::uninit(&mut space[..room.min(FIRST_READ)]);
            ready!(Pin::new(&mut self.stream).poll_read(cx, first.unfilled()))?;
            if first.filled().is_empty() {
                break;
            }
            head.mend(first.filled(), |bytes| out.put_slice(bytes));
            self.traffic.head.set(head);
            // hyper counts neither what was dropped nor interim responses, which could be endless.
            if head.size > MAX_HEAD {
                return Poll::Ready(Err(io::Error::other(head_too_large())));
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Write + Unpin> Write for Tap<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if !std::mem::replace(&mut self.used, true) {
            // Lets the read that was held back go ahead.
            cx.waker().wake_by_ref();
        }

        let sent = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.traffic.blocked.set(sent.is_pending());
        // TLS may have sent a part of what it reports as pending.
        if !matches!(sent, Poll::Ready(Err(_))) {
            self.traffic.written.set(true);
        }
        sent
    }

    /// Without this, hyper would copy each task's body into a buffer of the connection's own.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        pieces: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        match pieces {
            [first, rest @ ..] if rest.is_empty() || first.len() >= JOIN => {
                self.poll_write(cx, first)
            }
            _ => {
                let mut joined = Vec::new();
                for piece in pieces {
                    joined.extend_from_slice(&piece[..piece.len().min(JOIN - joined.len())]);
                }
                self.poll_write(cx, &joined)
            }
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
