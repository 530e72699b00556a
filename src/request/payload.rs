//! Request bodies, held once however many tasks send them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

#[derive(Clone, Debug)]
pub enum Part {
    Memory(Bytes),
    /// nginx puts a body in a file if it is larger than `client_body_buffer_size`.
    File(Arc<File>, Range<u64>),
}

impl Part {
    pub fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(_, range) => range.end - range.start,
        }
    }
}

/// A clone shares the bytes.
#[derive(Clone, Debug, Default)]
pub struct Payload(Vec<Part>);

impl Payload {
    pub fn len(&self) -> u64 {
        self.0.iter().map(Part::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn parts(&self) -> &[Part] {
        &self.0
    }

    /// `prefix` must not be empty.
    pub fn prepend(&mut self, prefix: Bytes) {
        self.0.insert(0, Part::Memory(prefix));
    }

    /// Returns up to `limit` bytes from `offset` on. They are copied only if they are in a file.
    pub fn piece_at(&self, mut offset: u64, limit: usize) -> io::Result<Bytes> {
        for part in &self.0 {
            let size = part.len().saturating_sub(offset).min(limit as u64) as usize;
            match part {
                _ if size == 0 => offset -= part.len(),
                Part::Memory(bytes) => return Ok(bytes.slice(offset as usize..).slice(..size)),
                Part::File(file, range) => {
                    let mut piece = vec![0; size];
                    file.read_exact_at(&mut piece, range.start + offset)?;
                    return Ok(piece.into());
                }
            }
        }
        Ok(Bytes::new())
    }

    /// Fills `buffer` with the body from `offset` on, and returns the number of bytes read.
    pub fn read_at(&self, mut offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;

        for part in &self.0 {
            let start = offset.min(part.len());
            let size = (part.len() - start).min((buffer.len() - filled) as u64) as usize;
            let space = &mut buffer[filled..filled + size];
            match part {
                Part::Memory(bytes) => space.copy_from_slice(&bytes[start as usize..][..size]),
                Part::File(file, range) => file.read_exact_at(space, range.start + start)?,
            }
            offset -= start;
            filled += size;
        }
        Ok(filled)
    }
}

impl FromIterator<Part> for Payload {
    fn from_iter<I: IntoIterator<Item = Part>>(parts: I) -> Self {
        Self(parts.into_iter().filter(|part| part.len() > 0).collect())
    }
}

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        Self(if bytes.is_empty() { Vec::new() } else { vec![Part::Memory(bytes)] })
    }
}
