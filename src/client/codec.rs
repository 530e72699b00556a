//! hyper, at work on one stream after another. It has no task of its own: whoever waits for the
//! response polls it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use http::Request;
use hyper::client::conn::http1;

use super::response::{self, Reader, Reading};
use super::tap::Tap;
use super::{Payload, Stream};
use crate::engine::{Failure, Reply};

/// Polls of a connection that keeps making progress before others get a turn. Each moves at most
/// one buffer.
const TURNS: usize = 32;

pub(super) struct Codec<S: Stream> {
    pub tap: Tap<S>,
    sender: http1::SendRequest<Payload>,
    /// None once hyper has closed it.
    driver: Option<http1::Connection<Tap<S>, Payload>>,
    woken: Arc<Flag>,
    /// The one waker that hyper ever sees. Its halves wake each other several times for each
    /// request, always while they are being polled; a task hears of its socket alone.
    waker: Waker,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl<S: Stream> Codec<S> {
    pub fn new(builder: &http1::Builder, muted: bool) -> Box<Self> {
        let [tap, theirs] = Tap::pair(muted);
        let handshake = builder.handshake(theirs).now_or_never().and_then(Result::ok);
        let (sender, driver) = handshake.expect("a handshake does no I/O");
        let woken = Arc::<Flag>::default();
        Box::new(Self { tap, sender, driver: Some(driver), waker: woken.clone().into(), woken })
    }

    pub async fn converse(
        &mut self,
        request: Request<Payload>,
        reading: &Reading<'_>,
    ) -> Result<Reply, Failure> {
        let (mut reader, mut body) = {
            let mut response = pin!(self.sender.send_request(request));
            let mut step = |cx: &mut Context| response.as_mut().poll(cx);
            let response = poll_fn(|cx| self.drive(cx.waker(), &mut step)).await;
            let (mut head, body) = response.map_err(response::classify)?.into_parts();

            let has_length = self.tap.traffic().head.has_length;
            (Reader::new(&mut head, &body, has_length, reading)?, body)
        };

        // A small body has come with its head, and needs no further poll of the connection.
        let mut step = |cx: &mut Context| reader.poll_body(&mut body, cx);
        match step(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result?,
            Poll::Pending => poll_fn(|cx| self.drive(cx.waker(), &mut step)).await?,
        }
        reader.finish()
    }

    /// Whether hyper would take another request. It would not after `Connection: close`, nor with
    /// a byte left over from the response.
    pub fn is_idle(&mut self) -> bool {
        if !self.sender.is_ready() {
            let _ = self.drive(Waker::noop(), |_| Poll::<()>::Pending);
        }
        self.sender.is_ready() && self.driver.is_some()
    }

    /// Polls hyper and `step` in turn, until `step` is ready or both wait for the socket.
    fn drive<T>(
        &mut self,
        owner: &Waker,
        mut step: impl FnMut(&mut Context) -> Poll<T>,
    ) -> Poll<T> {
        let cx = &mut Context::from_waker(&self.waker);
        self.tap.hand_to(owner);

        for _ in 0..TURNS {
            self.woken.0.store(false, Relaxed);
            if self.driver.as_mut().is_some_and(|driver| driver.poll_unpin(cx).is_ready()) {
                self.driver = None;
            }
            // It waits for nothing but hyper, which has just had its turn.
            if let Poll::Ready(output) = step(&mut Context::from_waker(Waker::noop())) {
                return Poll::Ready(output);
            }
            if !self.woken.0.load(Relaxed) {
                return Poll::Pending;
            }
        }

        owner.wake_by_ref();
        Poll::Pending
    }
}
