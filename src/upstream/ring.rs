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

/// For each unit of weight.
const POINTS: usize = 160;

/// The points that nginx tries before it falls back on round robin.
const TRIES: usize = 21;

pub struct Ring {
    /// The peers that are up, for each name.
    names: Vec<RoundRobin>,
    /// Hashes and their names, in order. They are parted by the first byte, so that each sort is short.
    arcs: Vec<Vec<(u32, u32)>>,
}

impl Ring {
    /// Members that are down keep their points.
    pub async fn new(peers: impl Iterator<Item = &Rc<Peer>>) -> Self {
        let mut by_name = IndexMap::<&[u8], Vec<_>>::new();
        for peer in peers {
            let name = peer.config.name.as_deref().unwrap_or(peer.server.name().as_bytes());
            by_name.entry(name).or_default().push(peer.clone());
        }

        let (mut names, mut arcs) = (Vec::new(), vec![Vec::new(); 256]);
        for (number, (name, mut peers)) in (0..).zip(by_name) {
            let weight = peers.iter().map(|peer| peer.config.weight).max().unwrap_or(0);
            for hash in points(name).take(weight * POINTS) {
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

    /// The first peer from `hash` on that `fits`.
    pub fn find(&self, hash: u32, fits: impl Fn(&Peer) -> bool) -> Option<&Rc<Peer>> {
        let (before, from) = self.arcs.split_at(hash as usize >> 24);
        let (passed, rest) = from[0].split_at(from[0].partition_point(|&(point, _)| point < hash));
        let points = rest.iter().chain(from[1..].iter().chain(before).flatten()).chain(passed);
        points.take(TRIES).find_map(|&(_, name)| self.names[name as usize].next(&fits))
    }
}

/// Each is the CRC-32 of the host, a NUL, the port and the point before.
fn points(name: &[u8]) -> impl Iterator<Item = u32> {
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let (host, port) = match (name.split_at_checked(UNIX.len()), name.split_at(name.len() - digits))
    {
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
