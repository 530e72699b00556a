//! What hyper sees of a stream: it notes the traffic, and mends response heads.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use hyper::rt::{Read, ReadBuf, ReadBufCursor, Write};

use super::head::Head;
use super::response::{MAX_HEAD, head_too_large};

/// The most that is read along with a head, which goes through the stack.
const FIRST_READ: usize = 8192;

/// Small pieces are joined up to this size, one TLS record, so that a head and its body take one
/// system call.
const JOIN: usize = 16384;

/// What has happened on a stream during one request.
#[derive(Debug)]
pub(super) struct Traffic {
    pub written: Cell<bool>,
    /// Part of the request is still waiting to be written.
    pub blocked: Cell<bool>,
    pub head: Cell<Head>,
    /// Whom the stream wakes.
    owner: RefCell<Waker>,
}

impl Traffic {
    pub fn new() -> Self {
        let (written, blocked, head) = Default::default();
        Self { written, blocked, head, owner: Waker::noop().clone().into() }
    }

    pub fn hand_to(&self, owner: &Waker) {
        self.owner.borrow_mut().clone_from(owner);
    }

    /// Passes on the outcome of a write.
    pub fn note(&self, sent: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.blocked.set(sent.is_pending());
        // TLS may have sent a part of what it reports as pending.
        if !matches!(sent, Poll::Ready(Err(_))) {
            self.written.set(true);
        }
        sent
    }

    /// Whether any byte has come in answer.
    pub fn was_answered(&self) -> bool {
        self.head.get().size > 0
    }
}

pub(super) struct Tap<'a, S> {
    stream: &'a mut S,
    pub traffic: &'a Traffic,
    /// The request has gone ahead, so what hyper writes is dropped.
    pub muted: bool,
    used: bool,
}

impl<'a, S: Unpin> Tap<'a, S> {
    pub fn new(stream: &'a mut S, traffic: &'a Traffic, muted: bool) -> Self {
        Self { stream, traffic, muted, used: false }
    }

    fn with<T>(&mut self, poll: impl FnOnce(Pin<&mut S>, &mut Context) -> T) -> T {
        poll(Pin::new(self.stream), &mut Context::from_waker(&self.traffic.owner.borrow()))
    }
}

impl<S: Read + Unpin> Read for Tap<'_, S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        mut out: ReadBufCursor,
    ) -> Poll<io::Result<()>> {
        // Some servers answer as soon as they accept; hyper would take that for a stray message.
        if !self.used {
            return Poll::Pending;
        }

        let mut head = self.traffic.head.get();
        if head.is_done() {
            return self.with(|stream, cx| stream.poll_read(cx, out));
        }

        let mut space = [MaybeUninit::uninit(); FIRST_READ];
        let room = out.remaining();
        while out.remaining() == room {
            let mut first = ReadBuf::uninit(&mut space[..room.min(FIRST_READ)]);
            ready!(self.with(|stream, cx| stream.poll_read(cx, first.unfilled())))?;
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

impl<S: Write + Unpin> Write for Tap<'_, S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if !std::mem::replace(&mut self.used, true) {
            // Lets the read that was held back go ahead.
            cx.waker().wake_by_ref();
        }

        if self.muted {
            return Poll::Ready(Ok(bytes.len()));
        }
        self.traffic.note(self.with(|stream, cx| stream.poll_write(cx, bytes)))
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

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.with(S::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.with(S::poll_shutdown)
    }
}
