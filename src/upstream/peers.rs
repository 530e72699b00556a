//! The servers behind one host.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::{HashMap, HashSet};

use super::balancer::Balancer;
use super::host::HostState;
use super::least_conn::{least_busy, less_busy};
use super::peer::{Breaker, Peer};
use super::ring::Ring;
use super::round_robin::RoundRobin;
use super::server::Server;
use super::state::{ServerState, ServerStatus};
use super::weights::Weights;
use crate::proto::{Address, PeerConfig, PeerState};
use crate::request::Affinity;
use crate::weak_map::WeakMap;
use crate::zone::Count;

pub struct Peers {
    pub host: Rc<HostState>,
    peers: Vec<Rc<Peer>>,
    /// The first tier has the primary peers that are up, and the second has the backups that are up.
    tiers: [RoundRobin; 2],
    ring: tokio::sync::OnceCell<Ring>,
    weights: OnceCell<Weights>,
    distinct: OnceCell<[Vec<Rc<Peer>>; 2]>,
    has_own_server: OnceCell<bool>,
}

/// The servers that one attempt may try.
#[derive(Clone)]
pub enum Candidates<'a> {
    Only(&'a Rc<Peer>),
    Any(Rc<Peers>),
}

impl Peers {
    /// Returns the list `before` if that has the same entries. Otherwise the peers that are in both
    /// lists keep their state. `new_host` is called only if there was no list before.
    pub(super) fn of(
        entries: Vec<PeerConfig>,
        before: Option<&Rc<Self>>,
        new_host: impl FnOnce() -> HostState,
        servers: &WeakMap<Address, Server>,
    ) -> Rc<Self> {
        let old = before.map_or(&[][..], |list| &list.peers);
        if let Some(same) = before.filter(|_| old.iter().map(|it| &it.config).eq(&entries)) {
            return same.clone();
        }

        let host = before.map_or_else(|| new_host().into(), |list| list.host.clone());
        let mut old: HashMap<_, _> = old.iter().map(|peer| (&peer.config, peer)).collect();
        let peers = Vec::from_iter(entries.into_iter().map(|entry| {
            old.remove(&entry).cloned().unwrap_or_else(|| {
                let server =
                    servers.get(entry.address.clone(), || Server::new(entry.address.clone()));
                Peer::new(server, entry, host.clone()).into()
            })
        }));

        let tiers = [false, true].map(|backup| {
            let up = peers.iter().filter(|it| it.config.state == PeerState::Up);
            RoundRobin::new(up.filter(|it| it.config.backup == backup).cloned().collect())
        });
        let (ring, weights, distinct, has_own_server) = Default::default();
        Rc::new(Self { host, peers, tiers, ring, weights, distinct, has_own_server })
    }

    /// Returns true if no server can be called. `each` is true for `fanout_each`.
    pub(super) fn is_empty(&self, each: bool) -> bool {
        if each { self.distinct().iter().all(Vec::is_empty) } else { self.up().next().is_none() }
    }

    /// Returns the primary servers and the backups that are not down. No server is listed twice.
    pub fn distinct(&self) -> &[Vec<Rc<Peer>>; 2] {
        self.distinct.get_or_init(|| {
            let mut seen = HashSet::default();
            [false, true].map(|backup| {
                (self.peers.iter().filter(|_| !backup || self.host.has_own_backups))
                    .filter(|it| it.config.backup == backup && it.config.state != PeerState::Down)
                    .filter(|it| seen.insert(Rc::as_ptr(&it.server)))
                    .cloned()
                    .collect()
            })
        })
    }

    /// Returns true if any of the servers is this nginx itself.
    pub fn has_own_server(&self) -> bool {
        *self.has_own_server.get_or_init(|| self.up().any(|peer| peer.server.is_own()))
    }

    /// This must be called before a peer is chosen by a consistent hash.
    pub async fn build_ring(&self) {
        self.ring.get_or_init(|| Ring::new(self.primary())).await;
    }

    /// If exactly one peer is up, and it is not a backup, returns that peer.
    #[inline]
    pub(super) fn only(&self) -> Option<&Rc<Peer>> {
        let [primary, backup] = &self.tiers;
        if let ([peer], []) = (primary.peers(), backup.peers()) { Some(peer) } else { None }
    }

    pub fn up(&self) -> impl Iterator<Item = &Rc<Peer>> {
        self.tiers.iter().flat_map(RoundRobin::peers)
    }

    /// Whether a task could go to another machine than `own` without being a last resort.
    pub fn has_other_than(&self, own: &Rc<Peer>, breaker: Option<Breaker>) -> bool {
        let is_machine =
            |peer: &Peer| self.host.has_own_backups || peer.config.backup == own.config.backup;
        self.up().any(|peer| {
            !Rc::ptr_eq(peer, own)
                && is_machine(peer)
                && !peer.is_set_aside()
                && !peer.is_barred(breaker)
        })
    }

    /// Returns the usable peer to which `affinity` leads, or else the one that the balancer chooses.
    /// As in nginx, round robin has the last word.
    pub(super) fn next(
        &self,
        affinity: Option<Affinity>,
        is_usable: impl Fn(&Peer) -> bool,
    ) -> Option<&Rc<Peer>> {
        let is_usable = &is_usable;
        let weights = || self.weights.get_or_init(|| Weights::new(self.primary()));
        let random = || weights().find(std::iter::repeat_with(|| fastrand::u32(..)), is_usable);

        let chosen = match (affinity, &self.host.balancer) {
            (Some(Affinity::Consistent(hash)), _) => self.ring.get()?.find(hash, is_usable),
            (Some(key), _) => weights().find(key.tries(), is_usable).next(),
            (None, Balancer::LeastConn) => {
                self.tiers.iter().find_map(|tier| least_busy(tier.peers(), is_usable))
            }
            (None, Balancer::Random) => random().next(),
            (None, Balancer::RandomTwo) => {
                let mut found = random();
                found.next().and_then(|first| {
                    Some(less_busy(first, found.find(|second| !Rc::ptr_eq(first, second))?))
                })
            }
            (None, _) => None,
        };
        chosen.or_else(|| self.tiers.iter().find_map(|tier| tier.next(is_usable)))
    }

    /// Returns each server that is not down, once.
    pub(super) fn listed(&self) -> impl Iterator<Item = &Rc<Peer>> {
        self.distinct().iter().flatten()
    }

    /// Whether the shared table had room for every peer.
    pub(super) fn are_all_shared(&self) -> bool {
        self.peers.iter().all(|peer| peer.entry.is_some())
    }

    /// Returns what all workers know of each server. The host is called `name`.
    pub(super) fn statuses(&self, name: &str) -> impl Iterator<Item = ServerStatus> {
        let for_any = self.host.shared.as_ref().map_or(0, |it| it.entry.total(Count::Waiting));
        self.listed().map(move |peer| {
            peer.publish();
            let counts = |count| peer.entry.iter().flat_map(move |it| it.by_row(count));
            let total = |count| counts(count).map(|(_, count)| count).sum::<usize>();
            let states = counts(Count::State).map(|(_, state)| ServerState::ALL[state]);
            ServerStatus {
                host: name.into(),
                server: peer.server.name().to_string(),
                state: states.fold(peer.state(), Ord::max),
                in_flight: total(Count::Attempts).saturating_sub(total(Count::Waiting)),
                waiting: total(Count::Waiting) + for_any,
                failures: peer.entry.as_ref().map_or(0, |it| it.record().failures.load(Relaxed)),
            }
        })
    }

    fn primary(&self) -> impl Iterator<Item = &Rc<Peer>> {
        self.peers.iter().filter(|peer| !peer.config.backup)
    }
}
