//! Gathers a body, or only counts it, within its limits.

use std::io::{self, Write};

use super::error::Error;
use super::options::{KeepBody, Options};
use crate::engine::{Body, Budget, Failure, PartialBody};

pub struct Collector {
    body: Option<PartialBody>,
    size: usize,
    limit: usize,
    /// How far the size may pass the limit.
    slack: usize,
}

impl Collector {
    pub fn new(options: &Options, keep: KeepBody) -> Self {
        let body = (keep != KeepBody::No).then(|| PartialBody::new(&options.shared.budget));
        Self { body, size: 0, limit: options.shared.max_body, slack: 0 }
    }

    /// For a body that is yet to be decoded. Its coding may have made it a little longer.
    pub fn coded(options: &Options) -> Self {
        let (body, limit) =
            (PartialBody::new(&options.shared.coded_budget), options.shared.max_body);
        Self { body: Some(body), size: 0, limit, slack: limit / 8 + 64 * 1024 }
    }

    /// For a body that shares its limit with no other.
    pub fn alone(limit: usize) -> Self {
        Self { body: Some(PartialBody::new(&Budget::new(limit))), size: 0, limit, slack: 0 }
    }

    pub fn expect(&mut self, more: u64) -> Result<(), Failure> {
        if more > (self.limit.saturating_add(self.slack) - self.size) as u64 {
            return Err(Error::LargeBody(self.limit).into());
        }
        self.body.as_mut().map_or(Ok(()), |body| body.reserve(more as usize))
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.expect(bytes.len() as u64)?;
        self.size += bytes.len();
        self.body.as_mut().map_or(Ok(()), |body| body.push(bytes))
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn finish(self) -> Body {
        self.body.map(PartialBody::finish).unwrap_or_default()
    }
}

impl Write for Collector {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
