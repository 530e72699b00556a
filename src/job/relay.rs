//! A streamed response that has counted as a success, while its body is still arriving.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::StatusCode;

use super::sink::BodyWriter;
use crate::attempt::Attempt;
use crate::memory::{self, Charge};
use crate::proto::{Head, Headers};
use crate::response::{AttemptResult, BodyStream, Cause, Failure, Outcome, Response};
use crate::{runtime, slices};

/// Dropping it closes the connection, or resets the stream.
pub struct Relay {
    pub attempt: Rc<Attempt>,
    pub stream: Box<dyn BodyStream>,
    status: StatusCode,
    /// How the response has ended, with its trailers.
    end: Option<AttemptResult>,
    /// Counts what piles up while the stream is not read, against `fanout_max_memory`.
    backlog: Option<Charge>,
}

impl Relay {
    pub fn new(attempt: Rc<Attempt>, status: StatusCode, stream: Box<dyn BodyStream>) -> Self {
        Self { attempt, stream, status, end: None, backlog: None }
    }

    /// Reads until the stream's buffer is full, so that a small response frees its connection early.
    pub fn read_ahead(&mut self, cx: &mut Context) {
        self.read(cx);
        if self.stream.is_full() {
            self.charge_backlog(0);
        }
    }

    /// Counts what may pile up, with the `unsent` bytes that have left the stream and wait in nginx.
    /// If the worker has no memory for that, the response fails, and this returns false.
    fn charge_backlog(&mut self, unsent: usize) -> bool {
        if self.backlog.is_some() || self.end.is_some() {
            return true;
        }
        match memory::hold(unsent + self.stream.bytes().len() + self.stream.most_unread()) {
            Ok(charge) => self.backlog = Some(charge),
            Err(full) => {
                self.stream.close(full.into());
                self.finish(Err(full.into()));
            }
        }
        self.backlog.is_some()
    }

    fn read(&mut self, cx: &mut Context) {
        if self.end.is_none() {
            if let Poll::Ready(end) = self.stream.poll_end(cx) {
                self.finish(end);
            }
        }
    }

    /// Returns the body and the trailers, if all of them have come without a failure.
    pub fn take_whole(&mut self, cx: &mut Context) -> Option<(Bytes, Option<Headers>)> {
        self.read(cx);
        let trailers = self.end.as_mut()?.as_mut().ok()?.head.trailers.take();
        Some((std::mem::take(self.stream.bytes()).into(), trailers))
    }

    /// Reads the body and drops it. Returns `None` if it has more than `limit` bytes.
    pub async fn drain(&mut self, mut limit: usize) -> Option<AttemptResult> {
        while self.more().await {
            limit = limit.checked_sub(std::mem::take(self.stream.bytes()).len())?;
        }
        self.end.clone()
    }

    /// Passes the body on, no faster than `writer` takes it.
    pub async fn pass(mut self, writer: &mut impl BodyWriter) -> AttemptResult {
        while self.more().await {
            let piece = std::mem::take(self.stream.bytes());
            let size = piece.capacity();
            writer.write(vec![piece.into()]);
            self.backlog = None;
            if poll_fn(|cx| Poll::Ready(writer.poll_flush(cx))).await.is_pending() {
                if !self.charge_backlog(size) {
                    break;
                }
                poll_fn(|cx| writer.poll_flush(cx)).await;
                self.backlog = None;
            }
        }
        self.end.clone().expect("the response has ended")
    }

    /// Returns true once the buffer has bytes, and false if it will get no more.
    async fn more(&mut self) -> bool {
        let timeout = self.attempt.job.settings().read_timeout;
        runtime::within(timeout, poll_fn(|cx| self.poll_more(cx))).await.unwrap_or_else(|| {
            self.finish(Err(Failure::new(Cause::Timeout, format!("nothing read in {timeout:?}"))));
            false
        })
    }

    fn poll_more(&mut self, cx: &mut Context) -> Poll<bool> {
        if self.stream.bytes().is_empty() {
            let slice = slices::ended();
            self.read(cx);
            if slices::ended() != slice {
                return Poll::Pending;
            }
        }
        match self.stream.bytes().is_empty() {
            true if self.end.is_none() => Poll::Pending,
            is_empty => Poll::Ready(!is_empty),
        }
    }

    /// Ends the attempt, which has lasted as long as its body.
    fn finish(&mut self, end: AttemptResult) {
        let (outcome, attempt) = (Outcome::from(end.clone()), &self.attempt);
        attempt.release();
        let log = attempt.timeline.as_ref().and_then(|timeline| {
            let now = timeline.borrow().now();
            timeline.borrow_mut().stop(now, &outcome)
        });
        attempt.job.recorder.attempt_ended(log.as_ref(), &outcome);
        self.end = Some(end);
    }
}

impl Drop for Relay {
    /// If the body has not been read to its end, the head is all that is known.
    fn drop(&mut self) {
        if self.end.is_none() {
            let head = Head { status: self.status, ..Head::default() };
            self.finish(Ok(Response { head, ok: true, ..Response::default() }.into()));
        }
    }
}
