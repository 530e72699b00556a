//! The HTTP/2 connections to one server that are in use, where a task looks for a stream.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::{Rc, Weak};
use std::time::Duration;

use crate::attempt::transport::h2::{Connection, MAX_STREAMS};
use crate::attempt::transport::pool::{IdleConnection, Pool};
use crate::limit::WaitQueue;
use crate::proto::Transport;
use crate::response::{ErrorSource, Failure};
use crate::upstream::Server;

/// A group lives as long as a task has a stream in it, or looks for one.
pub struct ConnectionGroup {
    pub server: Rc<Server>,
    pub transport: Transport,
    /// Whether the group is that of one request, whose connection is closed after it.
    pub is_private: bool,
    /// The streams that its last connection allowed. The next is likely to allow as many.
    pub limit: Cell<usize>,
    /// The connections that may have room, by whether they are still opening and by their address.
    vacant: RefCell<BTreeMap<(bool, usize), Weak<Connection>>>,
    queue: WaitQueue,
}

impl ConnectionGroup {
    pub fn new(server: Rc<Server>, transport: Transport, is_private: bool) -> Rc<Self> {
        let (vacant, queue) = Default::default();
        Rc::new(Self { server, transport, is_private, limit: MAX_STREAMS.into(), vacant, queue })
    }

    /// Returns a connection with room. One that has been opening for over `timeout` is skipped.
    pub fn find(&self, timeout: Duration) -> Option<Rc<Connection>> {
        let mut vacant = self.vacant.borrow_mut();
        let first = vacant.values().next()?.upgrade();
        if let Some(found) = first.filter(|it| it.has_room(timeout)) {
            return Some(found);
        }

        let mut after = Unbounded;
        loop {
            let (&place, next) = vacant.range((after, Unbounded)).next()?;
            match next.upgrade() {
                Some(found) if found.has_room(timeout) => return Some(found),
                // It stays listed, because nothing would offer it again when its server speaks.
                Some(silent) if silent.is_in_doubt() => after = Excluded(place),
                _ => drop(vacant.remove(&place)),
            }
        }
    }

    /// Works like `find`, but waits until there is such a connection.
    pub async fn wait(&self, timeout: Duration) -> Rc<Connection> {
        let waiter = self.queue.join();
        loop {
            waiter.turn(None).await;
            if let Some(found) = self.find(timeout) {
                return found;
            }
        }
    }

    /// Notes that `connection` may have room.
    pub fn offer(&self, connection: &Rc<Connection>) {
        let place = (!connection.is_open(), Rc::as_ptr(connection).addr());
        self.vacant.borrow_mut().entry(place).or_insert_with(|| Rc::downgrade(connection));
        self.queue.wake_first();
    }

    /// Notes that `connection` is no longer in use.
    fn withdraw(&self, connection: &Rc<Connection>) {
        for is_opening in [false, true] {
            self.vacant.borrow_mut().remove(&(is_opening, Rc::as_ptr(connection).addr()));
        }
    }
}

/// A task's right to one stream. Dropping a connection's last permit hands it to the pool.
pub struct StreamPermit {
    pub connection: Rc<Connection>,
    pub group: Rc<ConnectionGroup>,
    /// Whether the connection was open already, so that its server may have closed it since.
    pub was_open: bool,
    /// Whether its request has left and its response has not ended, so that a drop resets the stream.
    pub is_unfinished: bool,
    pool: &'static Pool,
}

impl StreamPermit {
    pub fn new(
        pool: &'static Pool,
        group: Rc<ConnectionGroup>,
        connection: Rc<Connection>,
    ) -> Self {
        let was_open = connection.is_open();
        connection.streams.set(connection.streams.get() + 1);
        if was_open {
            group.limit.set(connection.limit.get());
        }
        Self { connection, group, was_open, is_unfinished: false, pool }
    }

    /// A connection that fails counts against its server once, however many tasks it takes with it.
    pub fn blame(&self, failure: impl Into<Failure>) -> Failure {
        let mut failure = failure.into();
        let has_failed = !(self.connection.is_open() && self.connection.is_connected());
        if has_failed && self.connection.is_blamed.replace(true) {
            failure.error_source = ErrorSource::SharedConnection;
        }
        self.excuse(failure)
    }

    /// A server that hangs up on a very large head is not failing, and a client must not make it seem so.
    pub fn excuse(&self, mut failure: Failure) -> Failure {
        if self.group.is_private && self.connection.is_used.get() {
            failure.error_source = ErrorSource::Request;
        }
        failure
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        let Self { connection, group, is_unfinished, pool, .. } = self;
        if *is_unfinished {
            connection.note_reset();
        }
        connection.streams.set(connection.streams.get() - 1);
        if connection.streams.get() > 0 {
            return group.offer(connection);
        }
        group.withdraw(connection);
        connection.permit.set(None);
        if !group.is_private {
            let idle = IdleConnection::Http2(connection.clone());
            pool.park(&group.server, group.transport.clone(), idle);
        }
    }
}
