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
    /// The peers that are up: the primary ones, and then the backups.
    tiers: [RoundRobin; 2],
    ring: tokio::sync::OnceCell<Ring>,
    /// Whether the backups are machines of their own, and not other addresses of the primary ones.
    has_own_backups: bool,
    distinct: OnceCell<[Vec<Rc<Peer>>; 2]>,
    has_own_server: OnceCell<bool>,
    /// Where tasks wait while the peers are at `max_conns`.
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
            match old.remove(&entry) {
                Some(peer) => peer.clone(),
                None => Peer::new(
                    servers.get(entry.address.clone(), || Server::new(entry.address.clone())),
                    entry,
                    queue.clone(),
                )
                .into(),
            }
        }));

        let tiers = [false, true].map(|backup| {
            let up = peers
                .iter()
                .filter(|it| (it.config.backup, it.config.state) == (backup, PeerState::Up));
            RoundRobin::new(up.cloned().collect())
        });
        let (ring, distinct, has_own_server) = Default::default();
        Rc::new(Self { peers, tiers, ring, has_own_backups, distinct, has_own_server, queue })
    }

    /// Whether it has no server for a single task, or for `each` to be called.
    pub(super) fn is_empty(&self, each: bool) -> bool {
        if each { self.distinct().iter().all(Vec::is_empty) } else { self.up().next().is_none() }
    }

    /// The primary servers and the backups that are not down, none of them twice.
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

    /// Whether any of its servers is this nginx itself.
    pub fn has_own_server(&self) -> bool {
        *self
            .has_own_server
            .get_or_init(|| self.up().any(|it| runtime::listens_at(&it.server.address)))
    }

    /// Must be called before a peer is chosen by a hash.
    pub async fn build_ring(&self) {
        self.ring.get_or_init(|| Ring::new(self.peers.iter().filter(|it| !it.config.backup))).await;
    }

    /// Its one peer that is up, if it has no other.
    #[inline]
    pub(super) fn only(&self) -> Option<&Rc<Peer>> {
        if let ([peer], []) = (self.tiers[0].peers(), self.tiers[1].peers()) {
            Some(peer)
        } else {
            None
        }
    }

    pub fn up(&self) -> impl Iterator<Item = &Rc<Peer>> {
        self.tiers.iter().flat_map(RoundRobin::peers)
    }

    /// Returns the peer that `fits` and whose turn it is, or to which `hash` leads.
    pub(super) fn next(
        &self,
        hash: Option<u32>,
        fits: impl Fn(&Peer) -> bool,
    ) -> Option<&Rc<Peer>> {
        let hashed = hash.and_then(|hash| self.ring.get()?.find(hash, &fits));
        hashed.or_else(|| self.tiers.iter().find_map(|tier| tier.next(&fits)))
    }
}
