//! The ring of nginx's `hash … consistent`.
//!
//! Its points come from each server's name as it was written. pingora-ketama takes only an IP address
//! and a port, so it would disagree about names, unix sockets and servers with no port.

use std::rc::Rc;

use indexmap::IndexMap;

use super::peer::Peer;
use super::round_robin::RoundRobin;
use crate::proto::{PeerState, UNIX};
use crate::slices;

const POINTS_PER_WEIGHT: usize = 160;

/// nginx tries this many points or hashes before it falls back on round robin.
pub const MAX_TRIES: usize = 21;

pub struct Ring {
    /// Each name has an entry here, with those of its peers that are up.
    names: Vec<RoundRobin>,
    /// The sorted points: a hash and an index in `names`. They are split by the hash's first byte, so
    /// that each sort is short.
    arcs: Vec<Vec<(u32, u32)>>,
}

impl Ring {
    /// Peers that are down keep their points.
    pub async fn new(peers: impl Iterator<Item = &Rc<Peer>>) -> Self {
        let mut by_name = IndexMap::<&[u8], Vec<_>>::new();
        for peer in peers {
            let name = peer.config.name.as_deref().unwrap_or(peer.server.name().as_bytes());
            by_name.entry(name).or_default().push(peer.clone());
        }

        let (mut names, mut arcs) = (Vec::new(), vec![Vec::new(); 256]);
        for (number, (name, mut peers)) in (0..).zip(by_name) {
            let weight = peers.iter().map(|peer| peer.config.weight).max().unwrap_or(0);
            for hash in points(name).take(weight * POINTS_PER_WEIGHT) {
                arcs[hash as usize >> 24].push((hash, number));
                slices::spend(64).await;
            }
            peers.retain(|peer| peer.config.state == PeerState::Up);
            names.push(RoundRobin::new(peers));
        }

        for arc in &mut arcs {
            arc.sort_unstable();
            arc.dedup_by_key(|&mut (hash, _)| hash);
            slices::spend(32 * arc.len()).await;
        }
        Self { names, arcs }
    }

    /// Returns the first usable peer at or after `hash` on the ring.
    pub fn find(&self, hash: u32, is_usable: impl Fn(&Peer) -> bool) -> Option<&Rc<Peer>> {
        let (before, from) = self.arcs.split_at(hash as usize >> 24);
        let (passed, rest) = from[0].split_at(from[0].partition_point(|&(point, _)| point < hash));
        let points = rest.iter().chain(from[1..].iter().chain(before).flatten()).chain(passed);
        points.take(MAX_TRIES).find_map(|&(_, name)| self.names[name as usize].next(&is_usable))
    }
}

/// Each point is the CRC-32 of the host, a NUL, the port and the previous point.
fn points(name: &[u8]) -> impl Iterator<Item = u32> {
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let at_port = name.split_at(name.len() - digits);
    let (host, port) = match (name.split_at_checked(UNIX.len()), at_port) {
        (Some((start, path)), _) if start.eq_ignore_ascii_case(UNIX.as_bytes()) => (path, &[][..]),
        (_, ([host @ .., b':'], port)) => (host, port),
        _ => (name, &[][..]),
    };

    let base = crc32fast::hash(&[host, b"\0", port].concat());
    let next = move |before: &u32| {
        let mut hasher = crc32fast::Hasher::new_with_initial(base);
        hasher.update(&before.to_le_bytes());
        Some(hasher.finalize())
    };
    std::iter::successors(Some(0), next).skip(1)
}
