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
    /// Every one, starting with another for each turn.
    InTurn(Rc<ServerList>, usize),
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
    /// The one to try after `tried` others. The backups come last.
    pub(super) fn get(&self, tried: usize) -> Option<&Rc<Server>> {
        let (list, turn) = match self {
            Self::Only(server) => return (tried == 0).then_some(server),
            Self::InTurn(list, turn) => (list, turn),
        };
        let (servers, tried) = match tried.checked_sub(list.primary.len()) {
            None => (&list.primary, tried),
            Some(tried) => (&list.backup, tried),
        };
        (tried < servers.len()).then(|| &servers[(turn % servers.len() + tried) % servers.len()])
    }
}
