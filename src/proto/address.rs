//! Where a server listens.

use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;

pub const UNIX: &str = "unix:";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Inet(SocketAddr),
    Unix(Rc<str>),
}

impl Address {
    /// Of what it displays.
    pub fn parse(text: &str) -> Option<Self> {
        text.strip_prefix(UNIX)
            .map(|path| Self::Unix(path.into()))
            .or(text.parse().ok().map(Self::Inet))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inet(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "{UNIX}{path}"),
        }
    }
}
