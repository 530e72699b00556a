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

/// The servers that one attempt may try. Every task in flight holds one, and the same made of
/// iterator adapters is six times the size.
pub struct Candidates<'a> {
    primary: &'a [Rc<Server>],
    backup: &'a [Rc<Server>],
    turn: usize,
    tried: usize,
}

impl ServerList {
    pub fn new(primary: Vec<Rc<Server>>, backup: Vec<Rc<Server>>) -> Self {
        Self { primary, backup, distinct: OnceCell::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.primary.is_empty() && self.backup.is_empty()
    }

    /// Every server, starting with another one for each `turn`.
    pub fn in_turn(&self, turn: usize) -> Candidates<'_> {
        Candidates { primary: &self.primary, backup: &self.backup, turn, tried: 0 }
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

impl<'a> Candidates<'a> {
    pub fn only(server: &'a Rc<Server>) -> Self {
        Self { primary: std::slice::from_ref(server), backup: &[], turn: 0, tried: 0 }
    }
}

impl<'a> Iterator for Candidates<'a> {
    type Item = &'a Rc<Server>;

    fn next(&mut self) -> Option<&'a Rc<Server>> {
        if self.tried == self.primary.len() {
            (self.primary, self.tried) = (std::mem::take(&mut self.backup), 0);
        }
        let first = self.turn.checked_rem(self.primary.len())?;
        self.tried += 1;
        self.primary.get((first + self.tried - 1) % self.primary.len())
    }
}
