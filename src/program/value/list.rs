//! A vector that counts its work, and asks before it takes much memory.

use std::ops::{Deref, DerefMut};

use crate::program::meter::{self, BYTES_PER_TICK, Stopped};

/// Larger blocks grow by an eighth, and only with the meter's consent.
const LARGE: usize = 256 * 1024;

/// The bytes that are copied, or given back to the system, between two ticks.
const STEP: usize = 32 * 1024;
const RELEASE_STEP: usize = 1024 * 1024;

pub struct List<T>(Vec<T>);

impl<T> List<T> {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    #[inline]
    pub fn with_capacity(capacity: usize) -> Result<Self, Stopped> {
        if capacity.saturating_mul(size_of::<T>()) >= LARGE {
            meter::reserve(capacity.saturating_mul(size_of::<T>()))?;
        }
        Ok(Self(Vec::with_capacity(capacity)))
    }

    pub fn collect(items: impl Iterator<Item = T>) -> Result<Self, Stopped> {
        Self::try_collect(items.map(Ok))
    }

    pub fn try_collect<E: From<Stopped>>(
        mut items: impl Iterator<Item = Result<T, E>>,
    ) -> Result<Self, E> {
        let mut list = Self::with_capacity(items.size_hint().0)?;
        items.try_for_each(|item| Ok::<_, E>(list.push(item?)?)).map(|()| list)
    }

    #[inline]
    pub fn reserve(&mut self, more: usize) -> Result<(), Stopped> {
        if more <= self.0.capacity() - self.0.len() { Ok(()) } else { self.grow(more) }
    }

    #[inline(never)]
    fn grow(&mut self, more: usize) -> Result<(), Stopped> {
        let (len, before) = (self.0.len(), self.0.capacity());
        if len.saturating_add(more).saturating_mul(size_of::<T>()) < LARGE {
            self.0.reserve(more.max(32 / size_of::<T>()));
        } else {
            let capacity = len.saturating_add(more).max(before + before / 8);
            meter::reserve((capacity - before).saturating_mul(size_of::<T>()))?;
            self.0.reserve_exact(capacity - len);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn push(&mut self, item: T) -> Result<(), Stopped> {
        if self.0.len() % 32 == 31 {
            meter::tick(32)?;
        }
        self.reserve(1).map(|()| self.0.push(item))
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        self.0.pop()
    }

    pub fn into_vec(mut self) -> Vec<T> {
        std::mem::take(&mut self.0)
    }

    /// Lets `write` append about `more` items to the vector.
    #[inline]
    pub fn append(&mut self, more: usize, write: impl FnOnce(&mut Vec<T>)) -> Result<(), Stopped> {
        self.reserve(more)?;
        let before = self.0.len();
        write(&mut self.0);
        // Short additions are counted together, each time that the length passes a multiple of 256.
        match (self.0.len() >> 8) - (before >> 8) {
            0 => Ok(()),
            passed => meter::tick(passed * 256 * size_of::<T>() / BYTES_PER_TICK),
        }
    }

    pub fn truncate(&mut self, len: usize) {
        while self.0.len() > len && std::mem::needs_drop::<T>() {
            let count = (self.0.len() - len).min(256);
            self.0.truncate(self.0.len() - count);
            meter::spend(count);
        }
        self.0.truncate(len);
    }

    #[cold]
    fn release(&mut self) {
        self.truncate(0);
        while self.0.capacity() * size_of::<T>() > RELEASE_STEP {
            self.0.shrink_to(self.0.capacity() - RELEASE_STEP / size_of::<T>());
            meter::spend(meter::PORTION);
        }
        meter::spend(self.0.capacity() * size_of::<T>() / 1024);
    }
}

impl<T: Clone> List<T> {
    #[inline]
    pub fn copy_of(items: &[T]) -> Result<Self, Stopped> {
        let mut list = Self::with_capacity(items.len())?;
        list.extend(items).map(|()| list)
    }

    #[inline]
    pub fn extend(&mut self, items: &[T]) -> Result<(), Stopped> {
        if size_of_val(items) <= STEP {
            return self.append(items.len(), |own| own.extend_from_slice(items));
        }
        self.reserve(items.len())?;
        (items.chunks(STEP / size_of::<T>()))
            .try_for_each(|piece| self.append(0, |own| own.extend_from_slice(piece)))
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// This is for a few items, whose work and memory need no counting.
impl<T> From<Vec<T>> for List<T> {
    fn from(items: Vec<T>) -> Self {
        Self(items)
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for List<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T> Drop for List<T> {
    #[inline]
    fn drop(&mut self) {
        if self.0.capacity() * size_of::<T>() > 4096 {
            self.release();
        }
    }
}
