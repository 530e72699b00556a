//! What a worker knows of one address.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use foldhash::HashMap;

use crate::proto::{Address, Protocol, Transport};

/// There is one for each address, however many hosts name it, for as long as a list, a task or an
/// idle connection refers to it.
pub struct Server {
    pub address: Address,
    name: OnceCell<Rc<str>>,
    idle: RefCell<Idle>,
    registry: Rc<Registry>,
}

/// The pool's keys to a server's idle connections, oldest first.
#[derive(Default)]
struct Idle {
    plain: VecDeque<u64>,
    others: HashMap<Transport, VecDeque<u64>>,
}

#[derive(Default)]
pub struct Registry(RefCell<HashMap<Address, Weak<Server>>>);

impl Registry {
    pub fn server(self: &Rc<Self>, address: Address) -> Rc<Server> {
        let mut servers = self.0.borrow_mut();
        let known = servers.entry(address.clone()).or_default();

        known.upgrade().unwrap_or_else(|| {
            let (name, idle) = Default::default();
            let server = Rc::new(Server { address, name, idle, registry: self.clone() });
            *known = Rc::downgrade(&server);
            server
        })
    }
}

impl Server {
    /// The address as text.
    pub fn name(&self) -> &Rc<str> {
        self.name.get_or_init(|| self.address.to_string().into())
    }

    /// Lets the pool change the keys of the connections that have `transport`.
    pub(super) fn with_idle<T>(
        &self,
        transport: &Transport,
        change: impl FnOnce(&mut VecDeque<u64>) -> T,
    ) -> T {
        let idle = &mut *self.idle.borrow_mut();
        if let Transport { tls: None, bind: None, protocol: Protocol::Http1 } = transport {
            return change(&mut idle.plain);
        }

        let keys = idle.others.entry(transport.clone()).or_default();
        let output = change(keys);
        // Variables may choose any number of names. The usual one keeps its list.
        if keys.is_empty() && idle.others.len() > 1 {
            idle.others.remove(transport);
        }
        output
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.registry.0.borrow_mut().remove(&self.address);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_one_server_and_only_while_it_is_used() {
        let registry = Rc::<Registry>::default();
        let server = |path: &str| registry.server(Address::Unix(path.into()));

        let (first, other) = (server("a"), server("b"));
        assert!(Rc::ptr_eq(&first, &server("a")) && !Rc::ptr_eq(&first, &other));
        drop((first, other));
        assert!(registry.0.borrow().is_empty());
    }
}
