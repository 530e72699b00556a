//! From a target's host to its servers: an address, an upstream, or a DNS name.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};
use std::rc::Rc;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::error::HostError;
use super::list::ServerList;
use super::server::{Registry, Server};
use crate::proto::Address;
use crate::request::{Host, Origin};

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// An `upstream` block.
pub trait Upstream {
    /// The primary servers and the backups that are not `down`, with or without those that are
    /// `draining`: they still serve, but take no new clients.
    fn addresses(&self, draining: bool) -> [Vec<Address>; 2];

    /// Changes when the addresses are worth reading again.
    fn version(&self) -> usize;
}

pub trait Resolver {
    fn resolve(&self, name: Rc<str>) -> LocalBoxFuture<'static, io::Result<Vec<IpAddr>>>;
}

/// Every name that the configuration knows.
#[derive(Default)]
pub struct Hosts {
    known: HashMap<Rc<str>, Known>,
    registry: Rc<Registry>,
}

#[derive(Default)]
struct Known {
    upstream: Option<Box<dyn Upstream>>,
    /// The upstream's servers, for a single task and for all to be called, each with its version.
    servers: [RefCell<Option<Versioned>>; 2],
    /// Found at start-up, for a location with no resolver.
    ips: Vec<IpAddr>,
    turn: Cell<usize>,
}

type Versioned = (usize, Rc<ServerList>);

pub type Found = Result<Rc<ServerList>, HostError>;

pub enum Search<'a> {
    Done(Found),
    Lookup(LocalBoxFuture<'a, Found>),
}

impl Hosts {
    /// `name` is in lower case.
    pub fn add_upstream(&mut self, name: &str, upstream: Box<dyn Upstream>) {
        self.known.entry(name.into()).or_default().upstream = Some(upstream);
    }

    /// Checks a host that is written in the configuration. `each` is whether all of its servers
    /// are called.
    pub fn declare(
        &mut self,
        origin: &Origin,
        has_resolver: bool,
        each: bool,
    ) -> Result<(), HostError> {
        let Host::Name(name) = &origin.host else { return Ok(()) };
        let known = self.known.entry(name.clone()).or_default();

        match (&known.upstream, origin.written_port) {
            (Some(_), Some(port)) => Err(HostError::Port(name.clone(), port)),
            (Some(_), None) => Ok(()),
            (None, _) if has_resolver || is_localhost(name) => Ok(()),
            (None, _) if each => Err(HostError::NoUpstream(name.clone())),
            (None, _) if !known.ips.is_empty() => Ok(()),
            (None, _) => {
                let found = (&**name, 0).to_socket_addrs();
                let found = found.map_err(|_| HostError::NotFound(name.clone()))?;
                known.ips = found.map(|address| address.ip()).collect();
                Ok(())
            }
        }
    }

    /// A number that goes up with each task to the same host.
    pub fn turn(&self, origin: &Origin) -> usize {
        let Host::Name(name) = &origin.host else { return 0 };
        match self.known.get(name) {
            Some(Known { turn, .. }) => turn.replace(turn.get().wrapping_add(1)),
            // Names that come from variables must not grow the table.
            None => fastrand::usize(..),
        }
    }

    pub fn search(
        &self,
        origin: &Origin,
        resolver: Option<&dyn Resolver>,
        each: bool,
    ) -> Search<'_> {
        let port = origin.port();
        let only = |address| Search::Done(Ok(self.list([vec![address], Vec::new()])));
        let of_name = move |ips: &[IpAddr]| self.list(addresses(ips, port, each));

        let name = match &origin.host {
            Host::Ip(ip) => return only(Address::Inet((*ip, port).into())),
            Host::Unix(path) => return only(Address::Unix(path.clone())),
            Host::Name(name) => name.clone(),
        };
        let known = self.known.get(&name);
        let upstream = known.filter(|_| origin.written_port.is_none());

        if let Some(servers) = upstream.and_then(|known| self.upstream(known, each)) {
            Search::Done(if servers.is_empty() {
                Err(HostError::AllDown(name))
            } else {
                Ok(servers)
            })
        } else if is_localhost(&name) {
            Search::Done(Ok(of_name(&LOOPBACK)))
        } else if let Some(resolver) = resolver {
            let lookup = resolver.resolve(name.clone()).map(move |found| match found {
                Ok(ips) if ips.is_empty() => Err(HostError::NoAddress(name)),
                Ok(ips) => Ok(of_name(&ips)),
                Err(error) => Err(HostError::Lookup(error)),
            });
            Search::Lookup(lookup.boxed_local())
        } else {
            let ips = known.map(|known| &known.ips).filter(|ips| !ips.is_empty());
            Search::Done(ips.map(|ips| of_name(ips)).ok_or(HostError::NoResolver(name)))
        }
    }

    fn upstream(&self, known: &Known, each: bool) -> Option<Rc<ServerList>> {
        let upstream = known.upstream.as_ref()?;
        let version = upstream.version();
        let mut servers = known.servers[usize::from(each)].borrow_mut();

        if servers.as_ref().is_none_or(|(read, _)| *read != version) {
            *servers = Some((version, self.list(upstream.addresses(each))));
        }
        servers.as_ref().map(|(_, servers)| servers.clone())
    }

    fn list(&self, addresses: [Vec<Address>; 2]) -> Rc<ServerList> {
        let servers = |addresses: Vec<_>| -> Vec<Rc<Server>> {
            addresses.into_iter().map(|address| self.registry.server(address)).collect()
        };
        let [primary, backup] = addresses.map(servers);
        Rc::new(ServerList::new(primary, backup))
    }
}

/// The primary addresses of a name, and its backups. Where there are both kinds, the IPv6 ones are
/// most likely the same machines again, so they only stand in for IPv4 addresses that do not answer.
fn addresses(ips: &[IpAddr], port: u16, each: bool) -> [Vec<Address>; 2] {
    let mut ips = ips.to_vec();
    ips.sort_unstable();
    let first_v6 = ips.partition_point(IpAddr::is_ipv4);

    let mut primary: Vec<_> = ips.iter().map(|&ip| Address::Inet((ip, port).into())).collect();
    let backup = if first_v6 > 0 { primary.split_off(first_v6) } else { Vec::new() };
    [primary, if each { Vec::new() } else { backup }]
}

fn is_localhost(name: &str) -> bool {
    matches!(name, "localhost" | "localhost.")
}
