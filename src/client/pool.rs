//! Idle connections, kept for the next request to the same endpoint.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::FutureExt;

use super::Endpoint;
use crate::engine::Clock;

#[derive(Clone, Copy, Debug)]
pub struct Keepalive {
    pub connections: usize,
    pub timeout: Duration,
}

pub(super) trait Reusable {
    /// Whether it can carry another request. If so, `waker` hears when that may have changed.
    fn is_reusable(&mut self, waker: &Waker) -> bool;
}

pub(super) struct Pool<T, C> {
    state: RefCell<State<T>>,
    clock: PhantomData<C>,
}

struct State<T> {
    keepalive: Keepalive,
    /// Each endpoint's connections, oldest first.
    idle: HashMap<Endpoint, VecDeque<Idle<T>>>,
    count: usize,
    /// Those that were idle when the oldest was last looked for, oldest last. Only making room
    /// needs this order, so taking and parking do not keep it up.
    by_age: Vec<(Instant, Endpoint)>,
    tender: Waker,
    /// Whether the tender has a timer running.
    timed: bool,
}

struct Idle<T> {
    connection: T,
    expires: Instant,
}

impl<T: Reusable, C: Clock> Pool<T, C> {
    pub fn new(keepalive: Keepalive) -> Self {
        let state = State {
            keepalive,
            idle: HashMap::default(),
            count: 0,
            by_age: Vec::new(),
            tender: Waker::noop().clone(),
            timed: false,
        };
        Self { state: RefCell::new(state), clock: PhantomData }
    }

    /// The connection that was used last, which is the least likely to be stale.
    pub fn take(&self, endpoint: &Endpoint) -> Option<T> {
        let state = &mut *self.state.borrow_mut();
        let line = state.idle.get_mut(endpoint)?;
        loop {
            let mut connection = line.pop_back()?.connection;
            state.count -= 1;
            // The tender may not have had its turn since the server left.
            if connection.is_reusable(&state.tender) {
                return Some(connection);
            }
        }
    }

    pub fn take_oldest(&self) -> Option<T> {
        self.state.borrow_mut().take_oldest()
    }

    /// Keeps `connection` if it is fit for another request, and closes it otherwise.
    pub fn park(&self, endpoint: Endpoint, mut connection: T) {
        let state = &mut *self.state.borrow_mut();
        if state.keepalive.connections == 0 || !connection.is_reusable(&state.tender) {
            return;
        }
        if state.count == state.keepalive.connections {
            state.take_oldest();
        }

        let expires = C::now() + state.keepalive.timeout;
        state.idle.entry(endpoint).or_default().push_back(Idle { connection, expires });
        state.count += 1;

        if !std::mem::replace(&mut state.timed, true) {
            state.tender.wake_by_ref();
        }
    }

    pub fn close(&self) {
        let state = &mut *self.state.borrow_mut();
        state.keepalive.connections = 0;
        state.idle.clear();
        state.count = 0;
    }

    pub async fn tend(&self) {
        let mut sleep = None;

        poll_fn(|cx| {
            let state = &mut *self.state.borrow_mut();
            state.tender.clone_from(cx.waker());
            loop {
                sleep = state.sweep(C::now()).map(C::sleep_until);
                state.timed = sleep.is_some();
                if sleep.as_mut().is_none_or(|sleep| sleep.poll_unpin(cx).is_pending()) {
                    return Poll::Pending;
                }
            }
        })
        .await
    }
}

impl<T: Reusable> State<T> {
    fn take_oldest(&mut self) -> Option<T> {
        while self.count > 0 {
            let Some((expires, endpoint)) = self.by_age.pop() else {
                self.sort_by_age();
                continue;
            };
            let Some(line) = self.idle.get_mut(&endpoint) else { continue };

            if line.front().is_some_and(|oldest| oldest.expires <= expires) {
                let oldest = line.pop_front()?;
                self.count -= 1;
                if line.is_empty() {
                    self.idle.remove(&endpoint);
                }
                return Some(oldest.connection);
            }
        }
        None
    }

    fn sort_by_age(&mut self) {
        for (endpoint, line) in &self.idle {
            self.by_age.extend(line.iter().map(|idle| (idle.expires, endpoint.clone())));
        }
        self.by_age.sort_unstable_by_key(|&(expires, _)| Reverse(expires));
    }

    /// Closes those that have expired or are of no more use. Returns when the next one expires.
    fn sweep(&mut self, now: Instant) -> Option<Instant> {
        self.idle.retain(|_, line| {
            line.retain_mut(|idle| idle.expires > now && idle.connection.is_reusable(&self.tender));
            // `take` leaves empty lines behind, since most are about to be filled again.
            !line.is_empty()
        });
        self.count = self.idle.values().map(VecDeque::len).sum();
        self.idle.values().map(|line| line[0].expires).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::tests::{FakeClock, block_on};
    use crate::wire::address::Address;
    use crate::wire::fixtures::for_seeds;

    impl Reusable for usize {
        fn is_reusable(&mut self, _: &Waker) -> bool {
            true
        }
    }

    /// Beside a plain list of ports and connections, oldest first.
    #[test]
    fn the_newest_is_reused_and_the_oldest_makes_room() {
        let timeout = Duration::from_secs(60);

        for_seeds(200, |rng| {
            let connections = rng.usize(1..9);
            let pool = Pool::<usize, FakeClock>::new(Keepalive { connections, timeout });
            let mut list = VecDeque::new();

            block_on(async {
                for connection in 0..200 {
                    tokio::time::advance(Duration::from_millis(1)).await;
                    let port = rng.u16(..4);
                    let address = Address::Inet(([127, 0, 0, 1], port).into());
                    let endpoint = Endpoint { address, tls: None };

                    match rng.u8(..6) {
                        0 => assert_eq!(pool.take_oldest(), list.pop_front().map(|(_, it)| it)),
                        1 | 2 => {
                            let newest = list.iter().rposition(|&(own, _)| own == port);
                            let newest = newest.and_then(|at| list.remove(at));
                            assert_eq!(pool.take(&endpoint), newest.map(|(_, it)| it));
                        }
                        _ => {
                            pool.park(endpoint, connection);
                            list.push_back((port, connection));
                            list.drain(..list.len().saturating_sub(connections));
                        }
                    }
                }
            });
        });
    }
}
