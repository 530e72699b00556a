//! Idle connections, kept for the next request to the same server.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use slab::Slab;
use tokio::sync::Notify;

use super::h2::Connection;
use crate::proto::Transport;
use crate::runtime::{self, Socket};
use crate::upstream::Server;

#[derive(Clone, Copy, Debug)]
pub struct Keepalive {
    pub connections: usize,
    pub timeout: Duration,
}

pub enum IdleConnection {
    Http1(Socket),
    Http2(Rc<Connection>),
}

pub struct Pool {
    keepalive: Cell<Keepalive>,
    /// Each server keeps a list of the keys of its own entries.
    idle: RefCell<Slab<PoolEntry>>,
    /// The two ends of the list that the entries form.
    oldest: Cell<Option<usize>>,
    newest: Cell<Option<usize>>,
    /// Whether `reap` has no timer running, and waits for `parked`.
    reaper_waits: Cell<bool>,
    parked: Notify,
}

struct PoolEntry {
    connection: IdleConnection,
    server: Rc<Server>,
    transport: Transport,
    /// When the connection became idle, by the clock of `runtime::turn_millis`.
    since: usize,
    older: Option<usize>,
    newer: Option<usize>,
}

impl Pool {
    pub(super) fn new(keepalive: Keepalive) -> Self {
        let (idle, oldest, newest, reaper_waits, parked) = Default::default();
        Self { keepalive: keepalive.into(), idle, oldest, newest, reaper_waits, parked }
    }

    pub(super) fn len(&self) -> usize {
        self.idle.borrow().len()
    }

    /// Returns the connection that was used last, which is the least likely to be stale.
    #[inline(always)]
    pub(super) fn take(&self, server: &Server, transport: &Transport) -> Option<IdleConnection> {
        loop {
            let key = server.with_idle(transport, |keys| keys.pop_back())?;
            let mut connection = self.remove(key).connection;
            connection.set_idle(None);
            // The event that says that the server has left may still be on its way.
            if connection.is_quiet() {
                return Some(connection);
            }
        }
    }

    /// Keeps `connection` if it is fit for another request, and closes it otherwise.
    #[inline(always)]
    pub(super) fn park(
        &self,
        server: &Rc<Server>,
        transport: Transport,
        mut connection: IdleConnection,
    ) {
        let max = self.keepalive.get().connections;
        if max == 0 || !connection.is_quiet() {
            return;
        }
        if self.len() == max {
            self.close_oldest();
        }

        let idle = &mut *self.idle.borrow_mut();
        let key = idle.vacant_key();
        let older = self.newest.replace(Some(key));
        match older {
            Some(older) => idle[older].newer = Some(key),
            None => self.oldest.set(Some(key)),
        }
        connection.set_idle(Some(key));
        server.with_idle(&transport, |keys| keys.push_back(key));
        let (server, since) = (server.clone(), runtime::turn_millis());
        idle.insert(PoolEntry { connection, server, transport, since, older, newer: None });
        if self.reaper_waits.take() {
            self.parked.notify_one();
        }
    }

    /// Closes an idle connection if its server has closed it or sent data, or nginx wants its slot.
    pub fn check(&self, key: usize) {
        if !self.idle.borrow_mut().get_mut(key).is_none_or(|it| it.connection.is_quiet()) {
            self.close(key);
        }
    }

    /// Returns false if the pool is empty.
    pub(super) fn close_oldest(&self) -> bool {
        self.oldest.get().map(|key| self.close(key)).is_some()
    }

    /// Closes every connection, and keeps none from now on.
    pub fn shut(&self) {
        self.keepalive.set(Keepalive { connections: 0, ..self.keepalive.get() });
        while self.close_oldest() {}
    }

    /// Closes connections as they expire, with one timer for all. It never ends.
    pub async fn reap(&self) {
        loop {
            let Some(key) = self.oldest.get() else {
                self.reaper_waits.set(true);
                self.parked.notified().await;
                continue;
            };
            let since = self.idle.borrow()[key].since;
            let age = Duration::from_millis(runtime::turn_millis().wrapping_sub(since) as u64);
            match self.keepalive.get().timeout.saturating_sub(age) {
                Duration::ZERO => self.close(key),
                left => runtime::sleep_until(runtime::now() + left).await,
            }
        }
    }

    #[inline(always)]
    fn remove(&self, key: usize) -> PoolEntry {
        let idle = &mut *self.idle.borrow_mut();
        let entry = idle.remove(key);
        match entry.older {
            Some(older) => idle[older].newer = entry.newer,
            None => self.oldest.set(entry.newer),
        }
        match entry.newer {
            Some(newer) => idle[newer].older = entry.older,
            None => self.newest.set(entry.older),
        }
        entry
    }

    fn close(&self, key: usize) {
        let entry = self.remove(key);
        entry.server.with_idle(&entry.transport, |keys| {
            keys.remove(keys.iter().position(|&it| it == key)?)
        });
    }
}

impl IdleConnection {
    /// Whether the server has neither closed nor sent anything, and nginx does not want the slot.
    #[inline]
    fn is_quiet(&mut self) -> bool {
        match self {
            Self::Http1(socket) => socket.is_quiet(),
            Self::Http2(connection) => connection.is_quiet(),
        }
    }

    /// While there is a `key`, `Pool::check` gets it whenever something may have arrived.
    #[inline]
    fn set_idle(&mut self, key: Option<usize>) {
        match self {
            Self::Http1(socket) => socket.set_idle(key),
            Self::Http2(connection) => connection.set_idle(key),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use futures_util::FutureExt;

    use super::*;
    use crate::fixtures::{for_seeds, pick};
    use crate::proto::{Address, Bind, Protocol, Tls};

    type IdleKey = Rc<Cell<Option<usize>>>;

    #[test]
    fn the_pool_lends_the_newest_of_its_kind_and_closes_the_rest() {
        let timeout = Duration::from_millis(20);
        let tls = |name: &str| Some(Rc::new(Tls { context: 0, name: name.into(), identity: None }));

        for_seeds(200, |rng| {
            let servers = ["a", "b"].map(|path| Server::new(Address::Unix(path.into())));
            let connections = rng.usize(1..9);
            let pool = Pool::new(Keepalive { connections, timeout });
            let mut reaper = pool.reap().boxed_local();
            // All that were parked and not taken, oldest first. A closed one has lost its socket's `Rc`.
            let mut parked: Vec<(_, Instant, runtime::Arrivals, IdleKey)> = Vec::new();

            runtime::block_on(async {
                for _ in 0..200 {
                    runtime::within(Duration::from_millis(1), &mut reaper).await;
                    let (index, tls) = (rng.usize(..2), pick(rng, &[None, tls("x"), tls("y")]));
                    let bind = Bind::parse(pick(rng, &["", "::1"]), false).map(Rc::new);
                    let protocol = pick(rng, &[Protocol::Http1, Protocol::Http2]);
                    let transport = Transport { tls, bind, protocol };
                    let server = &servers[index];
                    let kind = (index, transport.clone());

                    parked.retain(|(_, _, input, _)| Rc::strong_count(input) > 1);
                    assert!(parked.len() <= connections);
                    assert!(parked.iter().all(|(_, since, ..)| runtime::now() <= *since + timeout));

                    match (rng.u8(..6), parked.first()) {
                        (0, Some((_, _, input, _))) => {
                            assert!(pool.close_oldest());
                            assert_eq!(Rc::strong_count(input), 1);
                        }
                        (1, Some(_)) => {
                            let (_, _, input, key) = &parked[rng.usize(..parked.len())];
                            let spoke = rng.bool();
                            input.borrow_mut().extend(
                                spoke.then(|| (runtime::sleep_until(runtime::now()), vec![0])),
                            );
                            pool.check(key.get().unwrap());
                            assert_eq!(Rc::strong_count(input) == 1, spoke);
                        }
                        (2, _) => {
                            let newest = parked.iter().rposition(|(own, ..)| *own == kind);
                            let expected = newest.map(|at| Rc::as_ptr(&parked.remove(at).2));
                            let taken = pool.take(server, &transport).map(|idle| match idle {
                                IdleConnection::Http1(socket) => socket,
                                IdleConnection::Http2(_) => unreachable!(),
                            });
                            assert_eq!(taken.map(|it| Rc::as_ptr(&it.input)), expected);
                        }
                        _ => {
                            let socket = Socket::default();
                            let (input, key, now) =
                                (socket.input.clone(), socket.idle_key.clone(), runtime::now());
                            pool.park(server, transport, IdleConnection::Http1(socket));
                            assert_eq!(Rc::strong_count(&input), 2);
                            parked.push((kind, now, input, key));
                        }
                    }
                }
                drop(reaper);
            });
        });
    }
}
