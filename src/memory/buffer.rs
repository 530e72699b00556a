//! A vector that counts as held, and fails where a `Vec` would abort the worker.

use std::ops::{Deref, DerefMut};

use bytes::Bytes;

use super::charge::{Charge, Full};
use super::{release, spare};
use crate::slices::{self, SLICE};

/// This limit lets an index fit in 31 bits.
const MAX_ITEMS: usize = i32::MAX as usize;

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
    pub(super) fn capacity(&self) -> usize {
        self.items.capacity()
    }

    /// Leaves the buffer empty, and keeps its memory for reuse if that is worthwhile.
    fn recycle(&mut self) {
        spare::keep(std::mem::take(&mut self.items), std::mem::take(&mut self.charge));
    }

    /// Works like `reserve`, for one of several bodies that will be `own` bytes in all.
    pub fn reserve_among(&mut self, more: usize, own: usize) -> Result<(), Full> {
        let size = self.len().saturating_add(more);
        if size > self.capacity() {
            // A body that comes in pieces may be far from its end, so it can use a much larger buffer.
            let found = match self.capacity() {
                0 => spare::take(size, size / 8),
                _ if size >= SLICE / 4 => spare::take(size, size.saturating_mul(7)),
                _ => None,
            };
            if let Some((mut items, charge)) = found {
                items.extend_from_slice(self);
                std::mem::replace(self, Self { items, charge }).recycle();
            }
        }
        self.grow(more, own)
    }

    /// Converts to `Bytes`, which count as held until the last slice of them is dropped.
    pub fn freeze(mut self) -> Bytes {
        if self.capacity() > spare::LARGEST.min(SLICE / 4 + 2 * self.len()) {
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
        release::retire(std::mem::take(&mut self.items), std::mem::take(&mut self.charge));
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
        if !spare::drop_all() {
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
    spare::take(size, size / 8).unwrap_or_else(|| {
        let mut charge = Charge::default();
        charge.set(if size < spare::SMALLEST { 0 } else { size });
        (Vec::with_capacity(size), charge)
    })
}

/// A buffer that is kept for reuse when it is dropped.
struct Frozen(Buffer<u8>);

impl AsRef<[u8]> for Frozen {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.0.recycle();
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use super::*;
    use crate::memory::charge;
    use crate::memory::fixtures::{SIZE, body, frozen};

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
        let part = frozen(SIZE).slice(..1);
        assert!(hold(SIZE).is_err());
        drop(part);
        assert!(hold(SIZE).is_ok());
    }
}
