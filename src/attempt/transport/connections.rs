//! The worker's connections to servers: how many there may be, and those that are idle.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::time::Duration;

use super::error::Error;
use super::pool::{IdleConnection, Keepalive, Pool};
use super::quota::Slots;
use super::selection::{Outgoing, transport};
use crate::attempt::state::{Attempt, AttemptStage};
use crate::engine::Phase;
use crate::limit::{SharePermit, Shares};
use crate::log::{Level, debug};
use crate::proto::Transport;
use crate::request::Request;
use crate::response::Failure;
use crate::runtime::{self, Socket};
use crate::telemetry::Metrics;
use crate::throttle::RateLimited;
use crate::upstream::Server;

/// Nothing tells a module that a client's connection has closed, so the next waiter looks again
/// this often.
const RECHECK: Duration = Duration::from_millis(50);

const BUFFER_SIZE: usize = 128 * 1024;

pub struct Connections {
    pub pool: Pool,
    /// Every connection is read into this, for the length of one poll. So a waiting task holds no
    /// buffer, and this one stays in the processor's cache.
    pub(super) buffer: RefCell<Box<[u8]>>,
    /// The slots that are promised to HTTP/2 connections whose drivers have yet to start.
    pub(super) promised: Cell<usize>,
    /// Each permit is the right to have one connection in use.
    shares: Shares,
    metrics: Option<&'static Metrics>,
    warning: RateLimited,
}

impl Connections {
    pub(super) fn new(keepalive: Keepalive, metrics: Option<&'static Metrics>) -> Self {
        let buffer = vec![0; BUFFER_SIZE].into_boxed_slice().into();
        let (promised, shares, warning) = Default::default();
        Self { pool: Pool::new(keepalive), buffer, promised, shares, metrics, warning }
    }

    /// Closes idle connections until half of the worker's capacity is free.
    pub fn make_way(&self) {
        let is_short = |Slots { capacity, .. }| capacity.free < capacity.total / 2;
        while is_short(self.slots()) && self.pool.close_oldest() {}
    }

    #[inline]
    pub(super) fn try_acquire(&'static self, request: &Request) -> Option<SharePermit> {
        self.shares.try_acquire(request.share_key, self.slots().quota(request.share_key.depth))
    }

    pub(super) async fn acquire(&'static self, request: &Request) -> SharePermit {
        let quota = || self.slots().quota(request.share_key.depth);
        self.shares.acquire(request.share_key, quota, Some(RECHECK)).await
    }

    /// Waits for a connection. Chooses another peer if the attempt's own has failed meanwhile.
    pub(super) async fn wait<T>(
        &self,
        wait: impl Future<Output = T>,
        outgoing: &Outgoing<'_>,
    ) -> Result<T, Error> {
        let Outgoing { attempt, request, .. } = outgoing;
        let (log, origin) = (attempt.job.log(), &request.origin);
        debug!(log, "no connection is free for {request}, waiting");
        if self.warning.is_due() {
            let why = "it has its share of worker_connections";
            log.write(
                Level::Warn,
                format_args!("fanout tasks for {origin} wait for a connection: {why}"),
            );
        }

        let (peer, breaker) = (attempt.peer().clone(), attempt.job.settings().breaker);
        let failures = peer.failures();
        let found = attempt.wait(AttemptStage::WaitingForConnection, wait).await;
        if peer.failures() != failures && (peer.is_failed() || peer.is_barred(breaker)) {
            outgoing.choose()?;
        }
        Ok(found)
    }

    /// Returns an idle connection if the caller `may_reuse` one, or else makes room for a new one.
    #[inline(always)]
    pub(super) fn reuse(
        &self,
        server: &Server,
        transport: &Transport,
        may_reuse: bool,
    ) -> Option<IdleConnection> {
        let idle = may_reuse.then(|| self.pool.take(server, transport)).flatten();
        if idle.is_none() {
            while self.slots().is_crowded() && self.pool.close_oldest() {}
            if self.slots().is_short() {
                self.pool.close_oldest();
            }
        }
        idle
    }

    pub(super) async fn connect(attempt: &Attempt, request: &Request) -> Result<Socket, Failure> {
        attempt.enter(Phase::Connect);
        let (peer, transport) = (attempt.peer().clone(), transport(attempt, request));
        let connect =
            runtime::connect(&peer.server.address, &transport, || attempt.enter(Phase::Tls));

        let timeout = attempt.job.settings().connect_timeout;
        Ok(runtime::within(timeout, pin!(connect))
            .await
            .ok_or(Error::ConnectTimeout(timeout))??)
    }

    /// Notes that an attempt has its connection.
    #[inline]
    pub(super) fn count(&self, attempt: &Attempt, reused: bool) {
        attempt.enter(Phase::FirstByte);
        self.metrics.inspect(|metrics| metrics.count_connection(reused));
        let how = if reused { "reused" } else { "opened" };
        debug!(attempt.job.log(), "connection to {} {how}", attempt.peer().server.name());
    }

    #[inline]
    fn slots(&self) -> Slots {
        let mut capacity = runtime::capacity();
        capacity.free = capacity.free.saturating_sub(self.promised.get());
        Slots { capacity, idle: self.pool.len(), usage: self.shares.usage() }
    }
}
