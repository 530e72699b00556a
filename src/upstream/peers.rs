//! The servers behind one host.

use std::cell::OnceCell;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::line::Line;
use super::network::Network;
use super::peer::{Peer, PeerConfig, PeerState};
use super::ring::Ring;
use super::round_robin::RoundRobin;
use super::server::Registry;

pub struct Peers {
    peers: Vec<Rc<Peer>>,
    /// Those that are up: the primary ones, and the backups.
    tiers: [RoundRobin; 2],
    ring: tokio::sync::OnceCell<Ring>,
    /// Whether the backups are machines of their own, and not other addresses of the primary ones.
    has_own_backups: bool,
    distinct: OnceCell<[Vec<Rc<Peer>>; 2]>,
    has_own_server: OnceCell<bool>,
    pub(super) line: Rc<Line>,
}

/// The servers that one attempt may try.
pub enum Candidates<'a> {
    Only(&'a Rc<Peer>),
    Any(Rc<Peers>),
}

impl Peers {
    /// Is the list `before` if that has the same entries, and otherwise remembers what that does.
    pub(super) fn of(
        entries: Vec<PeerConfig>,
        has_own_backups: bool,
        before: Option<&Rc<Self>>,
        registry: &Rc<Registry>,
    ) -> Rc<Self> {
        let old = before.map_or(&[][..], |list| &list.peers);
        if let Some(same) = before.filter(|_| old.iter().map(|it| &it.config).eq(&entries)) {
            return same.clone();
        }

        let line = before.map(|list| list.line.clone()).unwrap_or_default();
        let mut old: HashMap<_, _> = old.iter().map(|peer| (&peer.config, peer)).collect();
        let peers = Vec::from_iter(entries.into_iter().map(|entry| match old.remove(&entry) {
            Some(peer) => peer.clone(),
            None => Peer::new(registry.server(entry.address.clone()), entry, line.clone()).into(),
        }));

        let tiers = [false, true].map(|backup| {
            let up = peers
                .iter()
                .filter(|it| (it.config.backup, it.config.state) == (backup, PeerState::Up));
            RoundRobin::new(up.cloned().collect())
        });
        let (ring, distinct, has_own_server) = Default::default();
        Rc::new(Self { peers, tiers, ring, has_own_backups, distinct, has_own_server, line })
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
    pub fn has_own_server(&self, network: &impl Network) -> bool {
        *self.has_own_server.get_or_init(|| self.up().any(|it| network.is_own(&it.server.address)))
    }

    /// Makes it ready for hashes.
    pub async fn build_ring(&self) {
        self.ring.get_or_init(|| Ring::new(self.peers.iter().filter(|it| !it.config.backup))).await;
    }

    pub(super) fn up(&self) -> impl Iterator<Item = &Rc<Peer>> {
        self.tiers.iter().flat_map(RoundRobin::peers)
    }

    /// The peer that `fits` and whose turn it is, or to which `hash` leads.
    pub(super) fn next(
        &self,
        hash: Option<u32>,
        fits: impl Fn(&Peer) -> bool,
    ) -> Option<&Rc<Peer>> {
        let hashed = hash.and_then(|hash| self.ring.get()?.find(hash, &fits));
        hashed.or_else(|| self.tiers.iter().find_map(|tier| tier.next(&fits)))
    }
}
