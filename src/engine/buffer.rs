//! Memory for bodies. malloc returns that of a large answer to the kernel, and the next answer then
//! pays for a fault on every page. So while any large body lives, the buffers of others are kept.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;

/// The capacities that are worth keeping.
const SIZES: RangeInclusive<usize> = 16 * 1024..=1024 * 1024;

/// The most that is kept.
const LIMIT: usize = 8 * 1024 * 1024;

thread_local! {
    // Locked only because `Bytes` may be sent to another thread.
    static FREE_LIST: RefCell<Weak<Mutex<FreeList>>> = const { RefCell::new(Weak::new()) };
}

#[derive(Default)]
struct FreeList {
    /// The oldest is first.
    buffers: VecDeque<Vec<u8>>,
    capacity: usize,
}

impl FreeList {
    fn take(&mut self, size: usize) -> Option<Vec<u8>> {
        let fits = |buffer: &Vec<u8>| (size..=size + size / 8).contains(&buffer.capacity());
        let buffer = self.buffers.remove(self.buffers.iter().rposition(fits)?)?;
        self.capacity -= buffer.capacity();
        Some(buffer)
    }

    fn keep(&mut self, mut buffer: Vec<u8>) {
        buffer.clear();
        self.capacity += buffer.capacity();
        self.buffers.push_back(buffer);
        while self.capacity > LIMIT {
            self.capacity -= self.buffers.pop_front().map_or(0, |oldest| oldest.capacity());
        }
    }
}

/// An empty buffer with room for `size` bytes.
pub fn with_capacity(size: usize) -> Vec<u8> {
    let reuse = || FREE_LIST.with_borrow(Weak::upgrade)?.lock().ok()?.take(size);
    SIZES.contains(&size).then(reuse).flatten().unwrap_or_else(|| Vec::with_capacity(size))
}

/// The bytes of `buffer`, which may be used again once they are dropped.
pub fn freeze(buffer: Vec<u8>) -> Bytes {
    if !SIZES.contains(&buffer.capacity()) {
        return buffer.into();
    }
    let free_list = FREE_LIST.with_borrow(Weak::upgrade).unwrap_or_default();
    FREE_LIST.set(Arc::downgrade(&free_list));
    Bytes::from_owner(Frozen { buffer, free_list })
}

struct Frozen {
    buffer: Vec<u8>,
    free_list: Arc<Mutex<FreeList>>,
}

impl AsRef<[u8]> for Frozen {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        if let Ok(mut free_list) = self.free_list.lock() {
            free_list.keep(std::mem::take(&mut self.buffer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 64 * 1024;

    fn kept() -> usize {
        let sum = |free_list: &FreeList| free_list.buffers.iter().map(Vec::capacity).sum();
        FREE_LIST.with_borrow(Weak::upgrade).map_or(0, |free_list| sum(&free_list.lock().unwrap()))
    }

    #[test]
    fn a_buffer_comes_back_empty_for_a_body_of_about_its_size() {
        let _alive = freeze(vec![1; SIZE]);
        drop(freeze(vec![2; SIZE]));

        for size in [SIZE / 2, SIZE + 1] {
            assert_eq!((with_capacity(size).capacity(), kept()), (size, SIZE));
        }
        let buffer = with_capacity(SIZE - 100);
        assert_eq!((buffer.len(), buffer.capacity(), kept()), (0, SIZE, 0));
    }

    #[test]
    fn what_is_kept_is_bounded_and_goes_with_the_last_body() {
        let mut bodies: Vec<_> = (0..3 * LIMIT / SIZE).map(|_| freeze(vec![0; SIZE])).collect();
        bodies.truncate(1);
        assert_eq!(kept(), LIMIT);

        bodies.clear();
        assert_eq!(kept(), 0);
    }
}
