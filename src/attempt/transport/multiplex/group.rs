//! The HTTP/2 connections to one server that are in use, where a task looks for a stream.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::{Rc, Weak};
use std::time::Duration;

use crate::attempt::transport::h2::{Connection, MAX_STREAMS};
use crate::limit::WaitQueue;
use crate::proto::Transport;
use crate::upstream::Server;

/// It lives as long as a task has a stream here, or looks for one.
pub struct ConnectionGroup {
    pub server: Rc<Server>,
    pub transport: Transport,
    /// The streams that its last connection allowed. The next is likely to allow as many.
    pub limit: Cell<usize>,
    /// The connections that may have room, by whether they are still opening and by their address.
    vacant: RefCell<BTreeMap<(bool, usize), Weak<Connection>>>,
    queue: WaitQueue,
}

impl ConnectionGroup {
    pub fn new(server: Rc<Server>, transport: Transport) -> Rc<Self> {
        let (vacant, queue) = Default::default();
        Rc::new(Self { server, transport, limit: MAX_STREAMS.into(), vacant, queue })
    }

    /// Returns a connection with room, for a task that would wait up to `patience` for it to open.
    pub fn find(&self, patience: Duration) -> Option<Rc<Connection>> {
        let mut vacant = self.vacant.borrow_mut();
        let first = vacant.values().next()?.upgrade();
        if let Some(found) = first.filter(|it| it.has_room(patience)) {
            return Some(found);
        }

        let mut after = Unbounded;
        loop {
            let (&place, next) = vacant.range((after, Unbounded)).next()?;
            match next.upgrade() {
                Some(found) if found.has_room(patience) => return Some(found),
                // It stays listed, because nothing would offer it again when its server speaks.
                Some(silent) if silent.is_in_doubt() => after = Excluded(place),
                _ => drop(vacant.remove(&place)),
            }
        }
    }

    /// As `find`, but waits until there is such a connection.
    pub async fn wait(&self, patience: Duration) -> Rc<Connection> {
        let waiter = self.queue.join();
        loop {
            waiter.turn(None).await;
            if let Some(found) = self.find(patience) {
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
    pub fn withdraw(&self, connection: &Rc<Connection>) {
        for is_opening in [false, true] {
            self.vacant.borrow_mut().remove(&(is_opening, Rc::as_ptr(connection).addr()));
        }
    }
}
