//! The scheme, host and port of a target.

use std::fmt;
use std::hash::BuildHasher;
use std::net::{IpAddr, Ipv6Addr};
use std::rc::Rc;

use super::error::Error;
use crate::limit::ShareKey;
use crate::proto::UNIX;

/// The size of the path in `sockaddr_un`, less the final NUL.
const MAX_SOCKET_PATH: usize = 107;
const MAX_NAME: usize = 254;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Ip(IpAddr),
    /// An upstream or a DNS name, in lower case.
    Name(Rc<str>),
    /// The path of a socket.
    Unix(Rc<str>),
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(IpAddr::V6(ip)) => write!(f, "[{ip}]"),
            Self::Ip(ip) => write!(f, "{ip}"),
            Self::Name(name) => f.write_str(name),
            Self::Unix(path) => write!(f, "{UNIX}{path}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
    Grpc,
    Grpcs,
}

impl Scheme {
    pub fn parse(text: &str) -> Option<Self> {
        let all = [Self::Http, Self::Https, Self::Grpc, Self::Grpcs];
        all.into_iter().find(|scheme| scheme.name().eq_ignore_ascii_case(text))
    }

    pub fn is_tls(self) -> bool {
        matches!(self, Self::Https | Self::Grpcs)
    }

    pub fn is_grpc(self) -> bool {
        matches!(self, Self::Grpc | Self::Grpcs)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
            Self::Grpc => "grpc",
            Self::Grpcs => "grpcs",
        }
    }

    fn default_port(self) -> u16 {
        if self.is_tls() { 443 } else { 80 }
    }
}

#[derive(Debug)]
pub struct Origin {
    pub scheme: Scheme,
    pub host: Host,
    /// The port, if one was written.
    pub written_port: Option<u16>,
    /// What the `Host` header says unless the configuration sets it.
    pub host_header: String,
    /// A hash of the host and the port.
    hash: u32,
}

impl Origin {
    /// Parses what stands between the scheme and the URI.
    pub fn parse(scheme: Scheme, authority: &[u8]) -> Result<Self, Error> {
        Self::try_parse(scheme, authority).ok_or_else(|| Error::Host(authority.into()))
    }

    fn try_parse(scheme: Scheme, authority: &[u8]) -> Option<Self> {
        let authority = std::str::from_utf8(authority).ok()?;

        if let Some(path) = authority.strip_prefix(UNIX) {
            let path = path.strip_suffix(':').unwrap_or(path);
            let fits = (1..=MAX_SOCKET_PATH).contains(&path.len()) && !path.contains('\0');
            return fits.then(|| Self::new(scheme, Host::Unix(path.into()), None, "localhost"));
        }

        let (name, written_port) = match authority.rsplit_once(':') {
            Some((name, port)) if !authority.ends_with(']') => (name, Some(parse_port(port)?)),
            _ => (authority, None),
        };

        let host = if let Some(ip) = name.strip_prefix('[') {
            Host::Ip(ip.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.into())
        } else if let Ok(ip) = name.parse() {
            Host::Ip(IpAddr::V4(ip))
        } else if (1..=MAX_NAME).contains(&name.len()) && name.bytes().all(is_name_byte) {
            Host::Name(name.to_ascii_lowercase().into())
        } else {
            return None;
        };

        let shown = if written_port == Some(scheme.default_port()) { name } else { authority };
        Some(Self::new(scheme, host, written_port, shown))
    }

    fn new(scheme: Scheme, host: Host, written_port: Option<u16>, host_header: &str) -> Self {
        let port = written_port.unwrap_or(scheme.default_port());
        let hash = foldhash::quality::FixedState::default().hash_one((&host, port)) as u32;
        Self { scheme, host, written_port, host_header: host_header.into(), hash }
    }

    pub fn port(&self) -> u16 {
        self.written_port.unwrap_or(self.scheme.default_port())
    }

    /// Returns the name of the upstream that this stands for, if there is one of that name.
    #[inline]
    pub fn upstream_name(&self) -> Option<&Rc<str>> {
        if let (Host::Name(name), None) = (&self.host, self.written_port) {
            Some(name)
        } else {
            None
        }
    }

    /// Returns the port, unless it is the scheme's own.
    pub fn unusual_port(&self) -> Option<u16> {
        self.written_port.filter(|&port| port != self.scheme.default_port())
    }

    /// Returns the key of the share that tasks for this origin count against at this `depth`.
    pub fn share_key(&self, depth: usize) -> ShareKey {
        ShareKey { host: self.hash, depth: depth.try_into().unwrap_or(u8::MAX) }
    }
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        (self.scheme, &self.host, self.port()) == (other.scheme, &other.host, other.port())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme.name(), self.host)?;
        match (&self.host, self.written_port) {
            (Host::Unix(_), _) => f.write_str(":"),
            (_, Some(port)) => write!(f, ":{port}"),
            (_, None) => Ok(()),
        }
    }
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_')
}

fn parse_port(digits: &str) -> Option<u16> {
    digits.parse().ok().filter(|&port| port != 0 && !digits.starts_with('+'))
}
