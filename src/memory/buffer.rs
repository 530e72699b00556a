//! A vector that counts as held, and fails where a `Vec` would abort the worker.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut, RangeInclusive};

use bytes::Bytes;

use super::charge::{self, Charge, Full};
use super::release;
use crate::slices::{self, SLICE};

/// This limit lets an index fit in 31 bits.
const MAX_ITEMS: usize = i32::MAX as usize;

/// The capacities that are worth keeping for the next body, which would otherwise pay for a fault on
/// every page.
const REUSED: RangeInclusive<usize> = 4 * 1024..=1024 * 1024;

/// The most bytes that are kept for reuse, but never more than a sixteenth of the limit.
const KEPT: usize = 8 * 1024 * 1024;

thread_local! {
    static FREE_LIST: RefCell<SpareBuffers> = RefCell::default();
}

#[derive(Debug, Default)]
pub struct Buffer<T: 'static> {
    items: Vec<T>,
    charge: Charge,
}

impl<T: Copy> Buffer<T> {
    pub fn reserve(&mut self, more: usize) -> Result<(), Full> {
        self.grow(more, 0)
    }

    pub fn push(&mut self, item: T) -> Result<(), Full> {
        self.extend(&[item])
    }

    pub fn extend(&mut self, items: &[T]) -> Result<(), Full> {
        self.reserve(items.len()).map(|()| self.items.extend_from_slice(items))
    }

    /// Returns the vector, with room for `more` items. The caller must add no more than that.
    #[inline]
    pub fn with_room(&mut self, more: usize) -> Result<&mut Vec<T>, Full> {
        self.reserve(more).map(|()| &mut self.items)
    }

    /// Replaces the contents with `len` copies of `item`.
    pub async fn reset(&mut self, len: usize, item: T) -> Result<(), Full> {
        self.items.clear();
        self.reserve(len)?;
        while let more @ 1.. = (len - self.len()).min(SLICE / size_of::<T>()) {
            self.items.resize(self.len() + more, item);
            slices::spend(more * size_of::<T>()).await;
        }
        Ok(())
    }

    /// `own` is the total that the holder will have, if that is more than this buffer.
    #[inline]
    fn grow(&mut self, more: usize, own: usize) -> Result<(), Full> {
        let (len, before) = (self.len(), self.items.capacity());
        if more <= before - len {
            return Ok(());
        }

        let step = if before * size_of::<T>() < SLICE { before } else { before / 8 };
        let capacity = len.saturating_add(more).max(before + step);
        let bytes = capacity.saturating_mul(size_of::<T>());

        add(&mut self.charge, bytes - before * size_of::<T>(), own.max(bytes))?;
        if capacity > MAX_ITEMS || self.items.try_reserve_exact(capacity - len).is_err() {
            self.charge.set(before * size_of::<T>());
            return Err(Full::System(bytes));
        }
        Ok(())
    }
}

impl Buffer<u8> {
    /// Works like `reserve`, for one of several bodies that will be `own` bytes in all.
    pub fn reserve_among(&mut self, more: usize, own: usize) -> Result<(), Full> {
        if self.items.capacity() == 0 && REUSED.contains(&more) && charge::has_room(0) {
            *self = FREE_LIST.with_borrow_mut(|list| list.take(more)).unwrap_or_default();
        }
        self.grow(more, own)
    }

    /// Converts to `Bytes`, which count as held until the last slice of them is dropped.
    pub fn freeze(mut self) -> Bytes {
        if self.items.capacity() > *REUSED.end() {
            self.items.shrink_to_fit();
            self.charge.set(self.items.capacity());
        }
        if self.is_empty() { Bytes::new() } else { Bytes::from_owner(Frozen(self)) }
    }
}

impl TryFrom<Vec<u8>> for Buffer<u8> {
    type Error = Full;

    fn try_from(items: Vec<u8>) -> Result<Self, Full> {
        Ok(Self { charge: hold(items.capacity())?, items })
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        if self.items.capacity() * size_of::<T>() >= SLICE / 2 {
            release::retire(std::mem::take(&mut self.items), std::mem::take(&mut self.charge));
        }
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<T> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}

/// Counts `bytes` that are stored outside a `Buffer` as held.
pub fn hold(bytes: usize) -> Result<Charge, Full> {
    let mut charge = Charge::default();
    add(&mut charge, bytes, bytes).map(|()| charge)
}

/// Makes `charge` count `bytes`, unless that is more than the limit leaves.
pub fn resize(charge: &mut Charge, bytes: usize) -> Result<(), Full> {
    if bytes > charge.size() {
        return add(charge, bytes - charge.size(), bytes);
    }
    charge.set(bytes);
    Ok(())
}

/// Grows `charge`. At the limit, it first frees spare buffers and retired blocks.
fn add(charge: &mut Charge, more: usize, own: usize) -> Result<(), Full> {
    while let Err(full) = charge.grow(more, own) {
        if !drop_free_list() {
            release::step().ok_or(full)?;
        }
    }
    Ok(())
}

/// Counts text that already exists as held, even if that exceeds the limit.
pub fn adopt(mut items: Vec<u8>) -> Bytes {
    if items.capacity() > SLICE.max(2 * items.len()) {
        items.shrink_to_fit();
    }
    let mut charge = Charge::default();
    charge.set(items.capacity());
    Bytes::from_owner(Frozen(Buffer { charge, items }))
}

/// Returns an empty vector with room for `size` bytes, for text that will go to `adopt`. Until then the
/// charge counts it, even if that exceeds the limit.
pub fn spare_vec(size: usize) -> (Vec<u8>, Charge) {
    let take = || FREE_LIST.with_borrow_mut(|list| list.take(size));
    let mut buffer = REUSED.contains(&size).then(take).flatten().unwrap_or_else(|| {
        let mut charge = Charge::default();
        charge.set(if size < *REUSED.start() { 0 } else { size });
        Buffer { items: Vec::with_capacity(size), charge }
    });
    (std::mem::take(&mut buffer.items), std::mem::take(&mut buffer.charge))
}

/// A buffer that goes to the free list when it is dropped.
struct Frozen(Buffer<u8>);

impl AsRef<[u8]> for Frozen {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        if REUSED.contains(&self.0.items.capacity()) && charge::has_room(0) {
            FREE_LIST.with_borrow_mut(|list| list.keep(std::mem::take(&mut self.0)));
        }
    }
}

/// The buffers that are kept for reuse. They still count as held.
#[derive(Default)]
struct SpareBuffers {
    /// The oldest buffer is first.
    buffers: VecDeque<Buffer<u8>>,
    capacity: usize,
}

impl SpareBuffers {
    fn take(&mut self, size: usize) -> Option<Buffer<u8>> {
        let sizes = size..=size + size / 8;
        let at = self.buffers.iter().rposition(|it| sizes.contains(&it.items.capacity()))?;
        let buffer = self.buffers.remove(at)?;
        self.capacity -= buffer.items.capacity();
        charge::set_spare(self.capacity);
        Some(buffer)
    }

    fn keep(&mut self, mut buffer: Buffer<u8>) {
        buffer.items.clear();
        self.capacity += buffer.items.capacity();
        self.buffers.push_back(buffer);
        while self.capacity > KEPT.min(charge::limit() / 16) {
            self.capacity -= self.buffers.pop_front().map_or(0, |oldest| oldest.items.capacity());
        }
        charge::set_spare(self.capacity);
    }
}

/// Frees the spare buffers, and returns whether there were any.
pub fn drop_free_list() -> bool {
    let had_any = !FREE_LIST.take().buffers.is_empty();
    charge::set_spare(0);
    had_any
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use super::*;

    const SIZE: usize = 64 * 1024;

    fn body(size: usize) -> Buffer<u8> {
        let mut buffer = Buffer::default();
        buffer.reserve_among(size, size).unwrap();
        buffer
    }

    fn frozen() -> Bytes {
        Buffer::try_from(vec![1; SIZE]).unwrap().freeze()
    }

    fn kept() -> usize {
        FREE_LIST.with_borrow(|list| list.buffers.iter().map(|it| it.items.capacity()).sum())
    }

    #[test]
    fn a_buffer_comes_back_empty_for_a_body_of_about_its_size() {
        drop(frozen());
        for size in [SIZE / 2, SIZE + 1] {
            assert_eq!((body(size).items.capacity(), kept()), (size, SIZE));
        }
        let buffer = body(SIZE - 100);
        assert_eq!((buffer.len(), buffer.items.capacity(), kept()), (0, SIZE, 0));
    }

    #[test]
    fn what_is_kept_is_bounded() {
        drop(Vec::from_iter((0..3 * KEPT / SIZE).map(|_| frozen())));
        assert_eq!(kept(), KEPT);
    }

    #[test]
    fn what_is_kept_gives_way_at_the_limit() {
        charge::set_limit(16 * SIZE);
        drop(frozen());
        assert_eq!(kept(), SIZE);
        assert_eq!((body(14 * SIZE).items.capacity(), kept()), (14 * SIZE, 0));
        drop(frozen());
        assert_eq!((hold(14 * SIZE).is_ok(), kept()), (true, 0));
    }

    #[test]
    fn a_large_one_goes_back_in_slices_or_when_its_room_is_needed() {
        const LARGE: usize = 20 << 20;
        charge::set_limit(2 * LARGE);
        let mut releaser = std::pin::pin!(release::release());
        let mut poll = || _ = releaser.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        poll();

        drop(body(LARGE));
        drop(body(LARGE));
        poll();
        assert!(!charge::has_room(LARGE));
        (0..20).for_each(|_| poll());
        assert!(charge::has_room(2 * LARGE * 7 / 8));
    }

    #[test]
    fn bytes_count_until_their_last_part_is_dropped() {
        charge::set_limit(2 * SIZE);
        let part = frozen().slice(..1);
        assert!(hold(SIZE).is_err());
        drop(part);
        assert!(hold(SIZE).is_ok());
    }
}
