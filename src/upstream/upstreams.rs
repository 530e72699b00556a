//! The `upstream` blocks, and what the workers share of them.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::balancer::Balancer;
use super::host::{HostState, SharedHost};
use super::peers::Peers;
use super::server::Server;
use super::state::ServerStatus;
use crate::log::{Level, Log};
use crate::proto::{Address, PeerConfig};
use crate::runtime;
use crate::throttle::RateLimited;
use crate::weak_map::WeakMap;
use crate::zone::WorkerRow;

/// An `upstream` block.
pub trait Upstream {
    fn entries(&self) -> Vec<PeerConfig>;

    /// Returns a number that changes when the entries should be read again.
    fn version(&self) -> usize;

    /// Without a `zone`, the entries never change.
    fn has_zone(&self) -> bool;
}

#[derive(Default)]
pub struct Upstreams {
    all: IndexMap<Rc<str>, UpstreamState, RandomState>,
    /// The place of the name that was asked for last. The next task is likely to have the same.
    latest: Cell<usize>,
    /// Each address has one server, also if a host that is no upstream has that address.
    pub(super) servers: WeakMap<Address, Server>,
    sharing: OnceCell<Sharing>,
}

pub(super) struct UpstreamState {
    pub block: Box<dyn Upstream>,
    balancer: Balancer,
    /// Whether a target in the configuration names the upstream.
    pub is_named: Cell<bool>,
    /// The upstream's peers, with their version.
    peers: RefCell<Option<(usize, Rc<Peers>)>>,
}

struct Sharing {
    worker: WorkerRow,
    /// Whether the upstreams with no `zone` are shown to the other workers too.
    shows_all: bool,
    log: Log,
    sweep: RateLimited<1>,
    warning: RateLimited<60>,
}

impl Upstreams {
    /// `name` must be in lower case.
    pub fn add(&mut self, name: &str, block: Box<dyn Upstream>, balancer: Balancer) {
        let (is_named, peers) = Default::default();
        self.all.insert(name.into(), UpstreamState { block, balancer, is_named, peers });
    }

    /// Returns the name and the balancer of each upstream.
    pub fn balancers(&self) -> impl Iterator<Item = (&Rc<str>, &Balancer)> {
        self.all.iter().map(|(name, upstream)| (name, &upstream.balancer))
    }

    pub fn any_has_zone(&self) -> bool {
        self.all.values().any(|upstream| upstream.block.has_zone())
    }

    /// Has a worker share its counts and marks, from its start.
    pub fn share(&self, worker: WorkerRow, shows_all: bool, log: Log) {
        let (sweep, warning) = Default::default();
        self.sharing.get_or_init(|| Sharing { worker, shows_all, log, sweep, warning });
        // This keeps the records of the last configuration from going to other servers.
        self.all.iter().filter(|(name, _)| SharedHost::is_known(name, worker)).for_each(|it| {
            self.peers(it.0);
        });
    }

    /// Stops counting the attempts of workers that have ended. It looks at most once a second.
    pub fn forget_dead_workers(&self) {
        if let Some(sharing) = self.sharing.get().filter(|it| it.sweep.is_due()) {
            sharing.worker.table().forget_dead(runtime::is_alive);
        }
    }

    /// Shows the other workers the states that have changed as time has passed.
    pub fn publish(&self) {
        for upstream in self.all.values() {
            let peers = upstream.peers.borrow();
            peers.iter().flat_map(|(_, peers)| peers.listed()).for_each(|peer| peer.publish());
        }
    }

    /// Returns the servers of the upstreams that fan-outs name, or have reached through a variable.
    pub fn statuses(&self) -> Vec<ServerStatus> {
        let Some(&Sharing { worker, .. }) = self.sharing.get() else { return Vec::new() };
        worker.table().forget_dead(runtime::is_alive);

        let mut statuses = Vec::new();
        for (name, upstream) in &self.all {
            if upstream.is_named.get() || SharedHost::is_known(name, worker) {
                statuses.extend(self.peers(name).expect("it is an upstream").statuses(name));
            }
        }
        statuses
    }

    pub(super) fn get(&self, name: &str) -> Option<&UpstreamState> {
        self.all.get(name)
    }

    #[inline(always)]
    pub fn peers(&self, name: &Rc<str>) -> Option<Rc<Peers>> {
        if self.all.get_index(self.latest.get()).is_none_or(|(own, _)| own != name) {
            self.latest.set(self.all.get_index_of(name)?);
        }
        let upstream = &self.all[self.latest.get()];
        let (version, mut peers) = (upstream.block.version(), upstream.peers.borrow_mut());
        if peers.as_ref().is_none_or(|(read, _)| *read != version) {
            *peers = Some((version, self.read(name, upstream, peers.as_ref().map(|it| &it.1))));
        }
        peers.as_ref().map(|(_, peers)| peers.clone())
    }

    #[cold]
    fn read(
        &self,
        name: &Rc<str>,
        upstream: &UpstreamState,
        before: Option<&Rc<Peers>>,
    ) -> Rc<Peers> {
        self.forget_dead_workers();
        let has_zone = upstream.block.has_zone();
        let sharing = self.sharing.get().filter(|sharing| has_zone || sharing.shows_all);
        let new_host = || HostState {
            balancer: upstream.balancer.clone(),
            has_own_backups: true,
            shared: sharing.and_then(|it| SharedHost::new(name, it.worker, has_zone)),
            ..HostState::default()
        };

        let peers = Peers::of(upstream.block.entries(), before, new_host, &self.servers);
        if let Some(sharing) = sharing.filter(|it| !peers.are_all_shared() && it.warning.is_due()) {
            let message = "fanout has too many servers to share: each worker keeps its own counts";
            sharing.log.write(Level::Warn, format_args!("{message} for some in \"{name}\""));
        }
        peers
    }
}
