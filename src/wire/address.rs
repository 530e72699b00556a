//! Where servers listen, and the order in which a task tries them.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use super::origin::UNIX;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Inet(SocketAddr),
    Unix(Rc<str>),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inet(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "{UNIX}{path}"),
        }
    }
}

/// The servers behind one host.
#[derive(Debug, Default)]
pub struct Servers {
    primary: Vec<Address>,
    backup: Vec<Address>,
    roster: OnceCell<Roster>,
}

/// Each server once, with its key in the report, and the backups last.
#[derive(Debug)]
pub struct Roster {
    pub servers: Vec<(Rc<str>, Address)>,
    pub backups: usize,
}

/// The addresses that one attempt may try. Every task in flight holds one, and the same made of
/// iterator adapters is six times the size.
pub struct Candidates<'a> {
    primary: &'a [Address],
    backup: &'a [Address],
    turn: usize,
    tried: usize,
}

impl<'a> Candidates<'a> {
    pub fn only(address: &'a Address) -> Self {
        Self { primary: std::slice::from_ref(address), backup: &[], turn: 0, tried: 0 }
    }
}

impl<'a> Iterator for Candidates<'a> {
    type Item = &'a Address;

    fn next(&mut self) -> Option<&'a Address> {
        if self.tried == self.primary.len() {
            (self.primary, self.tried) = (std::mem::take(&mut self.backup), 0);
        }
        let first = self.turn.checked_rem(self.primary.len())?;
        self.tried += 1;
        self.primary.get((first + self.tried - 1) % self.primary.len())
    }
}

impl Servers {
    pub fn new(primary: Vec<Address>, backup: Vec<Address>) -> Self {
        Self { primary, backup, roster: OnceCell::new() }
    }

    /// The addresses of a name. Where there are both kinds, the IPv6 ones are most likely the same
    /// machines again, so they only stand in for IPv4 addresses that do not answer.
    pub fn of_name(ips: &[IpAddr], port: u16) -> Self {
        let mut ips = ips.to_vec();
        ips.sort_unstable();
        let first_v6 = ips.partition_point(IpAddr::is_ipv4);

        let mut primary: Vec<_> = ips.iter().map(|&ip| Address::Inet((ip, port).into())).collect();
        let backup = if first_v6 > 0 { primary.split_off(first_v6) } else { Vec::new() };
        Self::new(primary, backup)
    }

    pub fn without_backups(self) -> Self {
        Self::new(self.primary, Vec::new())
    }

    pub fn is_empty(&self) -> bool {
        self.primary.is_empty() && self.backup.is_empty()
    }

    /// Every address, starting with another one for each `turn`.
    pub fn in_turn(&self, turn: usize) -> Candidates<'_> {
        Candidates { primary: &self.primary, backup: &self.backup, turn, tried: 0 }
    }

    pub fn roster(&self) -> &Roster {
        self.roster.get_or_init(|| {
            let mut seen = HashSet::new();
            let mut distinct = |list: &[Address]| -> Vec<(Rc<str>, Address)> {
                let new = list.iter().filter(|&address| seen.insert(address.clone()));
                new.map(|address| (address.to_string().into(), address.clone())).collect()
            };
            let (primary, backup) = (distinct(&self.primary), distinct(&self.backup));
            Roster { backups: backup.len(), servers: [primary, backup].concat() }
        })
    }
}
