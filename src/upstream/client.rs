//! Sends one request to one of a host's servers, and to the next if that one cannot take it.

use std::rc::Rc;

use super::connections::Connections;
use super::error::Error;
use super::multiplexer::Multiplexer;
use super::network::Network;
use super::options::Options;
use super::peer::{Health, PeerGuard};
use super::peers::Candidates;
use super::pool::Keepalive;
use super::reader::CodedResponse;
use super::tries::Stage;
use crate::engine::{Cause, Clock, Failure, RetrySafety};
use crate::log::debug;
use crate::proto::Protocol;
use crate::slices;

/// What a connection that fails at once, and the choice of the next server, are worth in bytes.
const FAILOVER: usize = 32 * 1024;

pub struct Client<N: Network> {
    connections: Rc<Connections<N>>,
    multiplexer: Multiplexer<N>,
}

impl<N: Network> Client<N> {
    pub fn new(network: N, keepalive: Keepalive) -> Self {
        let connections = Rc::new(Connections::new(network, keepalive));
        Self { multiplexer: Multiplexer::new(connections.clone()), connections }
    }

    pub fn network(&self) -> &N {
        &self.connections.network
    }

    /// Sends the request to the first of its servers that takes it.
    ///
    /// Every task in flight holds this future, in which an `async fn` would have its arguments twice.
    #[expect(clippy::manual_async_fn)]
    pub fn send(
        &self,
        options: &Options<'_>,
    ) -> impl Future<Output = Result<CodedResponse, Failure>> {
        async move {
            loop {
                let failure = {
                    let mut peer = self.choose(options).await?;
                    let sent = match options.request.protocol {
                        Protocol::Http1 => self.connections.send(&mut peer, options).await,
                        _ => Box::pin(self.multiplexer.send(&mut peer, options)).await,
                    };
                    match sent {
                        Ok(response) => return Ok(Self::accept(response, options)),
                        Err(failure) => failure,
                    }
                };
                Self::fail_over(failure, options)?;
                slices::spend(FAILOVER).await;
            }
        }
    }

    /// Closes idle connections as they expire. Never ends.
    pub async fn reap(&self) {
        self.connections.pool.reap::<N::Clock>().await;
    }

    /// Closes an idle connection if its server has left or spoken, or if nginx wants its slot.
    pub fn check_idle(&self, key: u64) {
        self.connections.pool.check(key);
    }

    /// Closes idle connections until half of the worker's capacity is free.
    pub fn make_way(&self) {
        self.connections.make_way();
    }

    /// Closes the idle connections, and keeps none from now on.
    pub fn stop_pooling(&self) {
        self.connections.pool.shut();
    }

    /// The next server, behind all who have waited for one of that host.
    async fn choose(&self, options: &Options<'_>) -> Result<PeerGuard, Error> {
        let Options { task, request, ref servers, deadline, shared, .. } = *options;
        let choose = move || shared.tries.choose(task, servers, request.hash, N::Clock::now);
        let list = if let Candidates::Any(list) = servers { Some(list) } else { None };

        let peer = match list.is_none_or(|list| list.line.is_empty()).then(choose).flatten() {
            Some(peer) => peer?,
            None => {
                debug!(shared.log, "the servers of {request} are at max_conns, waiting");
                shared.tries.hold(task, Stage::AtMaxConns);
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
        debug!(shared.log, "server {} chosen for {request}", peer.server.name());
        Ok(peer)
    }

    fn accept(response: CodedResponse, options: &Options) -> CodedResponse {
        let is_erring = !response.response.ok && response.response.meaning().is_server_error();
        Self::report(Some(if is_erring { Health::Erring } else { Health::Good }), options);
        options.deadline.stop();
        response
    }

    /// Gives the failure back unless another server can be tried.
    fn fail_over(failure: Failure, options: &Options) -> Result<(), Failure> {
        let Options { task, ref servers, shared, .. } = *options;
        let is_servers =
            matches!(failure.cause, Cause::Connect | Cause::Tls | Cause::Timeout | Cause::Protocol);
        Self::report(
            (is_servers && failure.error_source.is_none()).then_some(Health::Failed),
            options,
        );

        match failure.retry_safety {
            RetrySafety::Any => shared.tries.fail_over(task, failure, servers, N::Clock::now),
            _ => Err(failure),
        }
    }

    /// A server that gives up when the client's time is over has done as it was told.
    fn report(health: Option<Health>, Options { task, shared, .. }: &Options) {
        let in_time = shared.client_deadline.is_none_or(|end| N::Clock::now() < end);
        shared.tries.report(*task, health.filter(|_| in_time), N::Clock::now);
    }
}
