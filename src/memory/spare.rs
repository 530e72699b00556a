//! Keeps the buffers of finished bodies for the next ones, which would otherwise pay for a fault on
//! every page. They still count as held, and are the first to go at the limit.

use std::cell::RefCell;
use std::collections::VecDeque;

use super::charge::{self, Charge};
use super::release;

/// The capacities that are kept. The largest fits a body of the default `fanout_max_body` that came
/// in pieces.
pub(super) const SMALLEST: usize = 4 * 1024;
pub(super) const LARGEST: usize = 4608 * 1024;

/// This many bytes may be kept even if fewer were in use.
const ALLOWANCE: usize = 8 * 1024 * 1024;

/// This bounds the search for a buffer.
const MAX_BUFFERS: usize = 2048;

thread_local! {
    static SPARE: RefCell<Spare> = RefCell::default();
}

/// An empty vector, and the charge for its capacity.
type Block = (Vec<u8>, Charge);

#[derive(Default)]
struct Spare {
    /// The oldest buffer is first.
    buffers: VecDeque<Block>,
    capacity: usize,
    /// How many of the first buffers have not been used since `mark`.
    unused: usize,
    /// The most bytes that were in use of late.
    peak: usize,
}

impl Spare {
    fn remove(&mut self, at: usize) -> Option<Block> {
        let buffer = self.buffers.remove(at)?;
        self.unused -= usize::from(at < self.unused);
        self.capacity -= buffer.0.capacity();
        charge::set_spare(self.capacity);
        Some(buffer)
    }

    fn drop_oldest(&mut self) {
        if let Some((items, charge)) = self.remove(0) {
            release::retire(items, charge);
        }
    }
}

/// Returns an empty buffer with room for `size` bytes, and for at most `slack` more.
#[inline]
pub(super) fn take(size: usize, slack: usize) -> Option<Block> {
    if !(SMALLEST..=LARGEST).contains(&size) || !charge::has_room(0) {
        return None;
    }
    SPARE.with_borrow_mut(|spare| {
        let sizes = size..=size + slack;
        spare.remove(spare.buffers.iter().rposition(|it| sizes.contains(&it.0.capacity()))?)
    })
}

/// Keeps `items` or drops it. No more is kept than was in use of late, or than a quarter of the limit.
#[inline]
pub(super) fn keep(mut items: Vec<u8>, own: Charge) {
    if !(SMALLEST..=LARGEST).contains(&items.capacity()) || !charge::has_room(0) {
        return release::retire(items, own);
    }
    items.clear();
    SPARE.with_borrow_mut(|spare| {
        spare.peak = spare.peak.max(charge::in_use());
        spare.capacity += items.capacity();
        spare.buffers.push_back((items, own));
        let most = spare.peak.max(ALLOWANCE).min(charge::limit() / 4);
        while spare.capacity > most || spare.buffers.len() > MAX_BUFFERS {
            spare.drop_oldest();
        }
        charge::set_spare(spare.capacity);
    });
}

/// Notes the buffers that are spare now, for `drop_unused`.
pub fn mark() {
    SPARE.with_borrow_mut(|spare| spare.unused = spare.buffers.len());
}

/// Frees the buffers that nothing has used since `mark`, and returns whether there were any.
pub fn drop_unused() -> bool {
    SPARE.with_borrow_mut(|spare| {
        let had_any = spare.unused > 0;
        while spare.unused > 0 {
            spare.drop_oldest();
        }
        spare.peak = spare.capacity;
        had_any
    })
}

/// Frees all the buffers, and returns whether there were any.
pub(super) fn drop_all() -> bool {
    mark();
    drop_unused()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::fixtures::{SIZE, body, frozen};
    use crate::memory::hold;

    fn kept() -> usize {
        SPARE.with_borrow(|spare| spare.buffers.iter().map(|it| it.0.capacity()).sum())
    }

    #[test]
    fn a_buffer_comes_back_empty_for_a_body_of_about_its_size() {
        drop(frozen(SIZE));
        for size in [SIZE / 2, SIZE + 1] {
            assert_eq!((body(size).capacity(), kept()), (size, SIZE));
        }
        let buffer = body(SIZE - 100);
        assert_eq!((buffer.len(), buffer.capacity(), kept()), (0, SIZE, 0));
    }

    #[test]
    fn a_body_in_pieces_moves_to_a_larger_buffer_and_gives_back_what_it_leaves_empty() {
        drop(frozen(8 * SIZE));
        let mut buffer = body(SIZE / 2);
        for byte in [2, 3] {
            buffer.reserve_among(SIZE / 2, SIZE).unwrap();
            buffer.extend(&[byte; SIZE / 2]).unwrap();
        }
        assert_eq!((buffer.capacity(), kept()), (8 * SIZE, SIZE / 2));
        let bytes = buffer.freeze();
        assert!(bytes == [[2; SIZE / 2], [3; SIZE / 2]].concat());
        assert_eq!(charge::in_use(), SIZE);
    }

    #[test]
    fn no_more_is_kept_than_was_in_use() {
        (0..3 * ALLOWANCE / SIZE).for_each(|_| drop(frozen(SIZE)));
        assert_eq!(kept(), ALLOWANCE);
        drop(Vec::from_iter((0..3 * ALLOWANCE / SIZE).map(|_| frozen(SIZE))));
        assert_eq!(kept(), 3 * ALLOWANCE);
    }

    #[test]
    fn what_is_kept_is_bounded_in_count_and_by_the_limit() {
        drop(Vec::from_iter((0..2 * MAX_BUFFERS).map(|_| frozen(SMALLEST))));
        assert_eq!(kept(), MAX_BUFFERS * SMALLEST);
        charge::set_limit(4 * ALLOWANCE);
        drop(Vec::from_iter((0..2 * ALLOWANCE / SIZE).map(|_| frozen(SIZE))));
        assert_eq!(kept(), ALLOWANCE);
    }

    #[test]
    fn only_buffers_that_are_used_again_stay() {
        drop([frozen(SIZE), frozen(2 * SIZE), frozen(4 * SIZE)]);
        mark();
        let mut used = body(2 * SIZE);
        used.extend(&[0; 2 * SIZE]).unwrap();
        drop(used.freeze());
        drop_unused();
        assert_eq!(kept(), 2 * SIZE);
        mark();
        drop_unused();
        assert_eq!(kept(), 0);
    }

    #[test]
    fn what_is_kept_gives_way_at_the_limit() {
        charge::set_limit(16 * SIZE);
        drop(frozen(SIZE));
        assert_eq!(kept(), SIZE);
        assert_eq!((body(14 * SIZE).capacity(), kept()), (14 * SIZE, 0));
        drop(frozen(SIZE));
        assert_eq!((hold(14 * SIZE).is_ok(), kept()), (true, 0));
    }
}
