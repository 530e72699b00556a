//! What a worker knows of one address.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;

use super::pace::Pace;
use crate::limit::WaitQueue;
use crate::proto::{Address, Protocol, Transport};
use crate::runtime;

type Keys = VecDeque<usize>;

/// Each address has one `Server`, however many hosts name it.
pub struct Server {
    pub address: Address,
    pub pace: Pace,
    /// Tasks wait here while the server is stalled, and the worker has no room for more of them.
    pub queue: WaitQueue,
    name: OnceCell<Rc<str>>,
    is_own: OnceCell<bool>,
    /// These are the pool's keys of the idle connections, oldest first. Plain HTTP/1 has its own list.
    plain_idle: RefCell<Keys>,
    other_idle: RefCell<HashMap<Transport, Keys>>,
}

impl Server {
    pub fn new(address: Address) -> Rc<Self> {
        let (pace, queue, name, is_own, plain_idle, other_idle) = Default::default();
        Rc::new(Self { address, pace, queue, name, is_own, plain_idle, other_idle })
    }

    /// Whether the server is this nginx itself.
    pub fn is_own(&self) -> bool {
        *self.is_own.get_or_init(|| runtime::listens_at(&self.address))
    }

    /// Returns the address as text.
    pub fn name(&self) -> &Rc<str> {
        self.name.get_or_init(|| self.address.to_string().into())
    }

    /// Lets the pool change the keys of the connections that have `transport`.
    #[inline(always)]
    pub fn with_idle<T>(&self, transport: &Transport, change: impl FnOnce(&mut Keys) -> T) -> T {
        if let Transport { tls: None, bind: None, protocol: Protocol::Http1 } = transport {
            return change(&mut self.plain_idle.borrow_mut());
        }
        self.with_other_idle(transport, change)
    }

    #[inline(never)]
    fn with_other_idle<T>(&self, transport: &Transport, change: impl FnOnce(&mut Keys) -> T) -> T {
        let mut idle = self.other_idle.borrow_mut();
        let keys = idle.entry(transport.clone()).or_default();
        let output = change(keys);
        // Variables may choose any number of TLS names, so only the last empty list is kept.
        if keys.is_empty() && idle.len() > 1 {
            idle.remove(transport);
        }
        output
    }
}
