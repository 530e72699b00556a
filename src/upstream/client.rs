//! Sends one request to one of a host's servers, over pooled connections.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use super::error::Error;
use super::exchange::{BUFFER, Exchange};
use super::limit::{Limit, Permit};
use super::list::Candidates;
use super::network::Network;
use super::pool::{Connection, Keepalive, Pool};
use super::reader::Reading;
use super::server::Server;
use crate::engine::{Clock, Deadline, Failure, Replay, Reply};
use crate::log::{Log, debug};
use crate::request::{Prepared, is_idempotent};

/// A request, how to send it, and what to keep of its response.
pub struct Options<'a> {
    pub request: &'a Prepared,
    pub deadline: &'a Deadline,
    pub connect_timeout: Duration,
    pub reading: Reading<'a>,
    pub log: &'a Log,
}

pub struct Client<N: Network> {
    pub network: N,
    pool: Pool<N::Socket>,
    limit: Rc<Limit>,
    buffer: RefCell<Box<[u8]>>,
}

/// A connection, or the right to open one.
enum Claim<N: Network> {
    Idle(Connection<N::Socket>),
    New(Permit),
}

impl<N: Network> Client<N> {
    pub fn new(network: N, keepalive: Keepalive) -> Self {
        let buffer = RefCell::new(vec![0; BUFFER].into());
        Self { network, pool: Pool::new(keepalive), limit: Rc::default(), buffer }
    }

    /// Sends the request to the first of `servers` that takes it.
    pub async fn send(
        &self,
        servers: &mut Candidates<'_>,
        options: &Options<'_>,
    ) -> Result<Reply, Failure> {
        let mut unsent = None;

        for server in servers {
            debug!(options.log, "server {} chosen for {}", server.name(), options.request);
            match self.send_to(server, options).await {
                Ok(reply) => return Ok(reply),
                Err(mut failure) => {
                    failure.message = format!("{}: {}", server.name(), failure.message);
                    if failure.replay != Replay::Any {
                        return Err(failure);
                    }
                    debug!(options.log, "nothing was sent: {failure}");
                    unsent = Some(failure);
                }
            }
        }

        Err(unsent.unwrap_or_else(|| Error::NoServer.into()))
    }

    /// Closes idle connections as they expire. Never ends.
    pub async fn reap(&self) {
        self.pool.reap::<N::Clock>().await;
    }

    /// Closes an idle connection if its server has left or spoken.
    pub fn check_idle(&self, key: u64) {
        self.pool.check(key);
    }

    /// Closes the idle connections, and keeps none from now on.
    pub fn stop_pooling(&self) {
        self.pool.shut();
    }

    async fn send_to(&self, server: &Rc<Server>, options: &Options<'_>) -> Result<Reply, Failure> {
        let (request, mut may_reuse) = (options.request, true);

        loop {
            let at_once = may_reuse && self.limit.is_clear(request.nested);
            let idle = at_once.then(|| self.pool.take(server, request.tls.as_ref())).flatten();
            let (mut connection, reused) = match idle {
                Some(connection) => (connection, true),
                // Boxed, so that tasks on pooled connections do not carry the space for it.
                None => Box::pin(self.obtain(server, may_reuse, options)).await?,
            };
            self.network.count_connection(reused);
            let how = if reused { "reused" } else { "opened" };
            debug!(options.log, "connection to {} {how}", server.name());

            let mut exchange = Exchange::new(request, &options.reading);
            let socket = &mut connection.socket;
            let result =
                poll_fn(|cx| exchange.poll(cx, socket, &mut self.buffer.borrow_mut())).await;

            let mut failure = match result {
                Ok(reply) => {
                    if exchange.keeps_alive() {
                        self.pool.park(server, request.tls.as_ref(), connection, N::Clock::now());
                        self.limit.notify();
                    }
                    return Ok(reply);
                }
                Err(failure) => failure,
            };
            if !exchange.written && failure.replay == Replay::Idempotent {
                failure.replay = Replay::Any;
            }

            // A server may close an idle connection at the very moment that it is reused.
            let stale = reused && !exchange.answered;
            match failure.replay {
                Replay::Any if reused => may_reuse = false,
                Replay::Idempotent if stale && is_idempotent(&request.method) => may_reuse = false,
                _ => return Err(failure),
            }
            debug!(options.log, "connection to {} was stale: {failure}", server.name());
        }
    }

    /// Waits for a connection, and says whether it has been used before.
    async fn obtain(
        &self,
        server: &Server,
        may_reuse: bool,
        options: &Options<'_>,
    ) -> Result<(Connection<N::Socket>, bool), Failure> {
        let Options { request, deadline, connect_timeout, .. } = *options;
        let wait = self
            .limit
            .wait::<N::Clock, _>(request.nested, || self.claim(server, may_reuse, request));

        let _permit = match deadline.suspend::<N::Clock, _>(wait).await {
            Claim::Idle(connection) => return Ok((connection, true)),
            Claim::New(permit) => permit,
        };

        let connect = self.network.connect(&server.address, request.tls.as_deref());
        match N::Clock::within(connect_timeout, connect).await {
            Some(Ok(socket)) => Ok((Connection { socket, _permit }, false)),
            Some(Err(failure)) => Err(failure.replay(Replay::Any)),
            None => Err(Error::ConnectTimeout(connect_timeout).into()),
        }
    }

    fn claim(&self, server: &Server, may_reuse: bool, request: &Prepared) -> Option<Claim<N>> {
        if let Some(idle) =
            may_reuse.then(|| self.pool.take(server, request.tls.as_ref())).flatten()
        {
            return Some(Claim::Idle(idle));
        }
        loop {
            let permit = self.limit.try_acquire(self.network.capacity(), request.nested);
            if permit.is_some() || !self.pool.close_oldest() {
                return permit.map(Claim::New);
            }
        }
    }
}
