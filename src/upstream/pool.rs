//! Idle connections, kept for the next request to the same server.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::network::Idle;
use super::server::Server;
use crate::engine::Clock;
use crate::proto::Transport;

#[derive(Clone, Copy, Debug)]
pub struct Keepalive {
    pub connections: usize,
    pub timeout: Duration,
}

pub struct Pool<S> {
    keepalive: Cell<Keepalive>,
    /// Keys count up, so the oldest is first. Each server lists the keys that are its own.
    idle: RefCell<BTreeMap<u64, Entry<S>>>,
    last_key: Cell<u64>,
    /// Whether the reaper has no timer running, and waits for `parked`.
    dormant: Cell<bool>,
    parked: Notify,
}

struct Entry<S> {
    socket: S,
    server: Rc<Server>,
    transport: Transport,
    expires: Instant,
}

impl<S: Idle> Pool<S> {
    pub fn new(keepalive: Keepalive) -> Self {
        let (idle, last_key, dormant, parked) = Default::default();
        Self { keepalive: keepalive.into(), idle, last_key, dormant, parked }
    }

    pub fn len(&self) -> usize {
        self.idle.borrow().len()
    }

    /// The connection that was used last, which is the least likely to be stale.
    pub fn take(&self, server: &Server, transport: &Transport) -> Option<S> {
        loop {
            let key = server.with_idle(transport, |keys| keys.pop_back())?;
            let mut socket = self.idle.borrow_mut().remove(&key)?.socket;
            socket.set_idle(None);
            // The event that says that the server has left may still be on its way.
            if socket.is_quiet() {
                return Some(socket);
            }
        }
    }

    /// Keeps `socket` if it is fit for another request, and closes it otherwise.
    pub fn park(&self, server: &Rc<Server>, transport: Transport, mut socket: S, now: Instant) {
        let Keepalive { connections, timeout } = self.keepalive.get();
        if connections == 0 || !socket.is_quiet() {
            return;
        }
        if self.idle.borrow().len() == connections {
            self.close_oldest();
        }

        let key = self.last_key.get() + 1;
        self.last_key.set(key);
        socket.set_idle(Some(key));
        server.with_idle(&transport, |keys| keys.push_back(key));

        let server = server.clone();
        self.idle
            .borrow_mut()
            .insert(key, Entry { socket, server, transport, expires: now + timeout });
        if self.dormant.take() {
            self.parked.notify_one();
        }
    }

    /// Closes a connection that is no longer quiet.
    pub fn check(&self, key: u64) {
        let is_quiet = |idle: &mut Entry<S>| idle.socket.is_quiet();
        if !self.idle.borrow_mut().get_mut(&key).is_none_or(is_quiet) {
            self.close(key);
        }
    }

    /// False if there is none.
    pub fn close_oldest(&self) -> bool {
        self.oldest().map(|(key, _)| self.close(key)).is_some()
    }

    /// Closes every connection, and keeps none from now on.
    pub fn shut(&self) {
        self.keepalive.set(Keepalive { connections: 0, ..self.keepalive.get() });
        while self.close_oldest() {}
    }

    /// Closes connections as they expire, with one timer for all. Never ends.
    pub async fn reap<C: Clock>(&self) {
        loop {
            match self.oldest() {
                Some((key, expires)) if expires <= C::now() => self.close(key),
                Some((_, expires)) => C::sleep_until(expires).await,
                None => {
                    self.dormant.set(true);
                    self.parked.notified().await;
                }
            }
        }
    }

    fn oldest(&self) -> Option<(u64, Instant)> {
        self.idle.borrow().first_key_value().map(|(&key, idle)| (key, idle.expires))
    }

    fn close(&self, key: u64) {
        let Some(Entry { server, transport, .. }) = self.idle.borrow_mut().remove(&key) else {
            return;
        };
        server
            .with_idle(&transport, |keys| keys.binary_search(&key).map(|at| keys.remove(at)).ok());
    }
}
