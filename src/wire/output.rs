//! An answer in the making. It refers to large bodies rather than copying them.

use std::io::{self, Write};

use bytes::Bytes;
use memchr::{memchr2, memchr2_iter};

use crate::engine::Body;

/// A smaller body is cheaper to copy than to send as a piece of its own.
pub const LARGE: usize = 16 * 1024;

#[derive(Debug, Default)]
pub struct Output {
    text: Vec<u8>,
    /// Each with its place in the text.
    inserts: Vec<(usize, Bytes)>,
}

impl Output {
    pub fn with_capacity(text: usize) -> Self {
        Self { text: Vec::with_capacity(text), inserts: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.text.len() + self.inserts.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.text.extend_from_slice(bytes);
    }

    /// Appends `value`, the JSON in `body`, on one line. In valid JSON a line break can only be
    /// space between tokens.
    pub fn embed(&mut self, value: &[u8], body: &Body) {
        if value.len() >= LARGE && memchr2(b'\n', b'\r', value).is_none() {
            return self.inserts.push((self.text.len(), body.share(value)));
        }

        let mut start = 0;
        for end in memchr2_iter(b'\n', b'\r', value).chain([value.len()]) {
            self.put(&value[start..end]);
            start = end + 1;
        }
    }

    pub fn into_pieces(self) -> Vec<Bytes> {
        let text = Bytes::from(self.text);
        let (mut pieces, mut start) = (Vec::new(), 0);

        for (end, bytes) in self.inserts {
            pieces.extend([text.slice(start..end), bytes]);
            start = end;
        }
        pieces.push(text.slice(start..));
        pieces
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.text.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
