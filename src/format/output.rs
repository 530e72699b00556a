//! An answer that is being written. It refers to large bodies instead of copying, pauses after each
//! slice of work, and can be sent while it is made.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use base64::Engine;
use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use memchr::memchr2;
use serde::Serialize;

use crate::json::{self, Minifier};
use crate::memory::{self, Charge, Full};
use crate::response::Body;
use crate::slices::{self, SLICE};

/// A smaller body is cheaper to copy than to send as a piece of its own.
pub const LARGE: usize = 4 * 1024;

/// Near `fanout_max_memory`, text is handed over as soon as it has this size.
const SHORT_PIECE: usize = 16 * 1024;

/// Text is copied, escaped or encoded this much at a time. A multiple of three, for base64.
const STEP: usize = 12 * 1024;

/// The reading end of an `Output`. It is written only as far as this is polled.
pub struct Rendering<'a> {
    work: Option<LocalBoxFuture<'a, ()>>,
    made: Rc<RefCell<Rendered>>,
}

#[derive(Default)]
struct Rendered {
    pieces: VecDeque<Bytes>,
    copied: usize,
    failure: Option<Full>,
}

impl<'a> Rendering<'a> {
    pub fn new(render: impl AsyncFnOnce(&mut Output) + 'a) -> Self {
        let mut out = Output::default();
        let made = out.made.clone();
        let work = async move {
            render(&mut out).await;
            out.seal();
        };
        Self { work: Some(work.boxed_local()), made }
    }

    /// Does a slice of the work. Ready once all is made.
    pub fn poll(&mut self, cx: &mut Context) -> Poll<Result<(), Full>> {
        if let Some(work) = &mut self.work {
            ready!(work.poll_unpin(cx));
            self.work = None;
        }
        Poll::Ready(self.made.borrow().failure.map_or(Ok(()), Err))
    }

    /// Takes the next finished piece.
    pub fn next_piece(&mut self) -> Option<Bytes> {
        self.made.borrow_mut().pieces.pop_front()
    }

    /// Returns the size of the finished pieces that have not been taken.
    pub fn size(&self) -> usize {
        self.made.borrow().pieces.iter().map(Bytes::len).sum()
    }

    /// Returns how many bytes have been copied so far, as opposed to shared with a body.
    pub fn copied(&self) -> usize {
        self.made.borrow().copied
    }
}

#[derive(Default)]
pub struct Output {
    pub(super) text: Vec<u8>,
    /// Counts the room that `make_room` has made, until the text is handed over.
    room: Charge,
    /// Whether each value must stay on one line.
    pub(super) is_of_lines: bool,
    /// Shared pieces, each with its offset in `text`.
    inserts: Vec<(usize, Bytes)>,
    /// How much of the text has been counted as work, and the work that is too little to report yet.
    counted: usize,
    owed: usize,
    made: Rc<RefCell<Rendered>>,
}

impl Output {
    /// Fails the answer. Call this only before anything has been written.
    pub(super) fn fail(&mut self, full: Full) {
        self.made.borrow_mut().failure = Some(full);
    }

    /// Makes room for about `size` bytes of text, before any is written.
    pub(super) fn make_room(&mut self, size: usize) {
        let size = match size {
            ..SHORT_PIECE => size,
            _ if !memory::has_room(SLICE) => SHORT_PIECE,
            SHORT_PIECE..SLICE => size,
            // This is a slice, and one more step in which every byte becomes an escape of six.
            _ => SLICE + 6 * STEP,
        };
        (self.text, self.room) = memory::spare_vec(size);
    }

    /// Pauses if what was written, and work that is worth `more` bytes, complete a slice.
    pub(super) fn pace(&mut self, more: usize) -> impl Future<Output = ()> + use<> {
        let size = self.text.len();
        self.owed += more + size - std::mem::replace(&mut self.counted, size);

        // Text that is handed over counts as held but cannot be refused, so little is made at a time near the limit.
        if size >= SLICE || size >= SHORT_PIECE && !memory::has_room(SLICE) {
            self.seal();
            self.make_room(size);
            self.owed = SLICE;
        }
        let owed = if self.owed >= SHORT_PIECE { std::mem::take(&mut self.owed) } else { 0 };
        slices::spend_if_large(owed)
    }

    /// Hands what is written to the reader.
    fn seal(&mut self) {
        self.room = Charge::default();
        let mut text = memory::adopt(std::mem::take(&mut self.text));
        let (made, mut start) = (&mut *self.made.borrow_mut(), 0);

        for (end, bytes) in self.inserts.drain(..) {
            made.pieces.extend([text.slice(start..end), bytes]);
            start = end;
        }
        made.copied += text.len();
        text.advance(start);
        made.pieces.push_back(text);
        self.counted = 0;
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

    /// Appends `prefix`, and then a time in whole milliseconds.
    #[inline(always)]
    pub(super) fn milliseconds(&mut self, prefix: &str, time: Duration) {
        self.put(prefix);
        match time.as_secs() * 1000 + u64::from(time.subsec_millis()) {
            digit @ ..10 => self.text.push(b'0' + digit as u8),
            number => json::write(&mut self.text, &number),
        }
    }

    /// Appends `prefix`, and then a short text as a JSON string.
    #[inline]
    pub(super) fn text_field(&mut self, prefix: &str, text: impl AsRef<[u8]>) {
        self.put(prefix);
        json::write_string(&mut self.text, text.as_ref());
    }

    pub(super) fn share(&mut self, bytes: Bytes) {
        match bytes.len() {
            ..LARGE => self.put(bytes),
            _ => self.inserts.push((self.text.len(), bytes)),
        }
    }

    /// Appends `value`, a part of `body`, with any line breaks that it has.
    #[inline]
    pub(super) fn embed_as_is(&mut self, value: &[u8], body: &Body) {
        match value.len() {
            ..LARGE => self.put(value),
            _ => self.inserts.push((self.text.len(), body.to_bytes().slice_ref(value))),
        }
    }

    /// Appends `value`, the JSON in `body`. In valid JSON a line break can only be space between
    /// tokens, so in an output of lines it becomes a space.
    pub(super) async fn embed(&mut self, value: &[u8], body: &Body) {
        if !self.is_of_lines {
            return self.embed_as_is(value, body);
        }
        let on_one_line = |&byte: &u8| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte };
        for part in value.chunks(SLICE / 4) {
            match memchr2(b'\n', b'\r', part) {
                None => self.embed_as_is(part, body),
                Some(_) => self.text.extend(part.iter().map(on_one_line)),
            }
            // Searching takes about a sixteenth of the time that writing does.
            self.pace(part.len() / 16).await;
        }
    }

    /// Appends JSON with no space between its tokens.
    pub(super) async fn minified(&mut self, json: &[u8]) {
        let mut minifier = Minifier::default();
        for part in json.chunks(STEP) {
            minifier.write(part, &mut self.text);
            self.pace(part.len()).await;
        }
    }

    /// Appends a JSON string of `text`, which is UTF-8.
    pub(super) async fn string(&mut self, text: &[u8]) {
        self.put("\"");
        for part in text.chunks(STEP) {
            json::write_escaped_utf8(&mut self.text, part);
            self.pace(part.len()).await;
        }
        self.put("\"");
    }

    /// Appends a JSON string of base64.
    pub(super) async fn base64(&mut self, alphabet: &impl Engine, bytes: &[u8]) {
        self.put("\"");
        for part in bytes.chunks(STEP) {
            let start = self.text.len();
            self.text.resize(start + 4 * part.len().div_ceil(3), 0);
            alphabet.encode_slice(part, &mut self.text[start..]).expect("there is room");
            self.pace(0).await;
        }
        self.put("\"");
    }
}
