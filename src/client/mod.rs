//! Sends one request to one of a host's servers, with hyper, over pooled connections.

mod blueprint;
mod call;
mod codec;
mod connection;
mod exchange;
mod head;
pub mod headers;
mod payload;
mod pool;
mod request;
mod response;
mod room;
mod tap;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

pub use blueprint::{Blueprint, Envelope, Inbound, TlsBlueprint};
pub use call::{Call, Tls, is_idempotent, is_safe};
use connection::Connection;
use exchange::Http;
pub use payload::{Part, Payload};
pub use pool::Keepalive;
use pool::Pool;
pub use response::{Keep, Reading};
pub use room::Capacity;
use room::{Room, Seat};

use crate::engine::{Allowance, Cause, Clock, Failure, Replay, Reply};
use crate::wire::address::Address;

/// All that two requests must have in common to share a connection.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub address: Address,
    pub tls: Option<Rc<Tls>>,
}

pub trait Stream: hyper::rt::Read + hyper::rt::Write + Unpin {
    /// Ready when a read is worth trying.
    fn poll_readable(&mut self, cx: &mut Context) -> Poll<()>;
}

pub trait Network {
    type Clock: Clock;
    type Stream: Stream;

    /// Connects, and completes the TLS handshake if the endpoint has one.
    fn connect(&self, endpoint: &Endpoint) -> impl Future<Output = Result<Self::Stream, Failure>>;

    fn capacity(&self) -> Capacity;

    /// Hears of each request that gets a connection.
    fn count_connection(&self, reused: bool);
}

/// How to send a call, and what to keep of its response.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// The value of `Fanout-Depth`.
    pub depth: &'a http::HeaderValue,
    pub allowance: &'a Allowance,
    pub connect_timeout: Duration,
    pub reading: Reading<'a>,
}

impl Options<'_> {
    /// Whether the request is itself a task of some fan-out.
    fn is_nested(&self) -> bool {
        self.depth != "1"
    }
}

pub struct Client<N: Network> {
    network: N,
    http: Http<N::Stream>,
    pool: Pool<Connection<N::Stream>, N::Clock>,
    room: Rc<Room>,
}

/// A connection, or the right to open one.
enum Claim<N: Network> {
    Idle(Connection<N::Stream>),
    New(Seat),
}

impl<N: Network> Client<N> {
    pub fn new(network: N, keepalive: Keepalive) -> Self {
        Self { network, http: Http::new(), pool: Pool::new(keepalive), room: Rc::default() }
    }

    /// Sends `call` to the first of `addresses` that takes it.
    pub async fn send(
        &self,
        call: &Call,
        addresses: &mut impl Iterator<Item = &Address>,
        options: &Options<'_>,
    ) -> Result<Reply, Failure> {
        let mut unsent = None;

        for address in addresses {
            match self.send_to(address, call, options).await {
                Ok(reply) => return Ok(reply),
                Err(mut failure) => {
                    failure.message = format!("{address}: {}", failure.message);
                    if failure.replay != Replay::Any {
                        return Err(failure);
                    }
                    unsent = Some(failure);
                }
            }
        }

        Err(unsent.unwrap_or_else(|| Failure::new(Cause::Resolve, "no address")))
    }

    /// Closes idle connections as they expire or their servers leave. Never ends.
    pub async fn tend(&self) {
        self.pool.tend().await;
    }

    /// Closes the idle connections, and keeps none from now on.
    pub fn stop_pooling(&self) {
        self.pool.close();
    }

    async fn send_to(
        &self,
        address: &Address,
        call: &Call,
        options: &Options<'_>,
    ) -> Result<Reply, Failure> {
        let mut may_reuse = true;

        loop {
            let endpoint = Endpoint { address: address.clone(), tls: call.tls.clone() };
            let at_once = may_reuse && self.room.is_clear(options.is_nested());
            let (Connection { stream, seat }, reused) =
                match at_once.then(|| self.pool.take(&endpoint)).flatten() {
                    Some(connection) => (connection, true),
                    // Boxed, so that tasks on pooled connections do not carry room for it.
                    None => Box::pin(self.obtain(&endpoint, may_reuse, options)).await?,
                };
            self.network.count_connection(reused);

            let (mut failure, traffic) = match self.http.exchange(stream, call, options).await {
                Ok((reply, stream)) => {
                    if let Some(stream) = stream {
                        self.pool.park(endpoint, Connection { stream, seat });
                        self.room.announce();
                    }
                    return Ok(reply);
                }
                Err(broken) => broken,
            };
            if !traffic.written {
                failure.replay = Replay::Any;
            }

            // A server may close an idle connection at the very moment that it is reused.
            let stale = reused && !traffic.was_answered();
            match failure.replay {
                Replay::Any if reused => may_reuse = false,
                Replay::Idempotent if stale && is_idempotent(&call.method) => may_reuse = false,
                _ => return Err(failure),
            }
        }
    }

    /// Waits for a connection, and says whether it has been used before.
    async fn obtain(
        &self,
        endpoint: &Endpoint,
        may_reuse: bool,
        options: &Options<'_>,
    ) -> Result<(Connection<N::Stream>, bool), Failure> {
        let nested = options.is_nested();
        let claim = || self.claim(endpoint, may_reuse, nested);
        let wait = self.room.wait::<N::Clock, _>(nested, claim);

        match options.allowance.excuse::<N::Clock, _>(wait).await {
            Claim::Idle(connection) => Ok((connection, true)),
            Claim::New(seat) => Ok((self.open(endpoint, seat, options).await?, false)),
        }
    }

    fn claim(&self, endpoint: &Endpoint, may_reuse: bool, nested: bool) -> Option<Claim<N>> {
        if let Some(connection) = may_reuse.then(|| self.pool.take(endpoint)).flatten() {
            return Some(Claim::Idle(connection));
        }
        loop {
            match self.room.seat(self.network.capacity(), nested) {
                Some(seat) => return Some(Claim::New(seat)),
                None => drop(self.pool.take_oldest()?),
            }
        }
    }

    async fn open(
        &self,
        endpoint: &Endpoint,
        seat: Seat,
        options: &Options<'_>,
    ) -> Result<Connection<N::Stream>, Failure> {
        let limit = options.connect_timeout;
        let late = || Err(Failure::new(Cause::Timeout, format!("not connected in {limit:?}")));
        let stream = N::Clock::within(limit, self.network.connect(endpoint)).await;
        let stream = stream.unwrap_or_else(late).map_err(|failure| failure.replay(Replay::Any))?;
        Ok(Connection { stream, seat })
    }
}
