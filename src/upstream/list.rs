//! The servers behind one host.

use std::cell::OnceCell;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::line::Line;
use super::member::{Entry, Member, State};
use super::network::Network;
use super::ring::Ring;
use super::rotation::Rotation;
use super::server::Registry;

pub struct ServerList {
    members: Vec<Rc<Member>>,
    /// Those that are up: the primary ones, and the backups.
    tiers: [Rotation; 2],
    ring: tokio::sync::OnceCell<Ring>,
    /// Whether the backups are machines of their own, and not other addresses of the primary ones.
    has_own_backups: bool,
    distinct: OnceCell<[Vec<Rc<Member>>; 2]>,
    has_own_server: OnceCell<bool>,
    pub(super) line: Rc<Line>,
}

/// The servers that one attempt may try.
pub enum Candidates<'a> {
    Only(&'a Rc<Member>),
    Any(Rc<ServerList>),
}

impl ServerList {
    /// Is the list `before` if that has the same entries, and otherwise remembers what that does.
    pub(super) fn of(
        entries: Vec<Entry>,
        has_own_backups: bool,
        before: Option<&Rc<Self>>,
        registry: &Rc<Registry>,
    ) -> Rc<Self> {
        let old = before.map_or(&[][..], |list| &list.members);
        if let Some(same) = before.filter(|_| old.iter().map(|it| &it.entry).eq(&entries)) {
            return same.clone();
        }

        let line = before.map(|list| list.line.clone()).unwrap_or_default();
        let mut old: HashMap<_, _> = old.iter().map(|member| (&member.entry, member)).collect();
        let members = Vec::from_iter(entries.into_iter().map(|entry| match old.remove(&entry) {
            Some(member) => member.clone(),
            None => Member::new(registry.server(entry.address.clone()), entry, line.clone()).into(),
        }));

        let tiers = [false, true].map(|backup| {
            let up = members
                .iter()
                .filter(|it| (it.entry.backup, it.entry.state) == (backup, State::Up));
            Rotation::new(up.cloned().collect())
        });
        let (ring, distinct, has_own_server) = Default::default();
        Rc::new(Self { members, tiers, ring, has_own_backups, distinct, has_own_server, line })
    }

    /// Whether it has no server for a single task, or for `each` to be called.
    pub(super) fn is_empty(&self, each: bool) -> bool {
        if each { self.distinct().iter().all(Vec::is_empty) } else { self.up().next().is_none() }
    }

    /// The primary servers and the backups that are not down, none of them twice.
    pub fn distinct(&self) -> &[Vec<Rc<Member>>; 2] {
        self.distinct.get_or_init(|| {
            let mut seen = HashSet::default();
            [false, true].map(|backup| {
                (self.members.iter().filter(|_| !backup || self.has_own_backups))
                    .filter(|it| it.entry.backup == backup && it.entry.state != State::Down)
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
        self.ring
            .get_or_init(|| Ring::new(self.members.iter().filter(|it| !it.entry.backup)))
            .await;
    }

    pub(super) fn up(&self) -> impl Iterator<Item = &Rc<Member>> {
        self.tiers.iter().flat_map(Rotation::members)
    }

    /// The member that `fits` and whose turn it is, or to which `hash` leads.
    pub(super) fn next(
        &self,
        hash: Option<u32>,
        fits: impl Fn(&Member) -> bool,
    ) -> Option<&Rc<Member>> {
        let hashed = hash.and_then(|hash| self.ring.get()?.find(hash, &fits));
        hashed.or_else(|| self.tiers.iter().find_map(|tier| tier.next(&fits)))
    }
}
