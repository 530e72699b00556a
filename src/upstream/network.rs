//! What the client asks of the event loop that it runs on.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll};

use crate::engine::{Clock, Failure};
use crate::proto::{Address, Transport};

/// What every connection is read into, for the length of one poll.
pub type WorkerBuffer = Rc<RefCell<Box<[u8]>>>;

pub trait Network: 'static {
    type Clock: Clock;
    type Socket: Socket;

    /// Connects, and if there is TLS, calls `on_handshake` and completes one.
    fn connect(
        &self,
        address: &Address,
        transport: Transport,
        on_handshake: impl FnOnce(),
    ) -> impl Future<Output = Result<Self::Socket, Failure>>;

    /// Starts work that belongs to the worker, and to no job.
    fn spawn(&self, work: impl Future<Output = ()> + 'static);

    fn capacity(&self) -> Capacity;

    /// Whether this nginx itself listens at the address.
    fn is_own(&self, _address: &Address) -> bool {
        false
    }

    /// Hears of each request that gets a connection.
    fn count_connection(&self, reused: bool);
}

/// Dropping it closes it.
pub trait Socket: Idle + Unpin + 'static {
    /// Reads nothing once the server has closed its side. `PermissionDenied` is a server that
    /// refuses the handshake after all, as one may under TLS 1.3.
    fn poll_read(&mut self, cx: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>>;

    /// After `Pending`, the next call must begin with the same bytes.
    fn poll_write(&mut self, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>>;

    /// Whether it has had a TLS handshake, in which the server did not choose HTTP/2.
    fn is_http1(&self) -> bool;

    /// Whether the event loop has asked for its slot.
    fn is_wanted(&self) -> bool;
}

/// A connection that the pool can keep.
pub trait Idle {
    /// Whether its server has neither left nor spoken out of turn, and nobody wants its slot.
    fn is_quiet(&mut self) -> bool;

    /// While there is a `key`, it goes to `Client::check_idle` whenever something may have arrived.
    fn set_idle(&mut self, key: Option<u64>);
}

/// The worker's connection slots, or its descriptors if those are fewer.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub free: usize,
    pub total: usize,
}
