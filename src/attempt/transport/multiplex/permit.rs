//! A task's right to one stream on an HTTP/2 connection.

use std::rc::Rc;

use super::group::ConnectionGroup;
use crate::attempt::transport::h2::Connection;
use crate::attempt::transport::pool::{IdleConnection, Pool};
use crate::response::{ErrorSource, Failure};

/// The last permit of a connection hands it to the pool when it is dropped.
pub struct StreamPermit {
    pub connection: Rc<Connection>,
    pub group: Rc<ConnectionGroup>,
    /// Whether the connection was open already, so that its server may have closed it since.
    pub was_open: bool,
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
        Self { connection, group, was_open, pool }
    }

    /// A connection that fails counts against its server once, however many tasks it takes with it.
    pub fn blame(&self, failure: impl Into<Failure>) -> Failure {
        let mut failure = failure.into();
        let has_failed = !(self.connection.is_open() && self.connection.is_connected());
        if has_failed && self.connection.is_blamed.replace(true) {
            failure.error_source = ErrorSource::SharedConnection;
        }
        failure
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        let Self { connection, group, pool, .. } = self;
        connection.streams.set(connection.streams.get() - 1);
        if connection.streams.get() > 0 {
            return group.offer(connection);
        }
        group.withdraw(connection);
        connection.permit.set(None);
        pool.park(
            &group.server,
            group.transport.clone(),
            IdleConnection::Http2(connection.clone()),
        );
    }
}
