//! Response bodies, counted against what one fan-out may hold.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;

use super::{Cause, Failure};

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

/// A body that gives its share of the budget back when dropped.
#[derive(Debug, Default)]
pub struct Body {
    bytes: Vec<u8>,
    charged: usize,
    budget: Option<Rc<Budget>>,
}

impl Body {
    pub fn new(budget: &Rc<Budget>) -> Self {
        Self { bytes: Vec::new(), charged: 0, budget: Some(budget.clone()) }
    }

    /// Makes room for `more` bytes, if the budget has them.
    pub fn reserve(&mut self, more: usize) -> Result<(), Failure> {
        let extra = (self.bytes.len() + more).saturating_sub(self.charged);
        if let Some(budget) = &self.budget {
            if extra > budget.limit - budget.held.get() {
                let message = format!("bodies exceed fanout_max_buffered ({} bytes)", budget.limit);
                return Err(Failure::new(Cause::TooLarge, message));
            }
            budget.held.set(budget.held.get() + extra);
        }
        self.charged += extra;
        self.bytes.reserve(more);
        Ok(())
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.reserve(bytes.len())?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }
}

impl Deref for Body {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        if let Some(budget) = &self.budget {
            budget.held.set(budget.held.get() - self.charged);
        }
    }
}

#[cfg(test)]
impl From<&[u8]> for Body {
    fn from(bytes: &[u8]) -> Self {
        Self { bytes: bytes.to_vec(), charged: 0, budget: None }
    }
}
