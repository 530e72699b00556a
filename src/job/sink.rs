//! Where a job's answer goes.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use bytes::Bytes;

use crate::proto::{Head, Headers};

/// The header with the id of a stored job.
pub const FANOUT_JOB: &str = "Fanout-Job";

/// It may close at any moment, and does once it has its answer. From then on it ignores all.
pub trait Sink {
    type Writer<'a>: BodyWriter
    where
        Self: 'a;

    /// Whether anybody waits for the answer.
    const IS_CLIENT: bool = true;

    fn poll_closed(&self, cx: &Context) -> Poll<()>;

    /// Asks to be closed when the client leaves, which otherwise nobody may notice.
    fn close_on_abort(&self);

    fn send(&self, head: &Head, body: Vec<Bytes>);

    /// Leaves the answer to whoever has pages for errors. Of the head, only the status, `Allow` and
    /// `Fanout-Job` count.
    fn fail(&self, head: &Head);

    /// Sends a head whose body follows piece by piece.
    fn start(&self, head: &Head, length: Option<usize>) -> Self::Writer<'_>;

    /// The output of `work`, unless the sink closes first.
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

    /// Ready once all that was written has left.
    fn poll_flush(&mut self, cx: &mut Context) -> Poll<()>;

    /// False if the client wants only the head.
    fn wants_body(&self) -> bool;

    /// `trailers` follow the body if the head has said that some would.
    fn finish(self, trailers: Option<&Headers>);

    /// Ends the answer so that the client sees that it is not whole.
    fn abort(self);
}
