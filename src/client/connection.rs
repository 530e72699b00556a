//! One HTTP/1.1 connection. hyper's half of it has no task of its own: whoever waits on the
//! connection polls it.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::task::AtomicWaker;
use http::{HeaderMap, Request};
use hyper::client::conn::http1;
use hyper::rt::{Read, Write};

use super::headers::FANOUT_DEPTH;
use super::pool::Reusable;
use super::response::{self, MAX_HEAD, MAX_HEADERS, Reader};
use super::room::Seat;
use super::tap::{Tap, Traffic};
use super::{Call, Options, Payload};
use crate::engine::{Cause, Failure, Replay, Reply};

/// Polls of a connection that keeps making progress before others get a turn. Each moves at most
/// one buffer.
const TURNS: usize = 32;

pub(super) struct Connection<S: Read + Write + Unpin> {
    sender: http1::SendRequest<Payload>,
    /// None once hyper is done with the stream, which closes it.
    driver: Option<http1::Connection<Tap<S>, Payload>>,
    traffic: Rc<Traffic>,
    relay: Arc<Relay>,
    waker: Waker,
    /// The last response's map, emptied, so that a request needs no new one.
    spare: HeaderMap,
    _seat: Seat,
}

/// The one waker that hyper ever sees. Its halves wake each other several times for each request;
/// that only turns the loop in `poll_with`, and the owner hears of the socket alone.
#[derive(Default)]
struct Relay {
    polling: AtomicBool,
    woken: AtomicBool,
    owner: AtomicWaker,
}

impl Relay {
    fn hand_to(&self, owner: &Waker) {
        self.owner.register(owner);
        self.polling.store(false, Relaxed);
    }
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.woken.store(true, Relaxed);
        if !self.polling.load(Relaxed) {
            self.owner.wake();
        }
    }
}

impl<S: Read + Write + Unpin> Connection<S> {
    pub fn new(stream: S, seat: Seat) -> Result<Self, Failure> {
        let traffic = Rc::<Traffic>::default();
        let (sender, driver) = http1::Builder::new()
            .title_case_headers(true)
            .max_buf_size(MAX_HEAD)
            .max_headers(MAX_HEADERS)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .handshake(Tap::new(stream, traffic.clone()))
            .now_or_never()
            .expect("an HTTP/1 handshake does no I/O")
            .map_err(response::classify)?;

        let relay = Arc::<Relay>::default();
        let waker = relay.clone().into();
        let spare = HeaderMap::new();
        Ok(Self { sender, driver: Some(driver), traffic, relay, waker, spare, _seat: seat })
    }

    /// Whether any byte has come in answer to the last request.
    pub fn was_answered(&self) -> bool {
        self.traffic.head.get().size > 0
    }

    pub async fn exchange(&mut self, call: &Call, options: &Options<'_>) -> Result<Reply, Failure> {
        match self.converse(call, options).await {
            Err(failure) if !self.traffic.written.get() => Err(failure.replay(Replay::Any)),
            result => result,
        }
    }

    async fn converse(&mut self, call: &Call, options: &Options<'_>) -> Result<Reply, Failure> {
        self.traffic.begin();
        self.relay.polling.store(true, Relaxed);

        let (mut reader, mut body) = {
            let mut response = pin!({
                let request = self.request(call, options)?;
                self.sender.send_request(request)
            });
            let step =
                |cx: &mut Context| self.poll_with(cx.waker(), |cx| response.as_mut().poll(cx));
            let (mut head, body) = poll_fn(step).await.map_err(response::classify)?.into_parts();

            let has_length = self.traffic.head.get().has_length;
            let reader = Reader::new(&mut head, &body, has_length, &options.reading)?;
            head.headers.clear();
            self.spare = head.headers;
            (reader, body)
        };

        // A small body has come with its head, and needs no further poll of the connection.
        let mut step = |cx: &mut Context| reader.poll_body(&mut body, cx);
        match step(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result?,
            Poll::Pending => poll_fn(|cx| self.poll_with(cx.waker(), &mut step)).await?,
        }
        reader.finish()
    }

    fn request(&mut self, call: &Call, options: &Options) -> Result<Request<Payload>, Failure> {
        let mut request = Request::new(call.body.clone());
        *request.method_mut() = call.method.clone();
        *request.uri_mut() = call.path.clone().into();
        *request.headers_mut() = std::mem::take(&mut self.spare);

        let headers = call.headers.iter().cloned();
        for (name, value) in headers.chain([(FANOUT_DEPTH, options.depth.clone())]) {
            let full = |_| Failure::new(Cause::Invalid, "too many request headers");
            request.headers_mut().try_append(name, value).map_err(full)?;
        }
        Ok(request)
    }

    /// Polls hyper and `step` in turn, until `step` is ready or both wait for the socket.
    fn poll_with<T>(
        &mut self,
        owner: &Waker,
        mut step: impl FnMut(&mut Context) -> Poll<T>,
    ) -> Poll<T> {
        let cx = &mut Context::from_waker(&self.waker);
        self.relay.polling.store(true, Relaxed);

        for _ in 0..TURNS {
            self.relay.woken.store(false, Relaxed);
            if self.driver.as_mut().is_some_and(|driver| driver.poll_unpin(cx).is_ready()) {
                self.driver = None;
            }
            // It waits for nothing but hyper, which has just had its turn.
            if let Poll::Ready(output) = step(&mut Context::from_waker(Waker::noop())) {
                return Poll::Ready(output);
            }
            if !self.relay.woken.load(Relaxed) {
                self.relay.hand_to(owner);
                return Poll::Pending;
            }
        }

        owner.wake_by_ref();
        Poll::Pending
    }
}

impl<S: Read + Write + Unpin> Reusable for Box<Connection<S>> {
    fn is_reusable(&mut self, waker: &Waker) -> bool {
        let just_used = self.relay.polling.load(Relaxed);
        if just_used && self.sender.is_ready() {
            // hyper is idle already, and only woke itself over the response.
            self.relay.woken.store(false, Relaxed);
            self.relay.hand_to(waker);
        } else if just_used || self.relay.woken.load(Relaxed) {
            // It closes an idle connection on which anything arrives, be it only the end of it.
            let _ = self.poll_with(waker, |_| Poll::<()>::Pending);
        }

        let spent = self.traffic.blocked.get() || self.traffic.head.get().old;
        self.driver.is_some() && self.sender.is_ready() && !spent
    }
}
