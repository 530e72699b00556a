//! Runs hyper's futures for one connection, in place of a runtime.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hyper::client::conn::http2::{self, Builder, SendRequest};

use super::connection::{Connection, ConnectionState, MAX_STREAMS};
use super::upload::Upload;
use super::wakeup::Wakeup;
use super::wire::{Io, Wire};
use crate::attempt::transport::error::Error;
use crate::proto::{Protocol, h2};
use crate::response::Failure;
use crate::runtime::{self, Sleep, Socket};
use crate::slices;

/// The most bytes that a server may send on a stream before its task has read any.
pub const STREAM_WINDOW: u32 = 256 * 1024;
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
// The windows of all streams fit into the connection's, so no stream can stall another.
const _: () = assert!(STREAM_WINDOW as usize * MAX_STREAMS < CONNECTION_WINDOW as usize);

/// The most bytes of a request's body that hyper buffers for the socket.
const SEND_BUFFER: usize = 32 * 1024;

/// hyper's limit on streams until the server's SETTINGS have come. No server can state this one.
const NO_SETTINGS_YET: usize = usize::MAX - 1;

type HyperFuture = LocalBoxFuture<'static, ()>;

/// Collects the futures that hyper spawns, for the driver to poll.
#[derive(Clone, Default)]
struct Executor(Rc<RefCell<Vec<HyperFuture>>>);

struct Driver {
    /// Reads and writes frames.
    transport: Option<HyperFuture>,
    /// Makes streams of requests, until the server takes no more.
    dispatch: Option<http2::Connection<Io, Upload, Executor>>,
    /// This has a future for each stream that waits for its head, and one for each upload.
    streams: FuturesUnordered<HyperFuture>,
    executor: Executor,
    /// The connection takes this over when it opens.
    sender: Option<SendRequest<Upload>>,
    timer: Option<(Instant, Sleep)>,
    /// The wakers of `transport` and of `streams`.
    for_transport: Wakeup,
    for_streams: Wakeup,
}

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        self.0.borrow_mut().push(future.boxed_local());
    }
}

/// Opens `connection` and runs it, until it ends or is dropped. Returns its key, if it is in the pool.
pub async fn drive(
    connection: &Weak<Connection>,
    connect: impl Future<Output = Result<Socket, Failure>>,
    protocol: Protocol,
    buffer: &'static RefCell<Box<[u8]>>,
) -> Option<usize> {
    let wire = connection.upgrade()?.wire.clone();
    let mut run = pin!(async {
        let socket = connect.await?;
        if protocol == Protocol::Http2 && socket.is_http1() {
            return Ok(Some(socket));
        }
        wire.borrow_mut().socket = Some(socket);
        let mut driver = Driver::new(Io(wire.clone(), buffer)).await?;
        poll_fn(|cx| connection.upgrade().map_or(Poll::Ready(()), |it| driver.poll(cx, &it))).await;
        Ok(None)
    });

    poll_fn(|cx| {
        let Some(connection) = connection.upgrade() else { return Poll::Ready(None) };
        connection.wire().driver.get_or_insert_with(|| cx.waker().clone());

        connection.settle(match ready!(run.as_mut().poll(cx)) {
            Ok(None) => ConnectionState::Failed(why_unopened(&mut connection.wire()).into()),
            Ok(socket) => ConnectionState::Http1(socket),
            Err(failure) => ConnectionState::Failed(failure),
        });
        let wire = &mut *connection.wire();
        wire.socket = None;
        Poll::Ready(wire.key)
    })
    .await
}

fn why_unopened(wire: &mut Wire) -> Error {
    let refusal = wire.error.take_if(|error| error.kind() == io::ErrorKind::PermissionDenied);
    refusal.map_or(Error::NoHttp2, Error::Socket)
}

impl Driver {
    async fn new(io: Io) -> Result<Self, Error> {
        let executor = Executor::default();
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let (for_transport, for_streams) = (Wakeup::new(waker.clone()), Wakeup::new(waker));
        let (sender, dispatch) = Builder::new(executor.clone())
            .initial_max_send_streams(NO_SETTINGS_YET)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(h2::MAX_HEADER_LIST)
            .max_send_buf_size(SEND_BUFFER)
            // However many streams a server spoils, the others go on.
            .max_local_error_reset_streams(None)
            .handshake(io)
            .await
            .or(Err(Error::NoHttp2))?;

        let transport = executor.0.borrow_mut().pop();
        let (sender, dispatch, streams) = (Some(sender), Some(dispatch), FuturesUnordered::new());
        Ok(Self {
            transport,
            dispatch,
            streams,
            executor,
            sender,
            timer: None,
            for_transport,
            for_streams,
        })
    }

    /// Returns `Ready` once the connection has ended, and each stream has been told.
    fn poll(&mut self, cx: &mut Context, connection: &Connection) -> Poll<()> {
        self.for_transport.hold();
        self.for_streams.hold();

        // Reading comes first, so that no stream is made after a GOAWAY that has arrived.
        self.poll_transport(connection);
        if self.for_transport.hold() {
            cx.waker().wake_by_ref();
        }
        self.dispatch.take_if(|dispatch| dispatch.poll_unpin(cx).is_ready());
        self.check_liveness(cx, &mut connection.wire());

        // New requests are written with no read in between. hyper holds on to the one that takes the last
        // stream until it is written, and after a GOAWAY nobody could tell whether it had left.
        if self.for_transport.hold() || connection.streams.get() >= connection.limit.get() {
            connection.wire().reads_paused = true;
            self.poll_transport(connection);
            connection.wire().reads_paused = false;
            self.dispatch.take_if(|dispatch| dispatch.poll_unpin(cx).is_ready());
        }

        self.poll_streams(cx);
        let _ = connection.wire().poll_flush(cx);
        self.for_transport.release();
        self.for_streams.release();

        let has_ended = self.transport.is_none() && self.streams.is_empty();
        if has_ended { Poll::Ready(()) } else { Poll::Pending }
    }

    fn poll_transport(&mut self, connection: &Connection) {
        let cx = &mut self.for_transport.context();
        self.transport.take_if(|transport| transport.poll_unpin(cx).is_ready());
        self.follow_limit(connection);
    }

    fn poll_streams(&mut self, cx: &Context) {
        self.streams.extend(self.executor.0.borrow_mut().drain(..));
        let slice = slices::ended();
        // The set wakes itself once it has polled all of its futures, so it gets a second pass.
        for _ in 0..2 {
            self.for_streams.hold();
            let own = &mut self.for_streams.context();
            while self.streams.poll_next_unpin(own) == Poll::Ready(Some(()))
                && slices::ended() == slice
            {}
            if slices::ended() != slice {
                return cx.waker().wake_by_ref();
            }
        }
    }

    fn follow_limit(&mut self, connection: &Connection) {
        let limit = self.dispatch.as_ref().map(http2::Connection::current_max_send_streams);
        let Some(limit) = limit.filter(|&limit| limit != NO_SETTINGS_YET) else { return };

        // A server that allows no stream may yet do so. The tasks wait, and others may join them.
        if limit > 0 || self.sender.is_none() {
            connection.limit.set(limit.min(MAX_STREAMS));
            if let Some(sender) = self.sender.take() {
                connection.settle(ConnectionState::Open(sender));
            }
        }
    }

    fn check_liveness(&mut self, cx: &mut Context, wire: &mut Wire) {
        // A timer that is too early is left to run, since most requests make it needless at once.
        while let Some(due) = wire.liveness.due() {
            self.timer.take_if(|(set, _)| *set > due);
            let (_, timer) = self.timer.get_or_insert_with(|| (due, runtime::sleep_until(due)));
            if timer.poll_unpin(cx).is_pending() {
                return;
            }
            self.timer = None;
            if wire.liveness.advance(runtime::now()) {
                wire.wants_ping = true;
                cx.waker().wake_by_ref();
            }
        }
    }
}
