//! The worker's connections to servers: how many there may be, and those that are idle.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, ready};

use super::error::Error;
use super::exchange::{BUFFER, Exchange};
use super::h2::Connection;
use super::limit::{Limit, Slots};
use super::network::{Idle, Network, Socket, WorkerBuffer};
use super::options::Options;
use super::peer::PeerGuard;
use super::pool::{Keepalive, Pool};
use super::reader::CodedResponse;
use super::server::Server;
use super::tries::Stage;
use crate::engine::{Clock, Failure, OwnedPermit, Permit, Phase, RetrySafety};
use crate::log::{Level, debug};
use crate::throttle::RateLimited;

pub struct Connections<N: Network> {
    pub network: N,
    pub pool: Pool<Parked<N::Socket>>,
    pub buffer: WorkerBuffer,
    /// The slots that are promised to HTTP/2 connections whose drivers have yet to start.
    pub promised: Cell<usize>,
    limit: Limit,
    warning: RateLimited,
}

pub enum Parked<S> {
    Http1(S),
    Http2(Rc<Connection<S>>),
}

impl<N: Network> Connections<N> {
    pub fn new(network: N, keepalive: Keepalive) -> Self {
        let buffer = Rc::new(vec![0; BUFFER].into_boxed_slice().into());
        let (promised, limit, warning) = Default::default();
        Self { network, pool: Pool::new(keepalive), buffer, promised, limit, warning }
    }

    /// Sends the request over HTTP/1. An `async fn` would hold its arguments twice.
    #[expect(clippy::manual_async_fn)]
    pub fn send(
        &self,
        peer: &mut PeerGuard,
        options: &Options<'_>,
    ) -> impl Future<Output = Result<CodedResponse, Failure>> {
        async move {
            let _permit = 'permit: {
                if let Some(permit) = self.permit(options) {
                    break 'permit permit;
                }
                // Boxed, so that tasks which need not wait do not carry the space.
                Box::pin(self.wait(self.acquire(options), peer, options)).await?
            };
            let mut may_reuse = true;

            loop {
                options.shared.tries.reach(options.task, N::Clock::now());
                let (socket, reused) = 'open: {
                    if let Some(Parked::Http1(idle)) = self.reuse(&peer.server, may_reuse, options)
                    {
                        break 'open (idle, true);
                    }
                    (self.connect(&peer.server, options).await?, false)
                };
                match self.exchange(&peer.server, socket, reused, options).await {
                    Some(result) => return result,
                    None => may_reuse = false,
                }
            }
        }
    }

    /// One exchange over HTTP/1. None if the request should go again on a new connection.
    pub fn exchange(
        &self,
        server: &Rc<Server>,
        socket: N::Socket,
        reused: bool,
        options: &Options<'_>,
    ) -> impl Future<Output = Option<Result<CodedResponse, Failure>>> {
        self.count(server, reused, options);
        let (mut exchange, mut socket) = (Exchange::new(options), Some(socket));

        poll_fn(move |cx| {
            let open = socket.as_mut().expect("the exchange has not ended");
            let result = ready!(exchange.poll(cx, open, &mut self.buffer.borrow_mut()));

            if let Some(idle) = socket.take().filter(|_| result.is_ok() && exchange.keeps_alive()) {
                self.pool.park(server, options.transport(), Parked::Http1(idle), N::Clock::now());
            }
            Poll::Ready(match result.map_err(|failure| exchange.judge(failure, reused)) {
                Err((failure, true)) => {
                    debug!(options.shared.log, "sending again after {failure}");
                    None
                }
                result => Some(result.map_err(|(failure, _)| failure)),
            })
        })
    }

    /// The right to have one more connection in use, if it can be had at once.
    pub fn permit(&self, options: &Options) -> Option<Permit<'_>> {
        self.limit.try_acquire(options.request.share_key, self.slots())
    }

    pub async fn acquire(&self, options: &Options<'_>) -> Permit<'_> {
        self.limit.acquire::<N::Clock>(options.request.share_key, || self.slots()).await
    }

    pub fn own(&self, permit: Permit) -> OwnedPermit {
        self.limit.own(permit)
    }

    /// Waits for what the worker has none of. Chooses again if `peer` has been left out meanwhile.
    pub async fn wait<T>(
        &self,
        wait: impl Future<Output = T>,
        peer: &mut PeerGuard,
        options: &Options<'_>,
    ) -> Result<T, Error> {
        let Options { task, request, ref servers, deadline, shared, .. } = *options;
        debug!(shared.log, "no connection is free for {request}, waiting");
        if self.warning.is_due() {
            let (origin, why) = (&request.origin, "it has its share of worker_connections");
            shared.log.write(
                Level::Warn,
                format_args!("fanout tasks for {origin} wait for a connection: {why}"),
            );
        }

        shared.tries.hold(task, Stage::NoConnection);
        let before = peer.failures();
        let found = deadline.suspend::<N::Clock, _>(wait).await;

        if peer.failures() != before && shared.tries.avoids(peer, N::Clock::now) {
            if let Some(other) = shared.tries.choose(task, servers, request.hash, N::Clock::now) {
                *peer = other?;
            }
        }
        Ok(found)
    }

    /// An idle connection, or else room for a new one.
    pub fn reuse(
        &self,
        server: &Server,
        may: bool,
        options: &Options,
    ) -> Option<Parked<N::Socket>> {
        let idle = may.then(|| self.pool.take(server, &options.transport())).flatten();
        if idle.is_none() {
            while self.limit.is_crowded(self.slots()) && self.pool.close_oldest() {}
            if self.slots().is_short() {
                self.pool.close_oldest();
            }
        }
        idle
    }

    /// Closes idle connections until half of the worker's capacity is free.
    pub fn make_way(&self) {
        let is_short = |Slots { capacity, .. }| capacity.free < capacity.total / 2;
        while is_short(self.slots()) && self.pool.close_oldest() {}
    }

    /// Hears that a request has its connection.
    pub fn count(&self, server: &Server, reused: bool, options: &Options) {
        options.time(Phase::FirstByte);
        self.network.count_connection(reused);
        let how = if reused { "reused" } else { "opened" };
        debug!(options.shared.log, "connection to {} {how}", server.name());
    }

    fn slots(&self) -> Slots {
        let mut capacity = self.network.capacity();
        capacity.free = capacity.free.saturating_sub(self.promised.get());
        Slots { capacity, idle: self.pool.len() }
    }

    async fn connect(&self, server: &Server, options: &Options<'_>) -> Result<N::Socket, Failure> {
        options.time(Phase::Connect);
        let secures = || options.time(Phase::Tls);
        let connect = pin!(self.network.connect(&server.address, options.transport(), secures));
        match N::Clock::within(options.shared.connect_timeout, connect).await {
            Some(connected) => connected.map_err(|failure| failure.retry_safety(RetrySafety::Any)),
            None => Err(Error::ConnectTimeout(options.shared.connect_timeout).into()),
        }
    }
}

impl<S: Socket> Idle for Parked<S> {
    fn is_quiet(&mut self) -> bool {
        match self {
            Self::Http1(socket) => socket.is_quiet(),
            Self::Http2(connection) => connection.is_quiet(),
        }
    }

    fn set_idle(&mut self, key: Option<u64>) {
        match self {
            Self::Http1(socket) => socket.set_idle(key),
            Self::Http2(connection) => connection.set_idle(key),
        }
    }
}
