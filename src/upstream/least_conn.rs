//! The choice of the peer with the fewest attempts for its weight.

use std::cmp::Ordering;
use std::rc::Rc;

use smallvec::SmallVec;

use super::peer::Peer;

/// Returns the least busy of the usable `peers`. As in nginx, those that are equally busy take turns
/// by their weights.
pub fn least_busy(peers: &[Rc<Peer>], is_usable: impl Fn(&Peer) -> bool) -> Option<&Rc<Peer>> {
    let (mut tied, mut least) = (SmallVec::<[_; 8]>::new(), None);
    for peer in peers.iter().filter(|peer| is_usable(peer)) {
        let own = load(peer);
        match least.map_or(Ordering::Less, |least| compare(own, least)) {
            Ordering::Greater => continue,
            Ordering::Less => (tied, least) = (SmallVec::new(), Some(own)),
            Ordering::Equal => {}
        }
        tied.push(peer);
    }

    let weight = |peer: &Peer| peer.config.weight as isize;
    tied.iter().for_each(|peer| peer.credit.set(peer.credit.get() + weight(peer)));
    let best = *tied.iter().min_by_key(|peer| -peer.credit.get())?;
    best.credit.set(best.credit.get() - tied.iter().map(|peer| weight(peer)).sum::<isize>());
    Some(best)
}

/// Returns the second peer, unless the first is less busy.
pub fn less_busy<'a>(first: &'a Rc<Peer>, second: &'a Rc<Peer>) -> &'a Rc<Peer> {
    if compare(load(first), load(second)).is_lt() { first } else { second }
}

fn load(peer: &Peer) -> (usize, usize) {
    (peer.attempts(), peer.config.weight)
}

fn compare((attempts, weight): (usize, usize), other: (usize, usize)) -> Ordering {
    (attempts * other.1).cmp(&(other.0 * weight))
}
