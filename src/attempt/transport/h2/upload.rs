//! The body of a request, as hyper wants it.

use std::io;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame};

use crate::request::Payload;
use crate::slices;

/// The largest frame that every server takes.
const PIECE: usize = 16 * 1024;

/// A request's body for hyper. It fails once its exchange drops the body, which resets the stream.
pub struct Upload {
    body: Weak<Payload>,
    sent: u64,
    size: u64,
}

impl Upload {
    pub fn new(body: Option<&Rc<Payload>>) -> Self {
        let size = body.map_or(0, |body| body.len());
        Self { body: body.map(Rc::downgrade).unwrap_or_default(), sent: 0, size }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        ready!(slices::poll_spend(cx, 0));

        let body = self.body.upgrade().ok_or(io::Error::from(io::ErrorKind::Interrupted))?;
        let piece = body.piece_at(self.sent, PIECE)?;
        self.sent += piece.len() as u64;
        slices::add(piece.len());
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.sent == self.size
    }
}
