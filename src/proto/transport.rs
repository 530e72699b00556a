//! How a connection is made, besides where to.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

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
    /// HTTP/2 and nothing else.
    Grpc,
}

/// Who a TLS connection expects, and who it says it is.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Tls {
    /// Tells apart the settings that hold no variable.
    pub context: usize,
    /// A DNS name, or an IP address without brackets.
    pub name: String,
    /// The files of a client certificate and its key, where variables choose them.
    pub identity: Option<[String; 2]>,
}

/// Where a connection comes from.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Bind {
    /// With port 0 for any.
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
