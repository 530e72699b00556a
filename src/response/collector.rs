//! Gathers a body in memory, within `fanout_max_body` and `fanout_max_buffered`.

use std::rc::Rc;

use bytes::Bytes;

use super::failure::{Cause, Failure};
use crate::limit::{Limit, Permit};
use crate::memory::Buffer;

#[derive(Default)]
pub struct FullBody {
    pub(super) bytes: Bytes,
    /// Its part of the job's `fanout_max_buffered`. A copy of the bytes has none.
    pub(super) _permit: Option<Permit>,
}

/// A body up to this size does not count against `fanout_max_memory`, if it comes in one piece. It is
/// no larger than the rest of what its task holds.
pub const SMALL_BODY: u64 = 1024;

const OVER_MAX_BODY: &str = "body exceeds fanout_max_body";
const OVER_BUDGET: &str = "bodies exceed fanout_max_buffered";

#[derive(Default)]
pub struct BodyCollector {
    bytes: Buffer<u8>,
    /// The body, as long as it is small and has come in one piece.
    small: Option<Box<[u8]>>,
    /// `None` if the body is only counted, and not kept.
    permit: Option<Permit>,
    size: usize,
    max_size: usize,
    /// The size that the head has stated, up to one over `SMALL_BODY`.
    stated_size: Option<u16>,
    is_coded: bool,
}

impl BodyCollector {
    /// The body counts against `budget`. With no budget, it is dropped as it arrives.
    pub fn new(max_size: usize, budget: Option<&Rc<Limit>>) -> Self {
        Self { permit: budget.map(|budget| budget.force(0)), max_size, ..Self::default() }
    }

    /// Collects a body that is yet to be decoded, and so may be a little larger than `max_size`.
    pub fn coded(max_size: usize, budget: &Rc<Limit>) -> Self {
        Self { is_coded: true, ..Self::new(max_size, Some(budget)) }
    }

    /// Notes the `size` that the head states and the decoder enforces. Fails if it exceeds a limit.
    #[inline(always)]
    pub fn expect(&mut self, size: u64) -> Result<(), Failure> {
        self.stated_size = Some(size.min(SMALL_BODY + 1) as u16);
        self.allow(size)?;
        if size > SMALL_BODY { self.reserve(size as usize) } else { Ok(()) }
    }

    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let more = bytes.len() as u64;
        if self.stated_size.is_none() {
            self.allow(more)?;
        }
        let may_be_whole =
            self.size == 0 && self.stated_size.is_none_or(|it| u64::from(it) == more);
        if self.permit.is_some() && may_be_whole && more <= SMALL_BODY {
            self.small = Some(bytes.into());
        } else if self.permit.is_some() {
            let first = self.small.take().unwrap_or_default();
            self.reserve(first.len() + bytes.len())?;
            self.bytes.extend(&first)?;
            self.bytes.extend(bytes)?;
        }
        self.size += bytes.len();
        Ok(())
    }

    #[inline(always)]
    fn allow(&mut self, more: u64) -> Result<(), Failure> {
        let slack = if self.is_coded { self.max_size / 8 + 64 * 1024 } else { 0 };
        if more > (self.max_size.saturating_add(slack) - self.size) as u64 {
            return Err(too_large(OVER_MAX_BODY, self.max_size));
        }
        let Some(permit) = &mut self.permit else { return Ok(()) };
        match permit.try_grow_to(self.size + more as usize) {
            true => Ok(()),
            false => Err(too_large(OVER_BUDGET, permit.limit().max)),
        }
    }

    fn reserve(&mut self, more: usize) -> Result<(), Failure> {
        let Some(permit) = &self.permit else { return Ok(()) };
        Ok(self.bytes.reserve_among(more, permit.limit().used())?)
    }

    /// Takes the body out. It works in place, because the collector is large to move.
    pub fn finish(&mut self) -> FullBody {
        let large = || std::mem::take(&mut self.bytes).freeze();
        let bytes = self.small.take().map_or_else(large, Bytes::from);
        FullBody { bytes, _permit: self.permit.take() }
    }
}

impl FullBody {
    /// Checks bytes that are already in memory against the limits of a `BodyCollector`.
    #[inline]
    pub(super) fn within_limits(
        bytes: Bytes,
        max_size: usize,
        budget: &Rc<Limit>,
    ) -> Result<Self, Failure> {
        if bytes.len() > max_size {
            return Err(too_large(OVER_MAX_BODY, max_size));
        }
        let permit =
            budget.try_acquire(bytes.len()).ok_or_else(|| too_large(OVER_BUDGET, budget.max))?;
        Ok(Self { bytes, _permit: Some(permit) })
    }
}

#[cold]
fn too_large(what: &str, limit: usize) -> Failure {
    Failure::new(Cause::TooLarge, format!("{what} ({limit} bytes)"))
}
