//! Gathers a body in memory, within `fanout_max_body` and `fanout_max_buffered`.

use std::io::{self, Write};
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

pub struct BodyCollector {
    bytes: Buffer<u8>,
    /// `None` if the body is only counted, and not kept.
    permit: Option<Permit>,
    size: usize,
    /// The size that the limits have allowed already.
    reserved: usize,
    max_size: usize,
    is_coded: bool,
}

impl BodyCollector {
    /// The body counts against `budget`. With no budget, it is dropped as it arrives.
    pub fn new(max_size: usize, budget: Option<&Rc<Limit>>) -> Self {
        let permit = budget.map(|budget| budget.force(0));
        Self { bytes: Buffer::default(), permit, size: 0, reserved: 0, max_size, is_coded: false }
    }

    /// For a body that is yet to be decoded. It may be a little larger than `max_size`.
    pub fn coded(max_size: usize, budget: &Rc<Limit>) -> Self {
        Self { is_coded: true, ..Self::new(max_size, Some(budget)) }
    }

    /// Makes room for `more` bytes, or fails if a limit does not allow them.
    pub fn reserve(&mut self, more: u64) -> Result<(), Failure> {
        let slack = if self.is_coded { self.max_size / 8 + 64 * 1024 } else { 0 };
        if more > (self.max_size.saturating_add(slack) - self.size) as u64 {
            return Err(too_large("body exceeds fanout_max_body", self.max_size));
        }

        if let Some(permit) = &mut self.permit {
            if !permit.try_grow_to(self.size + more as usize) {
                return Err(too_large("bodies exceed fanout_max_buffered", permit.limit().max));
            }
            self.bytes.reserve_among(more as usize, permit.limit().used())?;
        }
        self.reserved = self.size + more as usize;
        Ok(())
    }

    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        if self.size + bytes.len() > self.reserved {
            self.reserve(bytes.len() as u64)?;
        }
        self.size += bytes.len();
        Ok(self.permit.as_ref().map_or(Ok(()), |_| self.bytes.extend(bytes))?)
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub fn finish(self) -> FullBody {
        FullBody { bytes: self.bytes.freeze(), _permit: self.permit }
    }
}

#[cold]
fn too_large(what: &str, limit: usize) -> Failure {
    Failure::new(Cause::TooLarge, format!("{what} ({limit} bytes)"))
}

impl Write for BodyCollector {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
