//! Request bodies, held once however many tasks send them.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

/// How much of a file is read at a time.
const PIECE: u64 = 32 * 1024;

#[derive(Clone, Debug)]
pub enum Part {
    Memory(Bytes),
    /// Where nginx put a body that outgrew `client_body_buffer_size`.
    File(Rc<File>, Range<u64>),
}

impl Part {
    fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(_, range) => range.end - range.start,
        }
    }
}

/// A clone shares the bytes and has its own place in them.
#[derive(Clone, Debug, Default)]
pub struct Payload(VecDeque<Part>);

impl Payload {
    pub fn len(&self) -> u64 {
        self.0.iter().map(Part::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_vec(mut self) -> io::Result<Vec<u8>> {
        let mut whole = Vec::with_capacity(self.len() as usize);
        while let Some(piece) = self.next_piece() {
            whole.extend_from_slice(&piece?);
        }
        Ok(whole)
    }

    fn next_piece(&mut self) -> Option<io::Result<Bytes>> {
        Some(match self.0.pop_front()? {
            Part::Memory(bytes) => Ok(bytes),
            Part::File(file, Range { start, end }) => {
                let cut = end.min(start + PIECE);
                let mut piece = vec![0; (cut - start) as usize];
                let read = file.read_exact_at(&mut piece, start);
                if cut < end {
                    self.0.push_front(Part::File(file, cut..end));
                }
                read.map(|()| piece.into())
            }
        })
    }
}

impl FromIterator<Part> for Payload {
    fn from_iter<I: IntoIterator<Item = Part>>(parts: I) -> Self {
        Self(parts.into_iter().filter(|part| part.len() > 0).collect())
    }
}

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        Self::from_iter([Part::Memory(bytes)])
    }
}

impl Body for Payload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(self.next_piece().map(|piece| piece.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.len())
    }
}
