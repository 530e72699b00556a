//! Weighted round robin, in the order that nginx's gives.
//!
//! nginx looks at every server for each choice. Those of one weight always take their turns in order,
//! so this looks only at the next of each weight.

use std::cell::Cell;
use std::rc::Rc;

use indexmap::IndexMap;

use super::peer::Peer;

/// After this many skipped turns, plus one for each peer, a peer is chosen at random instead.
const MAX_SKIPS: usize = 1000;

pub struct RoundRobin {
    peers: Vec<Rc<Peer>>,
    classes: Vec<WeightClass>,
    total: isize,
}

/// The peers that have one weight.
struct WeightClass {
    weight: isize,
    indexes: Vec<usize>,
    next: Cell<usize>,
    /// This is nginx's `current_weight` of the next peer.
    credit: Cell<isize>,
}

impl RoundRobin {
    pub fn new(peers: Vec<Rc<Peer>>) -> Self {
        let mut indexes = IndexMap::<_, Vec<_>>::new();
        for (index, peer) in peers.iter().enumerate() {
            indexes.entry(peer.config.weight as isize).or_default().push(index);
        }
        let class =
            |(weight, indexes)| WeightClass { weight, indexes, next: 0.into(), credit: 0.into() };
        let total = peers.iter().map(|peer| peer.config.weight as isize).sum();
        Self { peers, classes: indexes.into_iter().map(class).collect(), total }
    }

    pub fn peers(&self) -> &[Rc<Peer>] {
        &self.peers
    }

    pub fn next(&self, is_usable: impl Fn(&Peer) -> bool) -> Option<&Rc<Peer>> {
        let usable = || self.peers.iter().filter(|peer| is_usable(peer));
        usable().next()?;
        let mut turns = std::iter::from_fn(|| self.turn()).take(self.peers.len() + MAX_SKIPS);
        turns.find(|peer| is_usable(peer)).or_else(|| fastrand::choice(Vec::from_iter(usable())))
    }

    fn turn(&self) -> Option<&Rc<Peer>> {
        self.classes.iter().for_each(|class| class.credit.set(class.credit.get() + class.weight));
        let index = |class: &WeightClass| class.indexes[class.next.get()];
        let best = self.classes.iter().min_by_key(|class| (-class.credit.get(), index(class)))?;

        let peer = &self.peers[index(best)];
        best.next.set((best.next.get() + 1) % best.indexes.len());
        if best.next.get() == 0 {
            best.credit.set(best.credit.get() - self.total);
        }
        Some(peer)
    }
}
