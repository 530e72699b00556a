//! The servers behind one host.

use std::cell::OnceCell;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::peer::Peer;
use super::ring::Ring;
use super::round_robin::RoundRobin;
use super::server::Server;
use crate::limit::WaitQueue;
use crate::proto::{Address, PeerConfig, PeerState};
use crate::runtime;
use crate::weak_map::WeakMap;

pub struct Peers {
    peers: Vec<Rc<Peer>>,
    /// The first tier has the primary peers that are up, and the second has the backups that are up.
    tiers: [RoundRobin; 2],
    ring: tokio::sync::OnceCell<Ring>,
    /// This is true if the backups are separate machines, and not other addresses of the primary ones.
    has_own_backups: bool,
    distinct: OnceCell<[Vec<Rc<Peer>>; 2]>,
    has_own_server: OnceCell<bool>,
    /// Tasks wait here while the peers are at `max_conns`.
    pub queue: Rc<WaitQueue>,
}

/// The servers that one attempt may try.
pub enum Candidates<'a> {
    Only(&'a Rc<Peer>),
    Any(Rc<Peers>),
}

impl Peers {
    /// Returns the list `before` if that has the same entries. Otherwise the peers that are in both
    /// lists keep their state.
    pub(super) fn of(
        entries: Vec<PeerConfig>,
        has_own_backups: bool,
        before: Option<&Rc<Self>>,
        servers: &WeakMap<Address, Server>,
    ) -> Rc<Self> {
        let old = before.map_or(&[][..], |list| &list.peers);
        if let Some(same) = before.filter(|_| old.iter().map(|it| &it.config).eq(&entries)) {
            return same.clone();
        }

        let queue = before.map(|list| list.queue.clone()).unwrap_or_default();
        let mut old: HashMap<_, _> = old.iter().map(|peer| (&peer.config, peer)).collect();
        let peers = Vec::from_iter(entries.into_iter().map(|entry| {
            old.remove(&entry).cloned().unwrap_or_else(|| {
                let server =
                    servers.get(entry.address.clone(), || Server::new(entry.address.clone()));
                Peer::new(server, entry, queue.clone()).into()
            })
        }));

        let tiers = [false, true].map(|backup| {
            let up = peers.iter().filter(|it| it.config.state == PeerState::Up);
            RoundRobin::new(up.filter(|it| it.config.backup == backup).cloned().collect())
        });
        let (ring, distinct, has_own_server) = Default::default();
        Rc::new(Self { peers, tiers, ring, has_own_backups, distinct, has_own_server, queue })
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
                (self.peers.iter().filter(|_| !backup || self.has_own_backups))
                    .filter(|it| it.config.backup == backup && it.config.state != PeerState::Down)
                    .filter(|it| seen.insert(Rc::as_ptr(&it.server)))
                    .cloned()
                    .collect()
            })
        })
    }

    /// Returns true if any of the servers is this nginx itself.
    pub fn has_own_server(&self) -> bool {
        let is_own = |peer: &Rc<Peer>| runtime::listens_at(&peer.server.address);
        *self.has_own_server.get_or_init(|| self.up().any(is_own))
    }

    /// This must be called before a peer is chosen by a hash.
    pub async fn build_ring(&self) {
        self.ring.get_or_init(|| Ring::new(self.peers.iter().filter(|it| !it.config.backup))).await;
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

    /// Returns the usable peer to which `hash` leads, or else the one whose turn it is.
    pub(super) fn next(
        &self,
        hash: Option<u32>,
        is_usable: impl Fn(&Peer) -> bool,
    ) -> Option<&Rc<Peer>> {
        let hashed = hash.and_then(|hash| self.ring.get()?.find(hash, &is_usable));
        hashed.or_else(|| self.tiers.iter().find_map(|tier| tier.next(&is_usable)))
    }
}
