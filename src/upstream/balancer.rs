//! The balancing method of an upstream, as its block states it.

use crate::request::HashKind;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Balancer {
    #[default]
    RoundRobin,
    LeastConn,
    Random,
    /// `random two`: the less busy of two servers.
    RandomTwo,
    /// The key is as it was written, with its variables.
    Hash(HashKind, String),
    /// The name of a directive that the module cannot follow.
    Unknown(String),
}

impl Balancer {
    /// Reads a directive that has changed how its upstream chooses a server. Returns `None` for one
    /// that leaves the choice to the method before it.
    pub fn read(words: &[String]) -> Option<Self> {
        Some(match *Vec::from_iter(words.iter().map(String::as_str)) {
            ["keepalive" | "ntlm", ..] | [] => return None,
            ["least_conn"] => Self::LeastConn,
            ["random"] => Self::Random,
            ["random", "two"] | ["random", "two", "least_conn"] => Self::RandomTwo,
            ["ip_hash"] => Self::Hash(HashKind::Address, "$binary_remote_addr".into()),
            ["hash", key] => Self::Hash(HashKind::Plain, key.into()),
            ["hash", key, "consistent"] => Self::Hash(HashKind::Consistent, key.into()),
            [name, ..] => Self::Unknown(name.into()),
        })
    }
}
