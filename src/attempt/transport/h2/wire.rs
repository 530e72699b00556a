//! The socket under hyper. It can be closed at any moment, whatever hyper still holds.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use hyper::rt::{Read, ReadBufCursor, Write};

use super::liveness::Liveness;
use crate::runtime::Socket;
use crate::slices;

/// hyper writes each frame separately. Up to this many bytes are gathered for one system call.
const GATHERED: usize = 64 * 1024;

/// hyper ignores the answer to a ping that is not its own.
const PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\0--fanout";

#[derive(Default)]
pub struct Wire {
    pub socket: Option<Socket>,
    /// The key that the pool has for it, while it is idle.
    pub key: Option<usize>,
    pub driver: Option<Waker>,
    pub liveness: Liveness,
    pub wants_ping: bool,
    /// Whether hyper is only to write, for the moment.
    pub reads_paused: bool,
    /// Why reading has failed.
    pub error: Option<io::Error>,
    unsent: Vec<u8>,
    is_blocked: bool,
    /// Whether writing has failed. What the server said before that is still read.
    is_broken: bool,
}

/// A wire as hyper sees it, and the worker's buffer.
pub struct Io(pub Rc<RefCell<Wire>>, pub &'static RefCell<Box<[u8]>>);

impl Wire {
    pub fn wake(&self) {
        self.driver.iter().for_each(Waker::wake_by_ref);
    }

    pub fn set_idle(&mut self, key: Option<usize>) {
        self.key = key;
        self.unsent.shrink_to(GATHERED / 8);
        if let Some(socket) = &mut self.socket {
            socket.set_idle(key);
        }
    }

    /// Returns `Ready` once nothing is left to send.
    pub fn poll_flush(&mut self, cx: &mut Context) -> Poll<()> {
        while let Some(socket) = self.socket.as_mut().filter(|_| !self.unsent.is_empty()) {
            match socket.poll_write(cx, &self.unsent) {
                Poll::Ready(Ok(size @ 1..)) => {
                    self.unsent.drain(..size);
                    // A ping may be stuck behind an upload, which the server is seen to take.
                    if std::mem::take(&mut self.is_blocked) {
                        self.liveness.on_activity();
                    }
                }
                Poll::Ready(_) => {
                    self.is_broken = true;
                    cx.waker().wake_by_ref();
                    break;
                }
                Poll::Pending => {
                    self.is_blocked = true;
                    return Poll::Pending;
                }
            }
        }
        self.unsent.clear();
        Poll::Ready(())
    }

    fn poll_read(&mut self, cx: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let Some(socket) = &mut self.socket else { return Poll::Ready(Ok(0)) };
        if self.reads_paused {
            return Poll::Pending;
        }
        Poll::Ready(match socket.poll_read(cx, buffer) {
            Poll::Pending if self.is_broken => Err(io::ErrorKind::BrokenPipe.into()),
            Poll::Pending => return Poll::Pending,
            Poll::Ready(Ok(size)) => {
                self.liveness.on_activity();
                Ok(size)
            }
            Poll::Ready(Err(error)) => Err(io::Error::other(self.error.insert(error).to_string())),
        })
    }
}

impl Read for Io {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        mut into: ReadBufCursor,
    ) -> Poll<io::Result<()>> {
        ready!(slices::poll_spend(cx, 0));
        let buffer = &mut *self.1.borrow_mut();
        let room = into.remaining().min(buffer.len());
        let size = ready!(self.0.borrow_mut().poll_read(cx, &mut buffer[..room]))?;
        into.put_slice(&buffer[..size]);
        slices::add(size);
        Poll::Ready(Ok(()))
    }
}

impl Write for Io {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let wire = &mut *self.0.borrow_mut();
        if wire.unsent.len() >= GATHERED {
            ready!(wire.poll_flush(cx));
        }
        if !wire.is_broken {
            wire.unsent.extend_from_slice(bytes);
        }
        Poll::Ready(Ok(bytes.len()))
    }

    /// Only adds a ping, since hyper is between two frames here. The driver flushes once a turn.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        let wire = &mut *self.0.borrow_mut();
        if std::mem::take(&mut wire.wants_ping) {
            wire.unsent.extend_from_slice(PING);
        }
        Poll::Ready(Ok(()))
    }

    /// Sends the remaining bytes if the socket takes them at once.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let _ = self.0.borrow_mut().poll_flush(cx);
        Poll::Ready(Ok(()))
    }
}
