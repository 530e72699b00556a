//! A network in memory, and the pool on it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::pool::Pool;
use super::server::Registry;
use super::{Capacity, Idle, Keepalive, Network, Socket};
use crate::engine::tests::{FakeClock, block_on};
use crate::engine::{Clock, Failure};
use crate::fixtures::{for_seeds, pick};
use crate::proto::{Address, Bind, Protocol, Tls, Transport};

const CAPACITY: Capacity = Capacity { free: 1000, total: 1000 };

/// Every server answers a request's path with what the function makes of it.
pub struct Memory(pub fn(&str) -> String);

type Input = Rc<RefCell<VecDeque<u8>>>;
type Key = Rc<Cell<Option<u64>>>;

pub struct Pipe {
    respond: fn(&str) -> String,
    input: Input,
    key: Key,
}

impl Pipe {
    fn new(respond: fn(&str) -> String) -> Self {
        Self { respond, input: Rc::default(), key: Rc::default() }
    }
}

impl Network for Memory {
    type Clock = FakeClock;
    type Socket = Pipe;

    async fn connect(&self, _: &Address, _: Transport, _: impl FnOnce()) -> Result<Pipe, Failure> {
        Ok(Pipe::new(self.0))
    }

    fn spawn(&self, _: impl Future<Output = ()> + 'static) {
        unreachable!("HTTP/2 is tested with real servers");
    }

    fn capacity(&self) -> Capacity {
        CAPACITY
    }

    fn count_connection(&self, _: bool) {}
}

impl Socket for Pipe {
    fn poll_read(&mut self, _: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if self.is_quiet() {
            return Poll::Pending;
        }
        Poll::Ready(io::Read::read(&mut *self.input.borrow_mut(), buffer))
    }

    fn poll_write(&mut self, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let path = std::str::from_utf8(bytes).unwrap().split(' ').nth(1).unwrap();
        self.input.borrow_mut().extend((self.respond)(path).bytes());
        Poll::Ready(Ok(bytes.len()))
    }

    fn is_http1(&self) -> bool {
        false
    }

    fn is_wanted(&self) -> bool {
        false
    }
}

impl Idle for Pipe {
    fn is_quiet(&mut self) -> bool {
        self.input.borrow().is_empty()
    }

    fn set_idle(&mut self, key: Option<u64>) {
        self.key.set(key);
    }
}

#[test]
fn the_pool_lends_the_newest_of_its_kind_and_closes_the_rest() {
    let timeout = Duration::from_millis(20);
    let tls = |name: &str| Some(Rc::new(Tls { context: 0, name: name.into(), identity: None }));
    let registry = Rc::<Registry>::default();

    for_seeds(200, |rng| {
        let connections = rng.usize(1..9);
        let pool = Pool::new(Keepalive { connections, timeout });
        let mut reaper = pool.reap::<FakeClock>().boxed_local();
        // All that were parked and not taken, oldest first. A closed one has lost its socket's `Rc`.
        let mut parked: Vec<(_, Instant, Input, Key)> = Vec::new();

        block_on(async {
            for _ in 0..200 {
                FakeClock::within(Duration::from_millis(1), &mut reaper).await;
                let (path, tls) = (pick(rng, &["a", "b"]), pick(rng, &[None, tls("x"), tls("y")]));
                let bind = Bind::parse(pick(rng, &["", "::1"]), false).map(Rc::new);
                let protocol = pick(rng, &[Protocol::Http1, Protocol::Http2]);
                let transport = Transport { tls, bind, protocol };
                let server = registry.server(Address::Unix(path.into()));
                let kind = (path, transport.clone());

                parked.retain(|(_, _, input, _)| Rc::strong_count(input) > 1);
                assert!(parked.len() <= connections);
                assert!(parked.iter().all(|(_, since, ..)| FakeClock::now() <= *since + timeout));

                match (rng.u8(..6), parked.first()) {
                    (0, Some((_, _, input, _))) => {
                        assert!(pool.close_oldest());
                        assert_eq!(Rc::strong_count(input), 1);
                    }
                    (1, Some(_)) => {
                        let (_, _, input, key) = &parked[rng.usize(..parked.len())];
                        let spoke = rng.bool();
                        input.borrow_mut().extend(spoke.then_some(0));
                        pool.check(key.get().unwrap());
                        assert_eq!(Rc::strong_count(input) == 1, spoke);
                    }
                    (2, _) => {
                        let newest = parked.iter().rposition(|(own, ..)| *own == kind);
                        let expected = newest.map(|at| Rc::as_ptr(&parked.remove(at).2));
                        let taken: Option<Pipe> = pool.take(&server, &transport);
                        assert_eq!(taken.map(|it| Rc::as_ptr(&it.input)), expected);
                    }
                    _ => {
                        let socket = Pipe::new(str::to_owned);
                        let (input, key, now) =
                            (socket.input.clone(), socket.key.clone(), FakeClock::now());
                        pool.park(&server, transport, socket, now);
                        assert_eq!(Rc::strong_count(&input), 2);
                        parked.push((kind, now, input, key));
                    }
                }
            }
            drop(reaper);
        });
    });
}
