//! Weighted round robin, in the order that nginx's gives.
//!
//! nginx looks at every server for each choice. Those of one weight always take their turns in order,
//! so this looks only at the next of each weight.

use std::cell::Cell;
use std::rc::Rc;

use indexmap::IndexMap;

use super::peer::Peer;

/// Turns that are passed over, beyond one for each peer, before the weights are given up on.
const PATIENCE: usize = 1000;

pub struct RoundRobin {
    peers: Vec<Rc<Peer>>,
    classes: Vec<Class>,
    total: isize,
}

/// The peers that have one weight.
struct Class {
    weight: isize,
    places: Vec<usize>,
    next: Cell<usize>,
    /// nginx's `current_weight` of the next.
    credit: Cell<isize>,
}

impl RoundRobin {
    pub fn new(peers: Vec<Rc<Peer>>) -> Self {
        let mut places = IndexMap::<_, Vec<_>>::new();
        for (place, peer) in peers.iter().enumerate() {
            places.entry(peer.config.weight as isize).or_default().push(place);
        }
        let class = |(weight, places)| Class { weight, places, next: 0.into(), credit: 0.into() };
        let total = peers.iter().map(|peer| peer.config.weight as isize).sum();
        Self { peers, classes: places.into_iter().map(class).collect(), total }
    }

    pub fn peers(&self) -> &[Rc<Peer>] {
        &self.peers
    }

    /// The next peer that `fits`.
    pub fn next(&self, fits: impl Fn(&Peer) -> bool) -> Option<&Rc<Peer>> {
        let fitting = || self.peers.iter().filter(|peer| fits(peer));
        fitting().next()?;
        let mut turns = std::iter::from_fn(|| self.turn()).take(self.peers.len() + PATIENCE);
        turns.find(|peer| fits(peer)).or_else(|| fastrand::choice(Vec::from_iter(fitting())))
    }

    fn turn(&self) -> Option<&Rc<Peer>> {
        self.classes.iter().for_each(|class| class.credit.set(class.credit.get() + class.weight));
        let place = |class: &Class| class.places[class.next.get()];
        let best = self.classes.iter().min_by_key(|class| (-class.credit.get(), place(class)))?;

        let peer = &self.peers[place(best)];
        best.next.set((best.next.get() + 1) % best.places.len());
        if best.next.get() == 0 {
            best.credit.set(best.credit.get() - self.total);
        }
        Some(peer)
    }
}
