//! Where a server listens, how an `upstream` block lists it, and how a connection to it is made.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

pub const UNIX: &str = "unix:";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Inet(SocketAddr),
    Unix(Rc<str>),
}

impl Address {
    /// Reads an address in the form that `Display` writes.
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

/// One address of a `server` line.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PeerConfig {
    pub address: Address,
    /// The name in the `server` line, if there is such a line.
    pub name: Option<Box<[u8]>>,
    pub weight: usize,
    /// For this and `max_fails`, 0 means no limit.
    pub max_conns: usize,
    pub max_fails: usize,
    pub fail_timeout: Duration,
    pub backup: bool,
    pub state: PeerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PeerState {
    Up,
    /// It still serves, but takes no new clients.
    Draining,
    Down,
}

impl PeerConfig {
    /// Makes a peer with nginx's defaults.
    pub fn new(address: Address, backup: bool) -> Self {
        Self {
            address,
            name: None,
            weight: 1,
            max_conns: 0,
            max_fails: 1,
            fail_timeout: Duration::from_secs(10),
            backup,
            state: PeerState::Up,
        }
    }
}

/// A connection, or a TLS session, serves only requests that would have made it in the same way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Transport {
    pub tls: Option<Rc<Tls>>,
    pub bind: Option<Rc<Bind>>,
    pub protocol: Protocol,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protocol {
    #[default]
    Http1,
    /// Over TLS, the server may choose HTTP/1 all the same.
    Http2,
    /// The server must speak HTTP/2.
    Grpc,
}

/// Who a TLS connection expects, and who it says it is.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Tls {
    /// Identifies the TLS settings that hold no variable.
    pub context: usize,
    /// A DNS name, or an IP address without brackets.
    pub name: String,
    /// The files of a client certificate and its key, where variables choose them.
    pub identity: Option<[String; 2]>,
}

/// Where a connection comes from.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Bind {
    /// Port 0 means any port.
    pub address: SocketAddr,
    /// Whether the address may be another machine's.
    pub transparent: bool,
}

impl Bind {
    /// `text` is an IP address, with or without a port.
    pub fn parse(text: &str, transparent: bool) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|ip| ip.strip_suffix(']')).unwrap_or(text);
        let address = bare.parse().map(|ip: IpAddr| (ip, 0).into()).or_else(|_| text.parse());
        Some(Self { address: address.ok()?, transparent })
    }
}
