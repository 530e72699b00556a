//! What hyper sees of a stream: it notes the traffic, and mends response heads.

use std::cell::{RefCell, RefMut};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::rc::Rc;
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
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traffic {
    pub written: bool,
    /// Part of the request is still waiting to be written.
    pub blocked: bool,
    pub head: Head,
}

impl Traffic {
    /// Passes on the outcome of a write.
    pub fn note(&mut self, sent: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.blocked = sent.is_pending();
        // TLS may have sent a part of what it reports as pending.
        self.written |= !matches!(sent, Poll::Ready(Err(_)));
        sent
    }

    /// Whether any byte has come in answer.
    pub fn was_answered(&self) -> bool {
        self.head.size > 0
    }
}

/// Stays with hyper while streams come and go behind it.
pub(super) struct Tap<S> {
    line: Rc<RefCell<Option<Line<S>>>>,
    /// Requests go ahead, so what hyper writes is dropped.
    muted: bool,
}

struct Line<S> {
    stream: S,
    traffic: Traffic,
    /// Whom the stream wakes.
    owner: Waker,
    /// Whether hyper has begun its request.
    used: bool,
}

impl<S: Unpin> Tap<S> {
    /// One end for hyper, and one for whoever brings the streams.
    pub fn pair(muted: bool) -> [Self; 2] {
        let line = Rc::default();
        [Rc::clone(&line), line].map(|line| Self { line, muted })
    }

    pub fn plug(&self, stream: S) {
        let (traffic, owner) =
            (Traffic { written: self.muted, ..Traffic::default() }, Waker::noop().clone());
        self.line.replace(Some(Line { stream, traffic, owner, used: false }));
    }

    pub fn unplug(&self) -> (S, Traffic) {
        let line = self.line.take().expect("a stream is plugged in");
        (line.stream, line.traffic)
    }

    pub fn hand_to(&self, owner: &Waker) {
        self.line().owner.clone_from(owner);
    }

    pub fn traffic(&self) -> Traffic {
        self.line().traffic
    }

    fn line(&self) -> RefMut<'_, Line<S>> {
        RefMut::map(self.line.borrow_mut(), |line| line.as_mut().expect("a stream is plugged in"))
    }
}

impl<S: Unpin> Line<S> {
    fn with<T>(&mut self, poll: impl FnOnce(Pin<&mut S>, &mut Context) -> T) -> T {
        poll(Pin::new(&mut self.stream), &mut Context::from_waker(&self.owner))
    }
}

impl<S: Read + Unpin> Read for Tap<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context,
        mut out: ReadBufCursor,
    ) -> Poll<io::Result<()>> {
        let mut line = self.line();
        // Some servers answer as soon as they accept; hyper would take that for a stray message.
        if !line.used {
            return Poll::Pending;
        }
        if line.traffic.head.is_done() {
            return line.with(|stream, cx| stream.poll_read(cx, out));
        }

        let mut space = [MaybeUninit::uninit(); FIRST_READ];
        let room = out.remaining();
        while out.remaining() == room {
            let mut first = ReadBuf::uninit(&mut space[..room.min(FIRST_READ)]);
            ready!(line.with(|stream, cx| stream.poll_read(cx, first.unfilled())))?;
            if first.filled().is_empty() {
                break;
            }
            line.traffic.head.mend(first.filled(), |bytes| out.put_slice(bytes));
            // hyper counts neither what was dropped nor interim responses, which could be endless.
            if line.traffic.head.size > MAX_HEAD {
                return Poll::Ready(Err(io::Error::other(head_too_large())));
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Write + Unpin> Write for Tap<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut line = self.line();
        if !std::mem::replace(&mut line.used, true) {
            // Lets the read that was held back go ahead.
            cx.waker().wake_by_ref();
        }

        if self.muted {
            return Poll::Ready(Ok(bytes.len()));
        }
        let sent = line.with(|stream, cx| stream.poll_write(cx, bytes));
        line.traffic.note(sent)
    }

    /// Without this, hyper would copy each task's body into a buffer of the connection's own.
    /// A muted request has no body, and a plain write costs less.
    fn is_write_vectored(&self) -> bool {
        !self.muted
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

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.line().with(S::poll_flush)
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.line().with(S::poll_shutdown)
    }
}
