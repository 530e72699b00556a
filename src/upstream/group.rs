//! The HTTP/2 connections to one server that are in use, where a task looks for a stream.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::Notify;

use super::h2::{Connection, MAX_STREAMS};
use super::network::Socket;
use super::server::Server;
use crate::proto::Transport;

type Key = (*const Server, Transport);

/// Whether a connection is still opening, and its address.
type Place = (bool, usize);

pub struct Groups<S>(RefCell<HashMap<Key, Weak<Group<S>>>>);

/// Lives as long as a task has a stream here, or looks for one.
pub struct Group<S> {
    pub server: Rc<Server>,
    pub transport: Transport,
    /// The streams that its last connection allowed. The next is likely to allow as many.
    pub limit: Cell<usize>,
    /// Those that may have room, the open ones first.
    vacant: RefCell<BTreeMap<Place, Weak<Connection<S>>>>,
    room: Notify,
    groups: Rc<Groups<S>>,
}

impl<S> Groups<S> {
    pub fn new() -> Rc<Self> {
        Rc::new(Self(RefCell::default()))
    }

    pub fn of(self: &Rc<Self>, server: &Rc<Server>, transport: Transport) -> Rc<Group<S>> {
        let mut groups = self.0.borrow_mut();
        let known = groups.entry((Rc::as_ptr(server), transport.clone())).or_default();

        known.upgrade().unwrap_or_else(|| {
            let (server, groups, limit) = (server.clone(), self.clone(), MAX_STREAMS.into());
            let (vacant, room) = Default::default();
            let group = Rc::new(Group { server, transport, limit, vacant, room, groups });
            *known = Rc::downgrade(&group);
            group
        })
    }
}

impl<S: Socket> Group<S> {
    /// A connection with room for a task that would wait so long for it to open.
    pub fn find(&self, patience: Duration, now: fn() -> Instant) -> Option<Rc<Connection<S>>> {
        let (mut vacant, mut after) = (self.vacant.borrow_mut(), Unbounded);
        loop {
            let (&place, next) = vacant.range((after, Unbounded)).next()?;
            match next.upgrade() {
                Some(found) if found.has_room(patience, now) => return Some(found),
                // Nobody would offer it again when its server speaks.
                Some(silent) if silent.is_in_doubt() => after = Excluded(place),
                _ => drop(vacant.remove(&place)),
            }
        }
    }

    /// As `find`, once there is one.
    pub async fn wait(&self, patience: Duration, now: fn() -> Instant) -> Rc<Connection<S>> {
        loop {
            self.room.notified().await;
            if let Some(found) = self.find(patience, now) {
                // There may be room for the next in line too.
                self.room.notify_one();
                return found;
            }
        }
    }

    /// Hears that `connection` may have room.
    pub fn offer(&self, connection: &Rc<Connection<S>>) {
        let place = (!connection.is_open(), Rc::as_ptr(connection).addr());
        self.vacant.borrow_mut().insert(place, Rc::downgrade(connection));
        self.room.notify_one();
    }

    /// Hears that it is no longer in use.
    pub fn withdraw(&self, connection: &Rc<Connection<S>>) {
        for is_opening in [false, true] {
            self.vacant.borrow_mut().remove(&(is_opening, Rc::as_ptr(connection).addr()));
        }
    }
}

impl<S> Drop for Group<S> {
    fn drop(&mut self) {
        self.groups.0.borrow_mut().remove(&(Rc::as_ptr(&self.server), self.transport.clone()));
    }
}
