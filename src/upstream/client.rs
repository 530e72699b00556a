//! Sends one request to one of a host's servers, over pooled connections.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Context;

use super::error::Error;
use super::exchange::{BUFFER, Exchange};
use super::limit::{Limit, Slots};
use super::list::Candidates;
use super::member::{Health, Lease};
use super::network::Network;
use super::options::Options;
use super::pool::{Keepalive, Pool};
use super::reader::Response;
use super::server::Server;
use super::tries::Stage;
use crate::engine::{Cause, Clock, Failure, Permit, Replay};
use crate::log::{Level, debug};
use crate::slices;
use crate::throttle::Seldom;

/// What a connection that fails at once, and the choice of the next server, are worth in bytes.
const FAILOVER: usize = 32 * 1024;

pub struct Client<N: Network> {
    pub network: N,
    pool: Pool<N::Socket>,
    limit: Limit,
    buffer: RefCell<Box<[u8]>>,
    warning: Seldom,
}

impl<N: Network> Client<N> {
    pub fn new(network: N, keepalive: Keepalive) -> Self {
        let (buffer, (limit, warning)) = (RefCell::new(vec![0; BUFFER].into()), Default::default());
        Self { network, pool: Pool::new(keepalive), limit, buffer, warning }
    }

    /// Sends the request to the first of its servers that takes it.
    ///
    /// This is one future rather than one for each step, since every task in flight holds it. An
    /// `async fn` would also hold its arguments twice.
    #[expect(clippy::manual_async_fn)]
    pub fn send(&self, options: &Options<'_>) -> impl Future<Output = Result<Response, Failure>> {
        async move {
            loop {
                let failure = 'server: {
                    let mut member = self.choose(options).await?;
                    let _permit = self.permit(&mut member, options).await?;
                    let mut may_reuse = true;

                    loop {
                        let (mut socket, reused) = 'open: {
                            if let Some(idle) = self.reuse(&member.server, may_reuse, options) {
                                break 'open (idle, true);
                            }
                            match self.connect(&member.server, options).await {
                                Ok(socket) => (socket, false),
                                Err(failure) => break 'server failure,
                            }
                        };
                        self.count(&member.server, reused, options);

                        let mut exchange = Exchange::new(options);
                        let poll = |cx: &mut Context| {
                            exchange.poll(cx, &mut socket, &mut self.buffer.borrow_mut())
                        };
                        match poll_fn(poll).await {
                            Ok(response) => {
                                if exchange.keeps_alive() {
                                    self.pool.park(
                                        &member.server,
                                        options.transport(),
                                        socket,
                                        N::Clock::now(),
                                    );
                                }
                                return Ok(Self::accept(response, options));
                            }
                            Err(failure) => match exchange.judge(failure, reused) {
                                (failure, false) => break failure,
                                (failure, true) => {
                                    debug!(options.shared.log, "sending again after {failure}")
                                }
                            },
                        }
                        may_reuse = false;
                    }
                };
                Self::fail_over(failure, options)?;
                slices::spend(FAILOVER).await;
            }
        }
    }

    /// Closes idle connections as they expire. Never ends.
    pub async fn reap(&self) {
        self.pool.reap::<N::Clock>().await;
    }

    /// Closes an idle connection if its server has left or spoken, or if nginx wants its slot.
    pub fn check_idle(&self, key: u64) {
        self.pool.check(key);
    }

    /// Closes idle connections until half of the worker's capacity is free.
    pub fn make_way(&self) {
        let is_short = |Slots { capacity, .. }| capacity.free < capacity.total / 2;
        while is_short(self.slots()) && self.pool.close_oldest() {}
    }

    /// Closes the idle connections, and keeps none from now on.
    pub fn stop_pooling(&self) {
        self.pool.shut();
    }

    /// The next server, behind all who have waited for one of that host.
    async fn choose(&self, options: &Options<'_>) -> Result<Lease, Error> {
        let Options { task, request, ref servers, deadline, shared, .. } = *options;
        let choose = move || shared.tries.choose(task, servers, request.hash, N::Clock::now);
        let list = if let Candidates::Any(list) = servers { Some(list) } else { None };

        let member = match list.is_none_or(|list| list.line.is_empty()).then(choose).flatten() {
            Some(member) => member?,
            None => {
                debug!(shared.log, "the servers of {request} are at max_conns, waiting");
                shared.tries.enter(task, Stage::AtMaxConns);
                let list = list.expect("only a list has max_conns");
                let has_room = || list.up().any(|it| !it.is_full() && !it.is_failed(N::Clock::now));
                // Boxed, so that tasks which need not wait do not carry the space.
                Box::pin(
                    deadline
                        .suspend::<N::Clock, _>(list.line.wait::<N::Clock, _>(choose, has_room)),
                )
                .await?
            }
        };
        debug!(shared.log, "server {} chosen for {request}", member.server.name());
        Ok(member)
    }

    async fn permit(&self, member: &mut Lease, options: &Options<'_>) -> Result<Permit<'_>, Error> {
        match self.limit.try_acquire(options.request.holder, self.slots()) {
            Some(permit) => Ok(permit),
            None => Box::pin(self.wait_for_permit(member, options)).await,
        }
    }

    /// Chooses again if `member` has been left out meanwhile.
    async fn wait_for_permit(
        &self,
        member: &mut Lease,
        options: &Options<'_>,
    ) -> Result<Permit<'_>, Error> {
        let Options { task, request, ref servers, deadline, shared, .. } = *options;
        debug!(shared.log, "no connection is free for {request}, waiting");
        if self.warning.is_due() {
            let (origin, why) = (&request.origin, "it has its share of worker_connections");
            shared.log.write(
                Level::Warn,
                format_args!("fanout tasks for {origin} wait for a connection: {why}"),
            );
        }

        shared.tries.enter(task, Stage::NoConnection);
        let (before, wait) =
            (member.failures(), self.limit.acquire::<N::Clock>(request.holder, || self.slots()));
        let permit = deadline.suspend::<N::Clock, _>(wait).await;

        if member.failures() != before && shared.tries.shuns(member, N::Clock::now) {
            if let Some(other) = shared.tries.choose(task, servers, request.hash, N::Clock::now) {
                *member = other?;
            }
        }
        Ok(permit)
    }

    fn slots(&self) -> Slots {
        Slots { capacity: self.network.capacity(), idle: self.pool.len() }
    }

    /// An idle connection, or else room for a new one.
    fn reuse(&self, server: &Server, may: bool, options: &Options) -> Option<N::Socket> {
        options.shared.tries.reach(options.task, N::Clock::now());
        let idle = may.then(|| self.pool.take(server, &options.transport())).flatten();
        if idle.is_none() {
            while self.limit.is_crowded(self.slots()) && self.pool.close_oldest() {}
            if self.slots().is_short() {
                self.pool.close_oldest();
            }
        }
        idle
    }

    async fn connect(&self, server: &Server, options: &Options<'_>) -> Result<N::Socket, Failure> {
        let connect = pin!(self.network.connect(&server.address, options.transport()));
        match N::Clock::within(options.shared.connect_timeout, connect).await {
            Some(connected) => connected.map_err(|failure| failure.replay(Replay::Any)),
            None => Err(Error::ConnectTimeout(options.shared.connect_timeout).into()),
        }
    }

    fn count(&self, server: &Server, reused: bool, options: &Options) {
        self.network.count_connection(reused);
        let how = if reused { "reused" } else { "opened" };
        debug!(options.shared.log, "connection to {} {how}", server.name());
    }

    fn accept(mut response: Response, options: &Options) -> Response {
        let (Options { task, deadline, shared, .. }, reply) = (options, &mut response.reply);
        let status = reply.head.status;
        reply.ok = shared.success.iter().any(|range| range.contains(&status.as_u16()));

        let health =
            if reply.ok || !status.is_server_error() { Health::Good } else { Health::Erring };
        shared.tries.report(*task, Some(health), N::Clock::now);
        deadline.stop();
        response
    }

    /// Gives the failure back unless another server can be tried.
    fn fail_over(failure: Failure, options: &Options) -> Result<(), Failure> {
        let Options { task, ref servers, shared, .. } = *options;
        let is_servers =
            matches!(failure.cause, Cause::Connect | Cause::Tls | Cause::Timeout | Cause::Protocol);
        shared.tries.report(
            task,
            (is_servers && !failure.is_local).then_some(Health::Failed),
            N::Clock::now,
        );

        match failure.replay {
            Replay::Any => shared.tries.fail_over(task, failure, servers, N::Clock::now),
            _ => Err(failure),
        }
    }
}
