//! A response whose head has counted as a success, while its body is still with its server.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::session::{Session, Use};
use super::sink::BodyWriter;
use super::worker::Runtime;
use crate::engine::{Cause, Clock, Deadline, Failure, Response, TaskId};
use crate::request::Request;
use crate::slices;
use crate::upstream::{Peer, Tap};

/// With its trailers.
pub type End = Result<Box<Response>, Failure>;

type OnEnd<'a> = Box<dyn FnOnce(Option<&End>) + 'a>;

/// Dropping it closes the connection, or resets the stream.
pub struct Relay<'a> {
    pub request: Rc<Request>,
    tap: Rc<Tap>,
    /// The rest of the attempt.
    rest: LocalBoxFuture<'a, End>,
    end: Option<End>,
    on_end: Option<OnEnd<'a>>,
}

impl<'a> Relay<'a> {
    /// As `Session::send`, except that a success with a body ends at its head, and leaves a relay.
    pub async fn send<R: Runtime>(
        session: &'a Session<'a, R>,
        task: TaskId,
        request: Rc<Request>,
        server: Option<Rc<Peer>>,
        deadline: &Deadline,
    ) -> Result<(Box<Response>, Option<Self>), Failure> {
        // The rest outlives the attempt, and so its deadline.
        let (tap, own) = (Rc::<Tap>::default(), Rc::new(deadline.clone()));
        let shared = (request.clone(), tap.clone(), own.clone());
        let rest = async move {
            let (request, tap, deadline) = shared;
            session.send(task, &request, server.as_ref(), Use::Streamed(&tap), &deadline).await
        };
        let mut relay = Self { request, tap, rest: rest.boxed_local(), end: None, on_end: None };

        let head = poll_fn(|cx| {
            relay.read(cx);
            deadline.follow(&own);
            match relay.tap.take_head() {
                None if relay.end.is_none() => Poll::Pending,
                head => Poll::Ready(head),
            }
        });
        let Some(head) = head.await else {
            return relay
                .end
                .take()
                .expect("the attempt has ended")
                .map(|response| (response, None));
        };
        session.tries().succeed(task, R::Clock::now);
        deadline.stop();
        Ok((head, Some(relay)))
    }

    /// `tell` hears once how the response has ended, or that it was given up.
    pub fn on_end(&mut self, tell: impl FnOnce(Option<&End>) + 'a) {
        match &self.end {
            Some(end) => tell(Some(end)),
            None => self.on_end = Some(Box::new(tell)),
        }
    }

    pub fn length(&self) -> Option<usize> {
        self.tap.length()?.try_into().ok()
    }

    /// Reads until the tap is full. A small response needs its connection no longer than that.
    pub fn read(&mut self, cx: &mut Context) {
        if self.end.is_none() {
            if let Poll::Ready(end) = self.rest.poll_unpin(cx) {
                self.finish(Some(end));
            }
        }
    }

    /// Reads the body and drops it. None if it has more than `limit` bytes.
    pub async fn drain<C: Clock>(mut self, mut limit: usize, timeout: Duration) -> Option<End> {
        while self.more::<C>(timeout).await {
            limit = limit.checked_sub(std::mem::take(&mut *self.tap.bytes()).len())?;
        }
        self.end.take()
    }

    /// Passes the body on, no faster than `writer` takes it.
    pub async fn pass<C: Clock>(mut self, writer: &mut impl BodyWriter, timeout: Duration) -> End {
        while self.more::<C>(timeout).await {
            let mut sent = 0;
            poll_fn(|cx| {
                let bytes = self.tap.bytes();
                while sent < bytes.len() {
                    sent += ready!(writer.poll_write(cx, &bytes[sent..]));
                }
                writer.poll_flush(cx)
            })
            .await;
            self.tap.bytes().clear();
        }
        self.end.take().expect("the attempt has ended")
    }

    /// True once the tap has bytes. False if it will get no more, as after a silence of `timeout`.
    async fn more<C: Clock>(&mut self, timeout: Duration) -> bool {
        C::within(timeout, poll_fn(|cx| self.poll_more(cx))).await.unwrap_or_else(|| {
            let silence = Failure::new(Cause::Timeout, format!("nothing read in {timeout:?}"));
            self.finish(Some(Err(silence)));
            false
        })
    }

    fn finish(&mut self, end: Option<End>) {
        if let Some(tell) = self.on_end.take() {
            tell(end.as_ref());
        }
        self.end = end;
    }

    fn poll_more(&mut self, cx: &mut Context) -> Poll<bool> {
        if self.tap.bytes().is_empty() {
            let slice = slices::ended();
            self.read(cx);
            if slices::ended() != slice {
                return Poll::Pending;
            }
        }
        match self.tap.bytes().is_empty() {
            true if self.end.is_none() => Poll::Pending,
            is_empty => Poll::Ready(!is_empty),
        }
    }
}

impl Drop for Relay<'_> {
    fn drop(&mut self) {
        self.finish(None);
    }
}
