//! The key that ties a request to one server of an upstream.

use serde::{Deserialize, Serialize};

use super::error::Error;
use super::template::{Scope, Template};

/// The modulus and the factor of nginx's `ip_hash`.
const IP_PRIME: u32 = 6271;
const IP_FACTOR: u32 = 113;

/// nginx's three ways to hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HashKind {
    Consistent,
    Plain,
    Address,
}

/// What the balancer of an upstream needs from each request.
#[derive(Debug)]
pub enum UpstreamKey {
    Hash(HashKind, Template),
    /// The upstream has this directive, which the module cannot follow.
    Unknown(String),
}

/// A key, reduced to what is needed to find its server. It is a part of the spool's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Affinity {
    /// The key's CRC-32.
    Consistent(u32),
    Plain {
        crc: u32,
        size: u32,
    },
    /// `sum` is the hash of the address if that starts from 0.
    Address {
        sum: u32,
        size: u32,
    },
}

impl UpstreamKey {
    pub(super) fn affinity(&self, scope: &Scope) -> Result<Option<Affinity>, Error> {
        match self {
            Self::Hash(kind, key) => Ok(Affinity::new(*kind, &key.render(scope)?)),
            Self::Unknown(directive) => Err(Error::Balancer(directive.clone())),
        }
    }
}

impl Affinity {
    /// As in nginx, an empty key leaves the choice to the weights. The key of `HashKind::Address` is
    /// `$binary_remote_addr`.
    pub fn new(kind: HashKind, key: &[u8]) -> Option<Self> {
        (!key.is_empty()).then(|| match kind {
            HashKind::Consistent => Self::Consistent(crc32fast::hash(key)),
            HashKind::Plain => Self::Plain { crc: crc32fast::hash(key), size: key.len() as u32 },
            HashKind::Address => {
                // Only the network of an IPv4 address counts. All Unix sockets count as one client.
                let bytes = match key.len() {
                    4 => &key[..3],
                    16 => key,
                    _ => &[0; 3],
                };
                let add = |sum, &byte| (sum * IP_FACTOR + u32::from(byte)) % IP_PRIME;
                Self::Address { sum: bytes.iter().fold(0, add), size: bytes.len() as u32 }
            }
        })
    }

    /// Returns the numbers that nginx tries in turn, each modulo the sum of the weights.
    pub fn tries(self) -> impl Iterator<Item = u32> {
        let start = if let Self::Address { .. } = self { 89 } else { 0 };
        (0u32..).scan(start, move |hash, round| {
            *hash = match self {
                Self::Consistent(_) => return None,
                // From the second round on, nginx writes the round's number before the key.
                Self::Plain { crc, size } => {
                    let mut whole = crc32fast::Hasher::new();
                    if round > 0 {
                        whole.update(itoa::Buffer::new().format(round).as_bytes());
                    }
                    whole.combine(&crc32fast::Hasher::new_with_initial_len(crc, size.into()));
                    *hash + (whole.finalize() >> 16 & 0x7fff)
                }
                Self::Address { sum, size } => {
                    ((0..size).fold(*hash, |hash, _| hash * IP_FACTOR % IP_PRIME) + sum) % IP_PRIME
                }
            };
            Some(*hash)
        })
    }
}
