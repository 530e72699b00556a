//! The choice of a peer by a number, for `hash`, `ip_hash` and `random`.

use std::rc::Rc;

use super::peer::Peer;
use super::ring::MAX_TRIES;
use crate::proto::PeerState;

/// The primary peers, each with the sum of the weights up to and including its own. Peers that are
/// down keep their ranges, so that the keys of the others stay where they are.
pub struct Weights(Vec<(usize, Rc<Peer>)>);

impl Weights {
    pub fn new<'a>(peers: impl Iterator<Item = &'a Rc<Peer>>) -> Self {
        let with_sum = |sum: &mut usize, peer: &Rc<Peer>| {
            *sum += peer.config.weight;
            Some((*sum, peer.clone()))
        };
        Self(peers.scan(0, with_sum).collect())
    }

    /// Returns the usable peers to which the first of the `numbers` lead.
    pub fn find(
        &self,
        numbers: impl Iterator<Item = u32>,
        is_usable: impl Fn(&Peer) -> bool,
    ) -> impl Iterator<Item = &Rc<Peer>> {
        let peer_at = |number: u32| {
            let point = number as usize % self.0.last()?.0;
            Some(&self.0[self.0.partition_point(|&(end, _)| end <= point)].1)
        };
        let peers = numbers.take(MAX_TRIES).filter_map(peer_at);
        peers.filter(move |peer| peer.config.state == PeerState::Up && is_usable(peer))
    }
}
