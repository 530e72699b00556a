//! From a target's host to its servers: an address, an upstream, or a DNS name.

use std::cell::Cell;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::engine::{Cause, Failure, Replay};
use crate::nginx::conf::Conf;
use crate::nginx::resolver::Resolver;
use crate::nginx::upstream::Upstream;
use crate::wire::address::{Address, Servers};
use crate::wire::origin::{Host, Origin};

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Every name that the configuration knows.
#[derive(Default)]
pub struct Hosts(HashMap<String, Known>);

#[derive(Default)]
struct Known {
    upstream: Option<Upstream>,
    /// Found at start-up, for a location with no resolver.
    addresses: Vec<IpAddr>,
    turn: Cell<usize>,
}

pub type Found = Result<Rc<Servers>, Failure>;

pub enum Search {
    Done(Found),
    Lookup(LocalBoxFuture<'static, Found>),
}

impl Hosts {
    pub fn new(conf: &Conf) -> Self {
        let known = |upstream| Known { upstream: Some(upstream), ..Known::default() };
        Self(Upstream::all(conf).map(|(name, upstream)| (name, known(upstream))).collect())
    }

    /// Checks a host that is written in the configuration. `each` is whether all of its servers
    /// are called.
    pub fn declare(
        &mut self,
        origin: &Origin,
        resolver: Option<Resolver>,
        each: bool,
    ) -> Result<(), String> {
        let Host::Name(name) = &origin.host else { return Ok(()) };
        let known = self.0.entry(name.to_string()).or_default();

        match (&known.upstream, origin.written_port) {
            (Some(_), Some(port)) => Err(format!("upstream \"{name}\" may not have port {port}")),
            (Some(_), None) => Ok(()),
            (None, _) if resolver.is_some() || is_localhost(name) => Ok(()),
            (None, _) if each => {
                Err(format!("\"{name}\" is no upstream, and there is no \"resolver\" to follow it"))
            }
            (None, _) if !known.addresses.is_empty() => Ok(()),
            (None, _) => {
                let found = (&**name, 0).to_socket_addrs();
                let found = found.map_err(|_| format!("host not found: \"{name}\""))?;
                known.addresses = found.map(|address| address.ip()).collect();
                Ok(())
            }
        }
    }

    /// A number that goes up with each task to the same host.
    pub fn turn(&self, origin: &Origin) -> usize {
        let Host::Name(name) = &origin.host else { return 0 };
        match self.0.get(&**name) {
            Some(Known { turn, .. }) => turn.replace(turn.get().wrapping_add(1)),
            // Names that come from variables must not grow the table.
            None => fastrand::usize(..),
        }
    }

    pub fn search(&self, origin: &Origin, resolver: Option<Resolver>, each: bool) -> Search {
        let port = origin.port();
        let only = |address| Search::Done(Ok(Servers::new(vec![address], Vec::new()).into()));
        let of_name = move |ips: &[IpAddr]| {
            let servers = Servers::of_name(ips, port);
            Rc::new(if each { servers.without_backups() } else { servers })
        };

        let name = match &origin.host {
            Host::Ip(ip) => return only(Address::Inet((*ip, port).into())),
            Host::Unix(path) => return only(Address::Unix(path.clone())),
            Host::Name(name) => name.clone(),
        };
        let known = self.0.get(&*name);
        let upstream = known.and_then(|known| known.upstream.as_ref());

        if let Some(upstream) = upstream.filter(|_| origin.written_port.is_none()) {
            let servers = Some(upstream.servers()).filter(|servers| !servers.is_empty());
            Search::Done(servers.ok_or_else(|| unresolved(format!("no live server in \"{name}\""))))
        } else if is_localhost(&name) {
            Search::Done(Ok(of_name(&LOOPBACK)))
        } else if let Some(resolver) = resolver {
            let lookup = async move {
                match resolver.resolve(&name).await.map_err(unresolved)? {
                    ips if ips.is_empty() => Err(unresolved(format!("no address for \"{name}\""))),
                    ips => Ok(of_name(&ips)),
                }
            };
            Search::Lookup(lookup.boxed_local())
        } else {
            let ips = known.map(|known| &known.addresses).filter(|ips| !ips.is_empty());
            let none =
                || Failure::new(Cause::Resolve, format!("no resolver to resolve \"{name}\""));
            Search::Done(ips.map(|ips| of_name(ips)).ok_or_else(none))
        }
    }
}

fn is_localhost(name: &str) -> bool {
    matches!(name, "localhost" | "localhost.")
}

fn unresolved(message: String) -> Failure {
    Failure::new(Cause::Resolve, message).replay(Replay::Any)
}
