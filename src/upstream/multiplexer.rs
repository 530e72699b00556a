//! Sends a request over HTTP/2: finds it a stream, and another if the server turns that away.

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, select};

use super::connections::{Connections, Parked};
use super::error::Error;
use super::group::{Group, Groups};
use super::h2::{self, Connection, Ending, Opened};
use super::network::Network;
use super::options::Options;
use super::peer::PeerGuard;
use super::reader::CodedResponse;
use crate::engine::{
    Attempts, Clock, ErrorSource, Failure, OwnedPermit, Permit, Phase, RetrySafety,
};
use crate::log::debug;
use crate::proto::h2::Error::{GoingAway, Lost, Refused};
use crate::request::is_idempotent;

/// How often an attempt is turned away by a server that does no work, before it fails.
const MAX_REFUSALS: usize = 10;

pub struct Multiplexer<N: Network> {
    connections: Rc<Connections<N>>,
    groups: Rc<Groups<N::Socket>>,
}

enum Way<'a, N: Network> {
    Stream(Seat<'a, N>),
    /// The server has chosen that. With whether the connection is reused.
    Http1(N::Socket, bool, Option<OwnedPermit>),
}

/// A task's place on a connection. The last to leave hands the connection to the pool.
struct Seat<'a, N: Network> {
    connections: &'a Connections<N>,
    group: Rc<Group<N::Socket>>,
    connection: Rc<Connection<N::Socket>>,
    /// Whether the connection was open by then, so that its server may have closed it since.
    is_late: bool,
}

impl<N: Network> Multiplexer<N> {
    pub fn new(connections: Rc<Connections<N>>) -> Self {
        Self { connections, groups: Groups::new() }
    }

    pub async fn send(
        &self,
        peer: &mut PeerGuard,
        options: &Options<'_>,
    ) -> Result<CodedResponse, Failure> {
        let Options { task, request, shared, .. } = *options;
        let (mut may_reuse, mut refusals) = (true, 0);
        let mut group = self.groups.of(&peer.server, options.transport());

        loop {
            let seat = match self.find(&mut group, peer, may_reuse, options).await? {
                Way::Stream(seat) => seat,
                Way::Http1(socket, reused, _permit) => {
                    may_reuse = false;
                    // Boxed, so that streams do not carry the space.
                    let exchange = self.connections.exchange(&peer.server, socket, reused, options);
                    match Box::pin(exchange).await {
                        Some(result) => return result,
                        None => continue,
                    }
                }
            };

            let (connection, was_sent) = (&*seat.connection, shared.tries.sent(task));
            let is_first = !connection.is_used.replace(true);
            self.connections.count(&peer.server, !is_first, options);
            shared.tries.set_sent(task, true);

            let error = match h2::exchange::<_, N::Clock>(connection, options).await {
                Ending::Answered(result) => return result.map_err(|it| seat.blame(it)),
                Ending::Unanswered(error) => error,
            };
            match error {
                Refused | GoingAway => {
                    shared.tries.set_sent(task, was_sent);
                    connection.served_nothing.set(connection.served_nothing.get() || is_first);
                    // A server that serves a few on each connection gets through them all in the end.
                    refusals += usize::from(error == Refused || connection.served_nothing.get());
                    if error == GoingAway || refusals > 1 {
                        connection.is_retired.set(true);
                    }
                    if refusals == MAX_REFUSALS {
                        return Err(Error::Stream(error).into());
                    }
                }
                Lost(_) if seat.is_late && may_reuse && is_idempotent(&request.method) => {
                    may_reuse = false;
                }
                _ => return Err(seat.blame(Error::Stream(error).into())),
            }
            debug!(shared.log, "sending again after {error}");
        }
    }

    /// A seat on an open connection, unless the server speaks only HTTP/1.
    async fn find(
        &self,
        group: &mut Rc<Group<N::Socket>>,
        peer: &mut PeerGuard,
        may_reuse: bool,
        options: &Options<'_>,
    ) -> Result<Way<'_, N>, Failure> {
        let (patience, now) = (options.shared.connect_timeout, N::Clock::now);

        loop {
            let found = group.find(patience, now).map(Either::Left);
            let found = match found.or_else(|| self.connections.permit(options).map(Either::Right))
            {
                Some(found) => found,
                None => Box::pin(self.wait(group, peer, options)).await?,
            };
            if !Rc::ptr_eq(&group.server, &peer.server) {
                *group = self.groups.of(&peer.server, options.transport());
                continue;
            }

            options.shared.tries.reach(options.task, now());
            let connection = match found {
                Either::Left(connection) => connection,
                Either::Right(permit) => {
                    let permit = Some(self.connections.own(permit));
                    let connection = match self.connections.reuse(&group.server, may_reuse, options)
                    {
                        Some(Parked::Http1(socket)) => {
                            group.limit.set(1);
                            return Ok(Way::Http1(socket, true, permit));
                        }
                        Some(Parked::Http2(connection)) => connection,
                        None => self.open(group),
                    };
                    connection.permit.set(permit);
                    group.offer(&connection);
                    connection
                }
            };

            let seat = Seat::new(&self.connections, group.clone(), connection);
            if seat.is_late {
                return Ok(Way::Stream(seat));
            }
            if let Some(way) = Box::pin(seat.wait(options)).await? {
                return Ok(way);
            }
        }
    }

    /// Room on a connection or the right to one more, whichever comes first.
    async fn wait(
        &self,
        group: &Group<N::Socket>,
        peer: &mut PeerGuard,
        options: &Options<'_>,
    ) -> Result<Either<Rc<Connection<N::Socket>>, Permit<'_>>, Error> {
        let room = pin!(group.wait(options.shared.connect_timeout, N::Clock::now));
        let permit = pin!(self.connections.acquire(options));
        Ok(match self.connections.wait(select(room, permit), peer, options).await? {
            Either::Left((connection, _)) => Either::Left(connection),
            Either::Right((permit, _)) => Either::Right(permit),
        })
    }

    /// The connection belongs to the worker, and opens as long as any task waits for it.
    fn open(&self, group: &Group<N::Socket>) -> Rc<Connection<N::Socket>> {
        let connection = Rc::new(Connection::new(group.limit.get(), N::Clock::now()));
        let (weak, connections) = (Rc::downgrade(&connection), self.connections.clone());
        let (address, transport) = (group.server.address.clone(), group.transport.clone());

        connections.promised.set(connections.promised.get() + 1);
        self.connections.network.spawn(async move {
            connections.promised.set(connections.promised.get() - 1);
            let (protocol, buffer) = (transport.protocol, connections.buffer.clone());
            let secures = || _ = weak.upgrade().inspect(|it| it.begin_handshake());
            let connect = connections.network.connect(&address, transport, secures);
            if let Some(key) = h2::drive::<_, N::Clock>(&weak, connect, protocol, buffer).await {
                connections.pool.check(key);
            }
        });
        connection
    }
}

impl<'a, N: Network> Seat<'a, N> {
    fn new(
        connections: &'a Connections<N>,
        group: Rc<Group<N::Socket>>,
        connection: Rc<Connection<N::Socket>>,
    ) -> Self {
        let is_late = connection.is_open();
        connection.streams.set(connection.streams.get() + 1);
        if is_late {
            group.limit.set(connection.limit.get());
        }
        Self { connections, group, connection, is_late }
    }

    /// A connection that fails counts against its server once, however many tasks it takes with it.
    fn blame(&self, mut failure: Failure) -> Failure {
        let has_failed = !(self.connection.is_open() && self.connection.is_connected());
        if has_failed && self.connection.is_blamed.replace(true) {
            failure.error_source = Some(ErrorSource::Counted);
        }
        failure
    }

    /// Waits for the connection to open. None if it turns out to have no room for this task.
    async fn wait(self, options: &Options<'_>) -> Result<Option<Way<'a, N>>, Failure> {
        let (connection, timeout) = (&*self.connection, options.shared.connect_timeout);
        options.time(Phase::Connect);
        let opened =
            match N::Clock::within(timeout, pin!(connection.opened(|| options.time(Phase::Tls))))
                .await
            {
                Some(opened) => {
                    opened.map_err(|failure| self.blame(failure.retry_safety(RetrySafety::Any)))?
                }
                None if connection.is_connected() => {
                    return Err(self.blame(Error::NoStream(timeout).into()));
                }
                None => return Err(self.blame(Error::ConnectTimeout(timeout).into())),
            };

        let limit = if let Opened::Http2 = opened { connection.limit.get() } else { 1 };
        self.group.limit.set(limit.max(1));
        Ok(match opened {
            Opened::Http1(socket) => {
                socket.map(|it| Way::Http1(it, false, connection.permit.take()))
            }
            Opened::Http2 if connection.streams.get() <= limit => {
                self.group.offer(&self.connection);
                Some(Way::Stream(self))
            }
            Opened::Http2 => None,
        })
    }
}

impl<N: Network> Drop for Seat<'_, N> {
    fn drop(&mut self) {
        let Self { connections, group, connection, .. } = self;
        connection.streams.set(connection.streams.get() - 1);
        if connection.streams.get() > 0 {
            return group.offer(connection);
        }
        group.withdraw(connection);
        connection.permit.set(None);
        let idle = Parked::Http2(connection.clone());
        connections.pool.park(&group.server, group.transport.clone(), idle, N::Clock::now());
    }
}
