//! Where a job's answer goes.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};

use crate::format::Rendering;
use crate::log::{Level, Log};
use crate::proto::{Head, Headers};
use crate::source::Refusal;
use crate::{slices, throttle};

/// The header with the id of a stored job.
pub const FANOUT_JOB: &str = "Fanout-Job";

/// A sink may close at any moment, and does so once it has its answer. After that it ignores every call.
pub trait Sink {
    type Writer<'a>: BodyWriter
    where
        Self: 'a;

    /// Whether anybody waits for the answer.
    const IS_CLIENT: bool = true;

    fn poll_closed(&self, cx: &Context) -> Poll<()>;

    /// Makes the sink close when the client leaves. Without this call, that may go unnoticed.
    fn close_on_abort(&self);

    fn send(&self, head: &Head, body: Vec<Bytes>);

    /// Leaves the answer to nginx's error pages. Of the head, only the status, `Allow` and
    /// `Fanout-Job` count.
    fn fail(&self, head: &Head);

    /// Sends a head whose body follows piece by piece. Without `flush`, the head waits for the first piece.
    fn start(&self, head: &Head, length: Option<usize>, flush: bool) -> Self::Writer<'_>;

    /// Logs a refusal, and answers with it or, to `intercept` it, with one of nginx's error pages.
    #[cold]
    fn refuse(&self, refusal: &Refusal, log: &Log, intercept: bool) {
        let level = if refusal.status().is_server_error() { Level::Error } else { Level::Info };
        if level == Level::Info || throttle::admits(log, level) {
            log.write(level, format_args!("fanout refused: {refusal}"));
        }
        let (head, body) = refusal.answer();
        if intercept { self.fail(&head) } else { self.send(&head, vec![body.into()]) }
    }

    /// Returns the output of `work`, or `None` if the sink closes first.
    fn while_open<T>(&self, work: impl Future<Output = T>) -> impl Future<Output = Option<T>> {
        async {
            let mut work = pin!(work);
            let poll = |cx: &mut Context| match self.poll_closed(cx) {
                Poll::Ready(()) => Poll::Ready(None),
                Poll::Pending => work.as_mut().poll(cx).map(Some),
            };
            poll_fn(poll).await
        }
    }
}

pub trait BodyWriter {
    /// Takes some of `bytes`, no faster than they are read.
    fn poll_write(&mut self, cx: &mut Context, bytes: &[u8]) -> Poll<usize>;

    /// Returns `Ready` once all that was written has been sent.
    fn poll_flush(&mut self, cx: &mut Context) -> Poll<()>;

    /// Returns false if the client wants only the head.
    fn wants_body(&self) -> bool;

    /// `trailers` follow the body if the head has said that some would.
    fn finish(self, trailers: Option<&Headers>);

    /// Ends the answer so that the client sees that it is not whole.
    fn abort(self);
}

/// Moves an answer to its sink. No more of the answer is rendered than the sink has taken.
pub struct Transfer<'a> {
    rendering: Rendering<'a>,
    /// What is left of the piece that is being written.
    piece: Bytes,
}

impl<'a> Transfer<'a> {
    pub fn new(rendering: Rendering<'a>) -> Self {
        Self { rendering, piece: Bytes::new() }
    }

    /// Returns `Ready` once the whole answer has been sent.
    pub fn poll(&mut self, cx: &mut Context, writer: &mut impl BodyWriter) -> Poll<()> {
        ready!(self.poll_write(cx, writer));
        ready!(self.rendering.poll(cx)).expect("an answer fails only before it has begun");
        ready!(self.poll_write(cx, writer));
        writer.poll_flush(cx)
    }

    /// Returns `Ready` once the writer has taken all that has been rendered.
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

/// The sink of a job that has no client. It keeps only the id of a stored job.
#[derive(Default)]
pub struct NullSink {
    pub job: RefCell<Vec<u8>>,
}

impl<'s> Sink for &'s NullSink {
    type Writer<'a>
        = Self
    where
        's: 'a;

    const IS_CLIENT: bool = false;

    fn poll_closed(&self, _: &Context) -> Poll<()> {
        Poll::Pending
    }

    fn close_on_abort(&self) {}

    fn send(&self, head: &Head, _: Vec<Bytes>) {
        self.start(head, None, true);
    }

    fn fail(&self, head: &Head) {
        self.start(head, None, true);
    }

    fn start(&self, head: &Head, _: Option<usize>, _: bool) -> Self {
        self.job
            .replace(head.headers.get(FANOUT_JOB).map(|it| it.value().into()).unwrap_or_default());
        self
    }
}

impl BodyWriter for &NullSink {
    fn poll_write(&mut self, _: &mut Context, bytes: &[u8]) -> Poll<usize> {
        Poll::Ready(bytes.len())
    }

    fn poll_flush(&mut self, _: &mut Context) -> Poll<()> {
        Poll::Ready(())
    }

    fn wants_body(&self) -> bool {
        true
    }

    fn finish(self, _: Option<&Headers>) {}

    fn abort(self) {}
}
