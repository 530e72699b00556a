//! Moves an answer to its sink. No more of it is made than the sink has taken.

use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};

use super::sink::BodyWriter;
use crate::format::Rendering;
use crate::slices;

pub struct Transfer<'a> {
    rendering: Rendering<'a>,
    /// What is left of the piece that is being written.
    piece: Bytes,
}

impl<'a> Transfer<'a> {
    pub fn new(rendering: Rendering<'a>) -> Self {
        Self { rendering, piece: Bytes::new() }
    }

    /// Ready once all has left.
    pub fn poll(&mut self, cx: &mut Context, writer: &mut impl BodyWriter) -> Poll<()> {
        ready!(self.poll_write(cx, writer));
        ready!(self.rendering.poll(cx)).expect("an answer fails only before it has begun");
        ready!(self.poll_write(cx, writer));
        writer.poll_flush(cx)
    }

    /// Ready once the writer has taken all that is made.
    fn poll_write(&mut self, cx: &mut Context, writer: &mut impl BodyWriter) -> Poll<()> {
        loop {
            while !self.piece.is_empty() {
                let size = ready!(writer.poll_write(cx, &self.piece));
                self.piece.advance(size);
                ready!(slices::poll_spend(cx, size));
            }
            self.piece = Bytes::new();
            let Some(next) = self.rendering.next_piece() else { return Poll::Ready(()) };
            self.piece = next;
        }
    }
}
