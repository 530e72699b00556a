//! Where a job's answer goes.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;

use crate::format::Rendering;
use crate::log::{Level, Log};
use crate::proto::{Head, Headers};
use crate::slices::{self, SLICE};
use crate::source::Refusal;
use crate::throttle;

/// The header with the id of a stored job.
pub const FANOUT_JOB: &str = "Fanout-Job";

/// One write has at most this many pieces, and at most `SLICE` bytes, since nginx's filters cannot pause.
const MAX_PIECES: usize = 64;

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

    /// Sends a head whose body follows piece by piece. Without `flush`, the head may wait for the first piece.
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
    /// Sends `pieces`. Before the next call, `poll_flush` must have been ready.
    fn write(&mut self, pieces: Vec<Bytes>);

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
        self.poll_write(cx, writer)
    }

    /// Returns `Ready` once all that has been rendered is sent.
    fn poll_write(&mut self, cx: &mut Context, writer: &mut impl BodyWriter) -> Poll<()> {
        loop {
            ready!(writer.poll_flush(cx));
            let (mut pieces, mut size) = (Vec::new(), 0);
            while size < SLICE && pieces.len() < MAX_PIECES {
                if self.piece.is_empty() {
                    let Some(next) = self.rendering.next_piece() else { break };
                    self.piece = next;
                }
                let piece = self.piece.split_to(self.piece.len().min(SLICE - size));
                size += piece.len();
                pieces.push(piece);
            }
            if pieces.is_empty() {
                return Poll::Ready(());
            }
            writer.write(pieces);
            ready!(slices::poll_spend(cx, size));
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
    fn write(&mut self, _: Vec<Bytes>) {}

    fn poll_flush(&mut self, _: &mut Context) -> Poll<()> {
        Poll::Ready(())
    }

    fn wants_body(&self) -> bool {
        true
    }

    fn finish(self, _: Option<&Headers>) {}

    fn abort(self) {}
}
