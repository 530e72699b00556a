//! Response bodies, counted against what one fan-out may hold.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;

use bytes::Bytes;

use super::buffer;
use super::failure::{Cause, Failure};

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
struct Charge {
    budget: Rc<Budget>,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.held.set(self.budget.held.get() - self.bytes);
    }
}

/// A body that is still arriving.
pub struct PartialBody {
    bytes: Vec<u8>,
    charge: Charge,
}

impl PartialBody {
    pub fn new(budget: &Rc<Budget>) -> Self {
        Self { bytes: Vec::new(), charge: Charge { budget: budget.clone(), bytes: 0 } }
    }

    /// Reserves `more` bytes, if the budget has them.
    pub fn reserve(&mut self, more: usize) -> Result<(), Failure> {
        let extra = (self.bytes.len() + more).saturating_sub(self.charge.bytes);
        let Budget { limit, held } = &*self.charge.budget;
        if extra > limit - held.get() {
            let message = format!("bodies exceed fanout_max_buffered ({limit} bytes)");
            return Err(Failure::new(Cause::TooLarge, message));
        }

        held.set(held.get() + extra);
        self.charge.bytes += extra;
        match self.bytes.capacity() {
            0 => self.bytes = buffer::with_capacity(more),
            _ => self.bytes.reserve(more),
        }
        Ok(())
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.reserve(bytes.len())?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    pub fn finish(self) -> Body {
        Body { bytes: buffer::freeze(self.bytes), _charge: Some(self.charge) }
    }
}

#[derive(Debug, Default)]
pub struct Body {
    bytes: Bytes,
    _charge: Option<Charge>,
}

impl Body {
    /// A `part` of this body that can outlive it, outside the budget.
    pub fn share(&self, part: &[u8]) -> Bytes {
        self.bytes.slice_ref(part)
    }
}

/// A clone shares the bytes, outside the budget.
impl Clone for Body {
    fn clone(&self) -> Self {
        Self { bytes: self.bytes.clone(), _charge: None }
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
        Self { bytes: bytes.to_vec().into(), _charge: None }
    }
}
