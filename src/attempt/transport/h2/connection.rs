//! What the tasks on a connection share with its driver.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http2::SendRequest;
use tokio::sync::Notify;

use super::upload::Upload;
use super::wire::Wire;
use crate::limit::SharePermit;
use crate::proto::h2;
use crate::request::is_idempotent;
use crate::response::Failure;
use crate::runtime::{self, Socket};

/// Servers close a connection on which many streams are reset: Netty does at 200 in 30 seconds. Any
/// open stream may be reset, so the open streams and the recent resets together stay within this.
pub const MAX_STREAMS: usize = 120;

/// With this many recent resets, a connection has too little room left to be worth keeping.
const MAX_RESETS: usize = 100;

/// Resets are forgotten once there has been none for this many milliseconds.
const RESET_MEMORY: usize = 30_000;

/// An HTTP/2 connection, which is closed when it is dropped.
pub struct Connection {
    pub(super) wire: Rc<RefCell<Wire>>,
    pub encoder: RefCell<h2::Encoder>,
    state: RefCell<ConnectionState>,
    /// Announces each step of its opening.
    progress: Notify,
    has_handshake: Cell<bool>,
    /// The server's limit on streams, or a guess until the server has stated it.
    pub limit: Cell<usize>,
    /// The tasks that have a stream, or wait for it to open.
    pub streams: Cell<usize>,
    /// The number of recent resets, and the time of the last.
    resets: Cell<(usize, usize)>,
    /// Its place among the worker's connections, which it holds while it has streams.
    pub permit: Cell<Option<SharePermit>>,
    /// Whether it has had a request.
    pub is_used: Cell<bool>,
    /// Whether the server has turned its first request away.
    pub served_nothing: Cell<bool>,
    /// Whether it must get no more requests.
    pub is_retired: Cell<bool>,
    /// Whether its end has been counted against the server.
    pub is_blamed: Cell<bool>,
}

pub(super) enum ConnectionState {
    Opening(Instant),
    Open(SendRequest<Upload>),
    /// The server has chosen HTTP/1. The first task that asks gets the socket.
    Http1(Option<Socket>),
    Failed(Failure),
}

pub enum Opened {
    Http2,
    Http1(Option<Socket>),
}

impl Connection {
    pub fn new(limit: usize) -> Self {
        Self {
            wire: Rc::default(),
            encoder: RefCell::default(),
            state: ConnectionState::Opening(runtime::now()).into(),
            progress: Notify::new(),
            has_handshake: Cell::new(false),
            limit: limit.into(),
            streams: Cell::new(0),
            resets: Cell::default(),
            permit: Cell::new(None),
            is_used: Cell::new(false),
            served_nothing: Cell::new(false),
            is_retired: Cell::new(false),
            is_blamed: Cell::new(false),
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(*self.state.borrow(), ConnectionState::Open(_))
    }

    /// Whether it has a socket, though the server may not have allowed a stream yet.
    pub fn is_connected(&self) -> bool {
        self.wire().socket.is_some()
    }

    /// Whether it has been silent for so long that it may be dead.
    pub fn is_in_doubt(&self) -> bool {
        self.wire().liveness.is_in_doubt()
    }

    /// Whether one more task may join. A connection still opening after `timeout` may be stuck.
    pub fn has_room(&self, timeout: Duration) -> bool {
        self.streams.get() < self.limit.get().min(MAX_STREAMS.saturating_sub(self.recent_resets()))
            && match *self.state.borrow() {
                ConnectionState::Opening(since) => runtime::now() - since < timeout,
                _ => self.is_usable(),
            }
    }

    /// Notes that the module has reset a stream.
    pub fn note_reset(&self) {
        self.resets.set((self.recent_resets() + 1, runtime::turn_millis()));
        self.is_retired.set(self.is_retired.get() || self.recent_resets() >= MAX_RESETS);
    }

    #[inline]
    fn recent_resets(&self) -> usize {
        let (count, last) = self.resets.get();
        if count > 0 && runtime::turn_millis().wrapping_sub(last) < RESET_MEMORY {
            count
        } else {
            0
        }
    }

    pub fn begin_handshake(&self) {
        self.has_handshake.set(true);
        self.progress.notify_waiters();
    }

    /// Waits until the opening has ended. Calls `on_handshake` if it has to wait for TLS.
    pub async fn opened(&self, on_handshake: impl Fn()) -> Result<Opened, Failure> {
        loop {
            match &mut *self.state.borrow_mut() {
                ConnectionState::Opening(_) if self.has_handshake.get() => on_handshake(),
                ConnectionState::Opening(_) => {}
                ConnectionState::Open(_) => return Ok(Opened::Http2),
                ConnectionState::Http1(socket) => return Ok(Opened::Http1(socket.take())),
                ConnectionState::Failed(failure) => return Err(failure.clone()),
            }
            self.progress.notified().await;
        }
    }

    /// Sends a request. The connection must be open. Dropping the future resets the stream.
    pub fn send(
        &self,
        request: Request<Upload>,
    ) -> impl Future<Output = Result<Response<Incoming>, h2::Error>> + use<> {
        let ConnectionState::Open(sender) = &mut *self.state.borrow_mut() else {
            unreachable!("it is open")
        };
        self.wire().liveness.on_request(runtime::now);

        // hyper gives back a request that it has not touched. One that it cancels may just have left.
        let may_repeat = is_idempotent(request.method());
        sender.try_send_request(request).map_err(move |error| {
            let goes_again = error.message().is_some() || error.error().is_canceled() && may_repeat;
            if goes_again { h2::Error::GoingAway } else { error.into_error().into() }
        })
    }

    pub fn note_answer(&self) {
        self.wire().liveness.on_response();
    }

    /// Sets the result of opening the connection, unless it already has one.
    pub(super) fn settle(&self, new: ConnectionState) {
        if let state @ ConnectionState::Opening(_) = &mut *self.state.borrow_mut() {
            *state = new;
            self.progress.notify_waiters();
        }
    }

    pub(super) fn wire(&self) -> RefMut<'_, Wire> {
        self.wire.borrow_mut()
    }

    fn is_usable(&self) -> bool {
        matches!(&*self.state.borrow(), ConnectionState::Open(sender) if !sender.is_closed())
            && !self.is_retired.get()
            && !self.is_in_doubt()
    }

    /// Whether the pool can keep the connection. This wakes the driver, which reads what has arrived.
    pub fn is_quiet(&self) -> bool {
        self.wire().wake();
        self.is_usable()
            && self.limit.get() > 0
            && self.wire().socket.as_ref().is_some_and(|socket| !socket.is_wanted())
    }

    pub fn set_idle(&self, key: Option<usize>) {
        self.wire().set_idle(key);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let wire = &mut *self.wire.borrow_mut();
        wire.socket = None;
        wire.wake();
    }
}
