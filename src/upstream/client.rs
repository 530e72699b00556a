//! Sends one request to one of a host's servers, over pooled connections.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Context;

use super::error::Error;
use super::exchange::{BUFFER, Exchange};
use super::limit::{Limit, Permit};
use super::network::Network;
use super::options::Options;
use super::pool::{Connection, Keepalive, Pool};
use super::server::Server;
use crate::engine::{Clock, Failure, Replay, Reply};
use crate::log::debug;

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

    /// Sends the request to the first of its servers that takes it.
    ///
    /// This is one future rather than one for each step, since every task in flight holds it. An
    /// `async fn` would also hold its arguments twice.
    pub fn send(&self, options: &Options<'_>) -> impl Future<Output = Result<Box<Reply>, Failure>> {
        let (mut left, mut may_reuse) = (options.servers.len(), true);

        async move {
            let mut server = next(options)?;

            loop {
                debug!(
                    options.shared.log,
                    "server {} chosen for {}",
                    server.name(),
                    options.request
                );

                let (failure, stale) = 'failed: {
                    let (mut connection, reused) = 'open: {
                        // A claim in a variable would take space until the response has come.
                        let _permit = match self.claim_in_turn(server, may_reuse, options).await {
                            Claim::Idle(connection) => break 'open (connection, true),
                            Claim::New(permit) => permit,
                        };
                        match self.connect(server, options).await {
                            Ok(socket) => (Connection { socket, _permit }, false),
                            Err(failure) => break 'failed (failure, false),
                        }
                    };
                    self.network.count_connection(reused);
                    debug!(
                        options.shared.log,
                        "connection to {} {}",
                        server.name(),
                        if reused { "reused" } else { "opened" }
                    );

                    let mut exchange = Exchange::new(options);
                    let poll = |cx: &mut Context| {
                        exchange.poll(cx, &mut connection.socket, &mut self.buffer.borrow_mut())
                    };
                    match poll_fn(poll).await {
                        Ok(reply) => {
                            if exchange.keeps_alive() {
                                self.park(server, options, connection);
                            }
                            return reply.decode(options).await;
                        }
                        Err(failure) => exchange.judge(failure, reused),
                    }
                };

                if stale {
                    debug!(options.shared.log, "sending again after {failure}");
                    may_reuse = false;
                } else if failure.replay == Replay::Any && left > 1 {
                    options.shared.tries.fail_over(options.task, failure);
                    (server, left, may_reuse) = (next(options)?, left - 1, true);
                } else {
                    return Err(failure);
                }
            }
        }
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

    fn park(&self, server: &Rc<Server>, options: &Options, connection: Connection<N::Socket>) {
        self.pool.park(server, options.transport(), connection, N::Clock::now());
        self.limit.notify();
    }

    /// Waits for a claim, behind all who came earlier.
    async fn claim_in_turn(
        &self,
        server: &Rc<Server>,
        may_reuse: bool,
        options: &Options<'_>,
    ) -> Claim<N> {
        let Options { request, deadline, shared, .. } = *options;
        let claim = move || {
            let claim = self.claim(server, may_reuse, options)?;
            options.shared.tries.reach(options.task, server);
            Some(claim)
        };
        if let Some(claim) = self.limit.is_clear(request.nested).then(claim).flatten() {
            return claim;
        }

        debug!(shared.log, "no connection is free for {}, waiting", server.name());
        let wait = self.limit.wait::<N::Clock, _>(request.nested, claim);
        // Boxed, so that tasks which need not wait do not carry the space.
        Box::pin(deadline.suspend::<N::Clock, _>(wait)).await
    }

    async fn connect(&self, server: &Server, options: &Options<'_>) -> Result<N::Socket, Failure> {
        let connect = pin!(self.network.connect(&server.address, options.transport()));
        match N::Clock::within(options.shared.connect_timeout, connect).await {
            Some(connected) => connected.map_err(|failure| failure.replay(Replay::Any)),
            None => Err(Error::ConnectTimeout(options.shared.connect_timeout).into()),
        }
    }

    fn claim(&self, server: &Server, may_reuse: bool, options: &Options) -> Option<Claim<N>> {
        if let Some(idle) =
            may_reuse.then(|| self.pool.take(server, &options.transport())).flatten()
        {
            return Some(Claim::Idle(idle));
        }
        loop {
            let permit = self.limit.try_acquire(self.network.capacity(), options.request.nested);
            if permit.is_some() || !self.pool.close_oldest() {
                return permit.map(Claim::New);
            }
        }
    }
}

fn next<'a>(options: &'a Options) -> Result<&'a Rc<Server>, Error> {
    options.servers.get(options.shared.tries.advance(options.task)).ok_or(Error::NoServer)
}
