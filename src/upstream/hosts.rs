//! Finds the servers of a target's host, which is an address, an upstream or a DNS name.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::balancer::Balancer;
use super::host::HostState;
use super::peer::Peer;
use super::peers::Peers;
use super::upstreams::{Upstream, Upstreams};
use crate::proto::{Address, PeerConfig};
use crate::request::{Host, Origin};
use crate::response::{Cause, Failure, RetrySafety};

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Of the hosts that are not upstreams, at least this many are remembered, and at most twice as many.
const RECENT: usize = 2048;

pub trait Resolver {
    /// An error must not repeat the name, since `HostError` adds it.
    fn resolve(&self, name: Rc<str>) -> LocalBoxFuture<'static, io::Result<Vec<IpAddr>>>;
}

/// Every name that the configuration knows.
#[derive(Default)]
pub struct Hosts {
    pub upstreams: Upstreams,
    known: HashMap<Rc<str>, Known>,
    /// Holds the peers of the hosts that are no upstreams in two generations, the newer first. The older
    /// one is dropped when the newer is full, because names from variables must not grow it for ever.
    recent: RefCell<[Lists; 2]>,
}

type Lists = HashMap<(Host, u16), Rc<Peers>>;

#[derive(Default)]
struct Known {
    /// These addresses are found at start-up, for a location with no resolver.
    ips: Vec<IpAddr>,
    turn: Cell<usize>,
}

pub type Found = Result<Rc<Peers>, HostError>;

pub enum Search<'a> {
    Done(Found),
    Lookup(LocalBoxFuture<'a, Found>),
}

impl Hosts {
    /// `name` must be in lower case.
    pub fn add_upstream(&mut self, name: &str, block: Box<dyn Upstream>, balancer: Balancer) {
        self.upstreams.add(name, block, balancer);
        self.known.entry(name.into()).or_default();
    }

    /// Checks a host that is written in the configuration. `each` is true if all its servers are
    /// called.
    pub fn declare(
        &mut self,
        origin: &Origin,
        has_resolver: bool,
        each: bool,
    ) -> Result<(), HostError> {
        let Host::Name(name) = &origin.host else { return Ok(()) };
        let known = self.known.entry(name.clone()).or_default();

        match (self.upstreams.get(name), origin.written_port) {
            (Some(_), Some(port)) => Err(HostError::Port(name.clone(), port)),
            (Some(upstream), None) => {
                upstream.is_named.set(true);
                Ok(())
            }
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

    /// Counts a host's servers, even those that are down, if only a reload can change their number.
    pub fn fixed_size(&self, origin: &Origin) -> Option<usize> {
        let Host::Name(name) = &origin.host else { return Some(1) };
        let block = &self.upstreams.get(name).filter(|it| !it.block.has_zone())?.block;
        Some(HashSet::from_iter(block.entries().into_iter().map(|entry| entry.address)).len())
    }

    /// Returns a number that goes up with each call for the same host.
    pub fn turn(&self, origin: &Origin) -> usize {
        let Host::Name(name) = &origin.host else { return 0 };
        match self.known.get(name) {
            Some(Known { turn, .. }) => turn.replace(turn.get().wrapping_add(1)),
            // Names that come from variables must not grow the table.
            None => fastrand::usize(..),
        }
    }

    #[inline(always)]
    pub fn search(
        &self,
        origin: &Origin,
        resolver: Option<&dyn Resolver>,
        each: bool,
    ) -> Search<'_> {
        match origin.upstream_name().and_then(|name| Some((name, self.upstreams.peers(name)?))) {
            Some((name, peers)) if peers.is_empty(each) => {
                Search::Done(Err(HostError::AllDown(name.clone())))
            }
            Some((_, peers)) => Search::Done(Ok(peers)),
            None => self.search_other(origin, resolver),
        }
    }

    /// Returns the peers that a host had when it was last used, with no lookup.
    pub fn last_peers(&self, origin: &Origin) -> Option<Rc<Peers>> {
        origin.upstream_name().and_then(|name| self.upstreams.peers(name)).or_else(|| {
            let key = (origin.host.clone(), origin.port());
            self.recent.borrow().iter().find_map(|lists| lists.get(&key).cloned())
        })
    }

    #[inline(never)]
    fn search_other(&self, origin: &Origin, resolver: Option<&dyn Resolver>) -> Search<'_> {
        let port = origin.port();
        let key = (origin.host.clone(), port);
        let only = |address| Search::Done(Ok(self.only(&key, address)));

        let name = match &origin.host {
            Host::Ip(ip) => return only(Address::Inet((*ip, port).into())),
            Host::Unix(path) => return only(Address::Unix(path.clone())),
            Host::Name(name) => name.clone(),
        };
        let of_name = move |ips: &[IpAddr]| self.list(key.clone(), entries(ips, port));
        if is_localhost(&name) {
            Search::Done(Ok(of_name(&LOOPBACK)))
        } else if let Some(resolver) = resolver {
            let lookup = resolver.resolve(name.clone()).map(move |found| match found {
                Ok(ips) if ips.is_empty() => Err(HostError::NoAddress(name)),
                Ok(ips) => Ok(of_name(&ips)),
                Err(error) => Err(HostError::Lookup(name, error)),
            });
            Search::Lookup(lookup.boxed_local())
        } else {
            let ips = self.known.get(&name).map(|known| &known.ips).filter(|ips| !ips.is_empty());
            Search::Done(ips.map(|ips| of_name(ips)).ok_or(HostError::NoResolver(name)))
        }
    }

    /// Returns the peer at an address that `origin` once had, whether or not it still has it.
    pub fn server(&self, origin: &Origin, address: Address) -> Rc<Peer> {
        let is_there = |peer: &&Rc<Peer>| peer.server.address == address;
        let listed = self.last_peers(origin).and_then(|it| it.listed().find(is_there).cloned());
        listed.unwrap_or_else(|| {
            let key = match &address {
                Address::Inet(address) => (Host::Ip(address.ip()), address.port()),
                Address::Unix(path) => (Host::Unix(path.clone()), 0),
            };
            self.only(&key, address).distinct()[0][0].clone()
        })
    }

    /// Returns the peers of a host that is an address.
    fn only(&self, key: &(Host, u16), address: Address) -> Rc<Peers> {
        let known = self.recent.borrow()[0].get(key).cloned();
        known.unwrap_or_else(|| self.list(key.clone(), vec![PeerConfig::new(address, false)]))
    }

    fn list(&self, key: (Host, u16), entries: Vec<PeerConfig>) -> Rc<Peers> {
        let [new, old] = &mut *self.recent.borrow_mut();
        let before = new.get(&key).or(old.get(&key));
        let list = Peers::of(entries, before, HostState::default, &self.upstreams.servers);
        new.insert(key, list.clone());
        if new.len() == RECENT {
            *old = std::mem::take(new);
        }
        list
    }
}

/// Where a name has both kinds of address, the IPv6 ones are most likely the same machines again, so
/// they only stand in for IPv4 addresses that do not answer.
fn entries(ips: &[IpAddr], port: u16) -> Vec<PeerConfig> {
    let mut ips = ips.to_vec();
    ips.sort_unstable();
    let has_v4 = ips.first().is_some_and(IpAddr::is_ipv4);
    let address = |ip| Address::Inet((ip, port).into());
    ips.into_iter().map(|ip| PeerConfig::new(address(ip), has_v4 && ip.is_ipv6())).collect()
}

fn is_localhost(name: &str) -> bool {
    matches!(name, "localhost" | "localhost.")
}

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("upstream \"{0}\" may not have port {1}")]
    Port(Rc<str>, u16),
    #[error("\"{0}\" is no upstream, and there is no \"resolver\" to follow it")]
    NoUpstream(Rc<str>),
    #[error("host not found: \"{0}\"")]
    NotFound(Rc<str>),
    #[error("no resolver to resolve \"{0}\"")]
    NoResolver(Rc<str>),
    #[error("no live server in \"{0}\"")]
    AllDown(Rc<str>),
    #[error("no address for \"{0}\"")]
    NoAddress(Rc<str>),
    #[error("cannot resolve \"{0}\": {1}")]
    Lookup(Rc<str>, io::Error),
}

impl From<HostError> for Failure {
    fn from(error: HostError) -> Self {
        let is_permanent = matches!(error, HostError::NoResolver(_));
        let public = match &error {
            HostError::NoResolver(_) => "no resolver to resolve the host".into(),
            HostError::AllDown(_) => "the host has no live server".into(),
            HostError::Lookup(_, reason) => format!("cannot resolve the host: {reason}"),
            _ => "the host has no address".into(),
        };
        let retry_safety = if is_permanent { RetrySafety::Never } else { RetrySafety::Any };
        Self::redacted(Cause::Resolve, error, Some(public)).retry_safety(retry_safety)
    }
}
