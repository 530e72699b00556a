//! Response bodies, counted against what one fan-out may hold.

use std::cell::Cell;
use std::ops::{Deref, Range};
use std::rc::Rc;

use bytes::Bytes;

use super::failure::{Cause, Failure};
use crate::memory::Buffer;

/// The bytes of response bodies that one fan-out may hold at once.
#[derive(Debug)]
pub struct Budget {
    limit: usize,
    held: Cell<usize>,
}

impl Budget {
    pub fn new(limit: usize) -> Rc<Self> {
        Rc::new(Self { limit, held: Cell::new(0) })
    }
}

/// A part of a budget, given back when dropped.
#[derive(Debug)]
struct Portion {
    budget: Rc<Budget>,
    bytes: usize,
}

impl Drop for Portion {
    fn drop(&mut self) {
        self.budget.held.set(self.budget.held.get() - self.bytes);
    }
}

/// A body that is still arriving.
pub struct PartialBody {
    bytes: Buffer<u8>,
    portion: Portion,
}

impl PartialBody {
    pub fn new(budget: &Rc<Budget>) -> Self {
        Self { bytes: Buffer::default(), portion: Portion { budget: budget.clone(), bytes: 0 } }
    }

    /// Reserves `more` bytes, if the budget and the worker have them.
    pub fn reserve(&mut self, more: usize) -> Result<(), Failure> {
        let extra = (self.bytes.len() + more).saturating_sub(self.portion.bytes);
        let Budget { limit, held } = &*self.portion.budget;
        if extra > limit - held.get() {
            let message = format!("bodies exceed fanout_max_buffered ({limit} bytes)");
            return Err(Failure::new(Cause::TooLarge, message));
        }

        self.bytes.reserve_among(more, held.get() + extra)?;
        held.set(held.get() + extra);
        self.portion.bytes += extra;
        Ok(())
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.reserve(bytes.len())?;
        Ok(self.bytes.extend(bytes)?)
    }

    pub fn finish(self) -> Body {
        Body { bytes: self.bytes.freeze(), _portion: Some(self.portion) }
    }
}

#[derive(Debug, Default)]
pub struct Body {
    bytes: Bytes,
    _portion: Option<Portion>,
}

impl Body {
    /// A `part` of this body that can outlive it, outside the budget.
    pub fn share(&self, part: &[u8]) -> Bytes {
        self.bytes.slice_ref(part)
    }

    /// Hides all but a `part`.
    pub fn narrow(&mut self, part: Range<usize>) {
        self.bytes = self.bytes.slice(part);
    }
}

/// A clone shares the bytes, outside the budget.
impl Clone for Body {
    fn clone(&self) -> Self {
        Self { bytes: self.bytes.clone(), _portion: None }
    }
}

impl Deref for Body {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(any(test, fuzzing))]
impl From<&[u8]> for Body {
    fn from(bytes: &[u8]) -> Self {
        Self { bytes: bytes.to_vec().into(), _portion: None }
    }
}
