//! The worker's connections to servers: how many there may be, and those that are idle.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::time::Duration;

use super::error::Error;
use super::pool::{IdleConnection, Keepalive, Pool};
use super::selection::{Outgoing, transport};
use crate::attempt::state::{Attempt, AttemptStage};
use crate::engine::Phase;
use crate::limit::{Pressure, Quota, SharePermit, Shares, Usage};
use crate::log::{Level, debug};
use crate::proto::Transport;
use crate::response::Failure;
use crate::runtime::{self, Capacity, Socket};
use crate::telemetry::Metrics;
use crate::throttle::RateLimited;
use crate::upstream::{Scarce, Server};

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
    /// The slots that are left for clients.
    pub pressure: Pressure,
    /// Each permit is the right to have one connection in use.
    shares: Shares,
    metrics: Option<&'static Metrics>,
    warning: RateLimited,
}

impl Connections {
    pub(super) fn new(keepalive: Keepalive, metrics: Option<&'static Metrics>) -> Self {
        let buffer = vec![0; BUFFER_SIZE].into_boxed_slice().into();
        let (promised, pressure, shares, warning) = Default::default();
        Self { pool: Pool::new(keepalive), buffer, promised, pressure, shares, metrics, warning }
    }

    /// Closes idle connections until half of the worker's capacity is free.
    pub fn make_way(&self) {
        let is_short = |Slots { capacity, .. }| capacity.free < capacity.total / 2;
        while is_short(self.slots()) && self.pool.close_oldest() {}
    }

    pub fn usage(&self) -> Usage {
        self.shares.usage()
    }

    /// Counts the connections that any task could still have.
    pub(super) fn spare(&self) -> usize {
        self.slots().common().saturating_sub(self.usage().total)
    }

    /// Returns a permit for a connection to the attempt's peer.
    #[inline(always)]
    pub(super) fn try_acquire(&'static self, outgoing: &Outgoing) -> Option<SharePermit> {
        let (peer, key) = (outgoing.attempt.peer(), outgoing.request.share_key);
        let share = peer.share(Scarce::Connections, &self.shares, key.depth.into(), || key);
        share.try_acquire(self.quota(&peer.server, key.depth)).ok()
    }

    pub(super) async fn acquire(&'static self, outgoing: &Outgoing<'_>) -> SharePermit {
        let (peer, key) = (outgoing.attempt.peer().clone(), outgoing.request.share_key);
        let share = peer.share(Scarce::Connections, &self.shares, key.depth.into(), || key);
        share.acquire(|| self.quota(&peer.server, key.depth), Some(RECHECK)).await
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

        outgoing.wait_with_peer(attempt.wait(AttemptStage::WaitingForConnection, wait)).await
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

    /// `fanout_connect_timeout` holds for the connection and its TLS handshake together.
    pub(super) async fn connect(
        Outgoing { attempt, request, .. }: &Outgoing<'_>,
    ) -> Result<Socket, Failure> {
        attempt.enter(Phase::Connect);
        let (timeout, bind) = (attempt.job.settings().connect_timeout, attempt.job.bind.as_deref());
        let deadline = runtime::now() + timeout;
        let late = || Error::ConnectTimeout(attempt.job.settings().connect_timeout);

        let connect = runtime::connect(&attempt.peer().server.address, bind, Some(timeout))?;
        let mut socket = connect.await?.ok_or_else(late)?;
        if request.tls.is_some() {
            attempt.enter(Phase::Tls);
            let handshake = Box::pin(async {
                let (peer, transport) = (attempt.peer().clone(), transport(attempt, request));
                let handshake =
                    pin!(runtime::handshake(&mut socket, &peer.server.address, &transport));
                runtime::within(deadline.saturating_duration_since(runtime::now()), handshake).await
            });
            handshake.await.ok_or_else(late)??;
        }
        Ok(socket)
    }

    /// Notes that an attempt has its connection.
    #[inline]
    pub(super) fn count(&self, attempt: &Attempt, reused: bool) {
        attempt.enter(Phase::FirstByte);
        self.metrics.inspect(|metrics| metrics.count_connection(reused));
        let how = if reused { "reused" } else { "opened" };
        debug!(attempt.job.log(), "connection to {} {how}", attempt.peer().server.name());
    }

    #[inline(always)]
    fn quota(&self, server: &Server, depth: u8) -> Quota {
        let slots = self.slots();
        // At least a third is common, so this spares most attempts the exact count.
        match 2 * slots.usage.total < slots.capacity.free {
            true => Quota::PLENTY,
            false => self.scarce_quota(server, depth),
        }
    }

    /// A slow server needs many connections, and gives each back in time. So it may have more than the
    /// common ones, as long as the clients have room. One that has stopped answering comes last.
    #[cold]
    fn scarce_quota(&self, server: &Server, depth: u8) -> Quota {
        let slots = self.slots();
        let has_room = slots.capacity.free + slots.idle > slots.capacity.total / 8
            && self.pressure.admits(usize::MAX);
        if has_room && server.pace.is_slow_but_steady() && !server.is_own() {
            return Quota::PLENTY;
        }
        Quota { yields: server.pace.is_silent(), ..slots.quota(depth, self.pressure.room().free) }
    }

    #[inline]
    fn slots(&self) -> Slots {
        let mut capacity = runtime::capacity();
        capacity.free = capacity.free.saturating_sub(self.promised.get());
        Slots { capacity, idle: self.pool.len(), usage: self.usage() }
    }
}

/// Decides how many connections to servers the worker may have. They must leave nginx enough for
/// its clients, and those to one server must leave some for the other servers.
#[derive(Clone, Copy)]
struct Slots {
    capacity: Capacity,
    /// The idle connections, which could be closed to free more slots.
    idle: usize,
    /// The connections in use.
    usage: Usage,
}

impl Slots {
    /// Whether one more connection would make nginx evict idle clients to accept new ones.
    fn is_short(self) -> bool {
        self.capacity.free <= self.sixteenth() + 1
    }

    /// Whether an idle connection must close before another opens. A few may always stay, or a
    /// healthy host would lose its own while a stalled one holds the slots.
    fn is_crowded(self) -> bool {
        self.idle > self.sixteenth() && self.capacity.free < self.usage.total + self.margin()
    }

    /// Leaves a free slot for each connection in use, because its other end takes one if the server is
    /// this nginx. The margin gives way in a worker full of clients, which must still be served.
    #[inline]
    fn common(self) -> usize {
        let all = self.capacity.free + self.idle + self.usage.total;
        (all.saturating_sub(self.margin()) / 2).max(all.div_ceil(3))
    }

    /// `room` counts the free slots together with those of idle connections, the clients' too.
    fn quota(self, depth: u8, room: usize) -> Quota {
        let (usage, unused) = (self.usage, self.capacity.free + self.idle);
        // Once clients have taken the slots that were left for the other ends, the reserve may use
        // more of what is spare.
        let (spare, reserve) = (unused + usage.reserved, self.sixteenth());
        let is_overrun = usage.total - usage.reserved > spare;
        let part =
            |spare: usize| if is_overrun { spare * 3 / 4 } else { spare.saturating_sub(1) / 2 };

        // Idle clients may fill every slot, and must not keep a server from its first connection. The
        // tasks of a nested fan-out must find one when no other task does.
        let closable = room.max(unused) + usage.reserved;
        let stretch = match depth {
            0 => (2 * reserve).min(part(closable)),
            _ => (2 * reserve + reserve / 4 + 1).min(closable * 7 / 8),
        };
        Quota { common: self.common(), reserve: reserve.min(part(spare)), stretch, yields: false }
    }

    /// With fewer free slots than this, nginx evicts idle clients. It is also the size of the reserve.
    fn sixteenth(self) -> usize {
        self.capacity.total / 16
    }

    /// The slots that stay free besides one for each connection in use.
    fn margin(self) -> usize {
        5 * self.capacity.total / 32
    }
}
