//! The servers behind one host, and the order in which a task tries them.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::rc::Rc;

use super::server::Server;

pub struct ServerList {
    primary: Vec<Rc<Server>>,
    backup: Vec<Rc<Server>>,
    distinct: OnceCell<[Vec<Rc<Server>>; 2]>,
}

/// The servers that one attempt may try.
pub enum Candidates<'a> {
    Only(&'a Rc<Server>),
    Any(Rc<ServerList>),
}

impl ServerList {
    pub fn new(primary: Vec<Rc<Server>>, backup: Vec<Rc<Server>>) -> Self {
        Self { primary, backup, distinct: OnceCell::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.primary.is_empty() && self.backup.is_empty()
    }

    /// The primary servers and the backups, none of them twice.
    pub fn distinct(&self) -> &[Vec<Rc<Server>>; 2] {
        self.distinct.get_or_init(|| {
            let mut seen = HashSet::new();
            [&self.primary, &self.backup].map(|servers| {
                servers.iter().filter(|server| seen.insert(Rc::as_ptr(server))).cloned().collect()
            })
        })
    }
}

impl Candidates<'_> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Only(_) => 1,
            Self::Any(list) => list.primary.len() + list.backup.len(),
        }
    }

    /// The one at `place` in a ring: the primary servers and then the backups, each beginning with
    /// another for each `turn`.
    pub(super) fn get(&self, (turn, place): (usize, usize)) -> Option<&Rc<Server>> {
        let list = match self {
            Self::Only(server) => return Some(server),
            Self::Any(list) => list,
        };
        let place = place.checked_rem(self.len())?;
        let (servers, place) = match place.checked_sub(list.primary.len()) {
            None => (&list.primary, place),
            Some(place) => (&list.backup, place),
        };
        Some(&servers[(turn % servers.len() + place) % servers.len()])
    }
}
