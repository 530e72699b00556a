//! An answer in the making. It refers to large bodies rather than copying them, and pauses after
//! each slice of work.

use base64::Engine;
use bytes::Bytes;
use memchr::{memchr2, memchr2_iter};
use serde::Serialize;

use crate::engine::{Body, SLICE, Slices};
use crate::json;

/// A smaller body is cheaper to copy than to send as a piece of its own.
pub const LARGE: usize = 16 * 1024;

/// Text is escaped or encoded this much at a time. A multiple of three, for base64.
const STEP: usize = 48 * 1024;

#[derive(Debug, Default)]
pub struct Output {
    pub(super) text: Vec<u8>,
    /// Each with its place in the text.
    inserts: Vec<(usize, Bytes)>,
    slices: Slices,
    /// How much of the text `slices` knows of.
    counted: usize,
}

impl Output {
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

    /// Pauses if what was written, and work that is worth `more` bytes, complete a slice.
    pub(super) fn pace(&mut self, more: usize) -> impl Future<Output = ()> + use<> {
        let before = std::mem::replace(&mut self.counted, self.text.len());
        self.slices.spend(self.counted.saturating_sub(before) + more)
    }

    #[inline]
    pub(super) fn put(&mut self, text: impl AsRef<[u8]>) {
        self.text.extend_from_slice(text.as_ref());
    }

    /// Appends `prefix`, and then a small value as JSON.
    #[inline]
    pub(super) fn field(&mut self, prefix: &str, value: impl Serialize) {
        self.put(prefix);
        json::write(&mut self.text, &value);
    }

    pub(super) fn share(&mut self, bytes: Bytes) {
        match bytes.len() {
            ..LARGE => self.put(bytes),
            _ => self.inserts.push((self.text.len(), bytes)),
        }
    }

    /// Appends `value`, the JSON in `body`, on one line. In valid JSON a line break can only be
    /// space between tokens.
    pub(super) async fn embed(&mut self, value: &[u8], body: &Body) {
        for part in value.chunks(SLICE) {
            if part.len() >= LARGE && memchr2(b'\n', b'\r', part).is_none() {
                self.share(body.share(part));
                // Searching takes about a sixteenth of the time that writing does.
                self.pace(part.len() / 16).await;
                continue;
            }

            let mut start = 0;
            for end in memchr2_iter(b'\n', b'\r', part) {
                self.put(&part[start..end]);
                start = end + 1;
            }
            self.put(&part[start..]);
            self.pace(0).await;
        }
    }

    /// Appends a JSON string.
    pub(super) async fn string(&mut self, mut text: &str) {
        self.put("\"");
        while let Some(end) = (1..=STEP.min(text.len())).rfind(|&end| text.is_char_boundary(end)) {
            json::write_escaped(&mut self.text, &text[..end]);
            text = &text[end..];
            self.pace(0).await;
        }
        self.put("\"");
    }

    /// Appends a JSON string of base64.
    pub(super) async fn base64(&mut self, alphabet: &impl Engine, bytes: &[u8]) {
        self.put("\"");
        for part in bytes.chunks(STEP) {
            self.put(alphabet.encode(part));
            self.pace(0).await;
        }
        self.put("\"");
    }
}
