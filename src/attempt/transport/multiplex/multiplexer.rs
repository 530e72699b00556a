//! Finds a stream for a request, and another one if the server refuses the first.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use ::h2::Reason;
use futures_util::future::{Either, select};

use super::exchange::exchange;
use super::group::{ConnectionGroup, StreamPermit};
use crate::attempt::state::Attempt;
use crate::attempt::transport::connections::Connections;
use crate::attempt::transport::error::Error;
use crate::attempt::transport::h1;
use crate::attempt::transport::h2::{self, Connection, Opened};
use crate::attempt::transport::pool::IdleConnection;
use crate::attempt::transport::selection::{Outgoing, transport};
use crate::engine::Phase;
use crate::log::debug;
use crate::proto::h2::Error::{GoingAway, Lost, Refused, Reset};
use crate::proto::{Protocol, Transport};
use crate::request::{Request, is_idempotent};
use crate::response::{AttemptResult, Failure, RetrySafety};
use crate::runtime::{self, Socket};
use crate::upstream::Server;
use crate::weak_map::WeakMap;

/// How often a server that does no work may turn an attempt away before it fails.
const MAX_REFUSALS: usize = 10;

/// A request with a larger field or head gets a connection of its own.
const MAX_SHARED_FIELD: usize = 8 * 1024;
const MAX_SHARED_HEAD: usize = 16 * 1024;

#[derive(Default)]
pub struct Multiplexer {
    groups: WeakMap<(*const Server, Transport), ConnectionGroup>,
}

enum Route {
    Stream(StreamPermit),
    /// The server has chosen HTTP/1. The flag says whether the connection is reused.
    Http1(Socket, bool),
}

impl Multiplexer {
    pub async fn send(
        &self,
        connections: &'static Connections,
        outgoing: &Outgoing<'_>,
    ) -> AttemptResult {
        let Outgoing { attempt, request, .. } = *outgoing;
        let (mut may_reuse, mut refusals) = (true, 0);
        loop {
            let group = self.group(attempt, request);
            let route = match group.find(attempt.job.settings().connect_timeout) {
                Some(open) if open.is_open() => {
                    attempt.reach_server();
                    Route::Stream(StreamPermit::new(&connections.pool, group, open))
                }
                _ => Box::pin(self.find(connections, outgoing, may_reuse)).await?,
            };

            let permit = match route {
                Route::Stream(permit) => permit,
                Route::Http1(socket, reused) => {
                    match Box::pin(h1::exchange(connections, socket, reused, outgoing)).await {
                        Some(result) => return result,
                        None => may_reuse = false,
                    }
                    attempt.connection.set(None);
                    continue;
                }
            };

            let is_first = !permit.connection.is_used.replace(true);
            connections.count(attempt, !is_first);
            let was_sent = attempt.sent.replace(true);
            let (error, permit) = match exchange(permit, attempt, request).await {
                Ok(result) => return result,
                Err(unanswered) => unanswered,
            };

            let Connection { served_nothing, is_retired, .. } = &*permit.connection;
            match error {
                Refused | GoingAway => {
                    attempt.sent.set(was_sent);
                    served_nothing.set(served_nothing.get() || is_first);
                    // A GOAWAY from a server that has served a request is progress, and does not count.
                    refusals += usize::from(error == Refused || served_nothing.get());
                    is_retired.set(is_retired.get() || error == GoingAway || refusals > 1);
                    if refusals == MAX_REFUSALS {
                        return Err(permit.excuse(Error::Stream(error).into()));
                    }
                }
                Lost(_) if permit.was_open && may_reuse && is_idempotent(&request.method) => {
                    may_reuse = false;
                }
                Reset(Reason::HTTP_1_1_REQUIRED) if request.protocol == Protocol::Http2 => {
                    attempt.sent.set(was_sent);
                    drop(permit);
                    return Box::pin(send_over_http1(connections, outgoing)).await;
                }
                _ => return Err(permit.blame(Error::Stream(error))),
            }
            debug!(attempt.job.log(), "sending again after {error}");
        }
    }

    fn group(&self, attempt: &Attempt, request: &Request) -> Rc<ConnectionGroup> {
        let (peer, transport) = (attempt.peer(), transport(attempt, request));
        if has_large_head(request) {
            return ConnectionGroup::new(peer.server.clone(), transport, true);
        }
        let key = (Rc::as_ptr(&peer.server), transport.clone());
        self.groups.get(key, || ConnectionGroup::new(peer.server.clone(), transport, false))
    }

    /// Finds room on a connection, or opens one, and waits until that is open.
    async fn find(
        &self,
        connections: &'static Connections,
        outgoing: &Outgoing<'_>,
        may_reuse: bool,
    ) -> Result<Route, Failure> {
        let Outgoing { attempt, request, .. } = *outgoing;
        let (timeout, mut group) =
            (attempt.job.settings().connect_timeout, self.group(attempt, request));
        loop {
            let found = group.find(timeout).map(Either::Left);
            let found = match found.or_else(|| connections.try_acquire(outgoing).map(Either::Right))
            {
                Some(found) => found,
                None => {
                    let (room, permit) =
                        (pin!(group.wait(timeout)), pin!(connections.acquire(outgoing)));
                    let first = connections.wait(select(room, permit), outgoing);
                    match first.await? {
                        Either::Left((connection, _)) => Either::Left(connection),
                        Either::Right((permit, _)) => Either::Right(permit),
                    }
                }
            };
            // The attempt may have chosen another peer while it waited.
            if !Rc::ptr_eq(&group.server, &attempt.peer().server) {
                group = self.group(attempt, request);
                continue;
            }

            attempt.reach_server();
            let connection = match found {
                Either::Left(connection) => connection,
                Either::Right(permit) => {
                    let may_reuse = may_reuse && !group.is_private;
                    let connection =
                        match connections.reuse(&group.server, &group.transport, may_reuse) {
                            Some(IdleConnection::Http1(socket)) => {
                                group.limit.set(1);
                                attempt.connection.set(Some(permit));
                                return Ok(Route::Http1(socket, true));
                            }
                            Some(IdleConnection::Http2(connection)) => connection,
                            None => open(connections, &group),
                        };
                    connection.permit.set(Some(permit));
                    group.offer(&connection);
                    connection
                }
            };

            let permit = StreamPermit::new(&connections.pool, group.clone(), connection);
            if permit.was_open {
                return Ok(Route::Stream(permit));
            }
            if let Some(route) = wait_until_open(permit, attempt, timeout).await? {
                return Ok(route);
            }
        }
    }
}

/// A server may close the whole connection because of a head that it finds too large, as nginx does.
#[inline]
fn has_large_head(request: &Request) -> bool {
    request.head_size() > MAX_SHARED_FIELD && {
        let (target, mut headers) = request.head();
        request.head_size() > MAX_SHARED_HEAD
            || ":path".len() + target.len() > MAX_SHARED_FIELD
            || headers.any(|it| it.name().len() + it.value().len() > MAX_SHARED_FIELD)
    }
}

async fn send_over_http1(
    connections: &'static Connections,
    outgoing: &Outgoing<'_>,
) -> AttemptResult {
    let Outgoing { attempt, request, candidates } = outgoing;
    debug!(attempt.job.log(), "sending again over HTTP/1.1, as the server requires");
    let mut request = request.with_headers(&[], std::iter::empty());
    request.protocol = Protocol::Http1;
    let (request, candidates) = (&request.into(), candidates.clone());
    h1::send(connections, &Outgoing { attempt, request, candidates }).await
}

/// The connection belongs to the worker, and goes on opening as long as any task waits for it.
fn open(connections: &'static Connections, group: &ConnectionGroup) -> Rc<Connection> {
    let connection = Rc::new(Connection::new(group.limit.get()));
    let (address, transport) = (group.server.address.clone(), group.transport.clone());
    let weak = Rc::downgrade(&connection);

    connections.promised.set(connections.promised.get() + 1);
    runtime::spawn(async move {
        connections.promised.set(connections.promised.get() - 1);
        let connect = async {
            let socket = runtime::connect(&address, transport.bind.as_deref(), None)?.await?;
            let mut socket = socket.expect("it has no timeout");
            weak.upgrade().filter(|_| transport.tls.is_some()).inspect(|it| it.begin_handshake());
            Box::pin(runtime::handshake(&mut socket, &address, &transport)).await?;
            Ok(socket)
        };
        if let Some(key) = h2::drive(&weak, connect, transport.protocol, &connections.buffer).await
        {
            connections.pool.check(key);
        }
    });
    connection
}

/// Returns `None` if the connection turns out to have no room for this task.
async fn wait_until_open(
    permit: StreamPermit,
    attempt: &Attempt,
    timeout: Duration,
) -> Result<Option<Route>, Failure> {
    attempt.enter(Phase::Connect);
    let connection = permit.connection.clone();
    let opened = pin!(connection.opened(|| attempt.enter(Phase::Tls)));
    let opened = match runtime::within(timeout, opened).await {
        Some(opened) => opened.map_err(|it| permit.blame(it.retry_safety(RetrySafety::Any)))?,
        None if connection.is_connected() => return Err(permit.blame(Error::NoStream(timeout))),
        None => return Err(permit.blame(Error::ConnectTimeout(timeout))),
    };

    let limit = if let Opened::Http2 = opened { connection.limit.get() } else { 1 };
    permit.group.limit.set(limit.max(1));
    Ok(match opened {
        Opened::Http1(socket) => socket.map(|socket| {
            attempt.connection.set(connection.permit.take());
            Route::Http1(socket, false)
        }),
        Opened::Http2 if connection.streams.get() <= limit => {
            permit.group.offer(&connection);
            Some(Route::Stream(permit))
        }
        Opened::Http2 => None,
    })
}
