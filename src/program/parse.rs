//! Parses JSON into jaq's values. jaq's parser recurses without a limit, accepts more than JSON,
//! and does not say how much memory it will need.

use std::ops::Range;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use jaq_json::{Map, Num, Val};

use crate::json::{self, Visitor};

/// Text that nests deeper is not JSON to a program, since jaq recurses over its values.
pub const MAX_DEPTH: usize = 512;

/// A longer integer keeps its digits too, but counts as a float. Converting one takes quadratic time.
const MAX_DIGITS: usize = 1000;

/// Estimates the memory that the value of `text` will take. Returns `None` if it is not JSON.
pub async fn measure(text: &[u8]) -> Option<usize> {
    let mut measure = Measure { text, start: 0, depth: 0, deepest: 0, size: text.len() };
    json::walk(text, &mut measure).await.ok()?;
    (measure.deepest <= MAX_DEPTH).then_some(measure.size)
}

/// Parses text that `measure` has accepted. The strings in the value are slices of `text`.
pub fn value(text: &Bytes) -> Val {
    let has_escapes = memchr::memchr(b'\\', text).is_some();
    let (open, values) = (Vec::with_capacity(8), Vec::with_capacity(32));
    let mut builder = Builder { text, has_escapes, open, values };
    without_pause(json::walk(text, &mut builder)).expect("it was measured");
    builder.values.pop().unwrap_or_default()
}

pub fn checked(text: &Bytes) -> Option<Val> {
    without_pause(measure(text)).map(|_| value(text))
}

/// Parses a JSON number so that it will be written back with the same digits.
pub fn number(text: &str) -> Num {
    // Such a float prints exactly as it is written, so it need not be parsed again at each use.
    let is_tiny = || text.trim_start_matches('-').starts_with("0.0000");
    let is_short = || text.len() <= 15 && !text.ends_with('0') && !is_tiny();

    match text.bytes().rfind(|byte| matches!(byte, b'.' | b'e' | b'E')) {
        None if text != "-0" && text.len() <= MAX_DIGITS => Num::from_str_radix(text, 10),
        Some(b'.') if is_short() => text.parse().ok().map(Num::Float),
        _ => None,
    }
    .unwrap_or_else(|| Num::Dec(text.to_owned().into()))
}

fn without_pause<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    loop {
        if let Poll::Ready(output) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
}

struct Measure<'a> {
    text: &'a [u8],
    /// Where the most recent value began.
    start: usize,
    depth: usize,
    deepest: usize,
    size: usize,
}

/// The sizes are those of jaq's types, with what malloc adds to each block.
impl Visitor for Measure<'_> {
    const COST: usize = 4;

    fn key(&mut self, _: Range<usize>) {
        self.size += 96;
    }

    fn begin(&mut self, at: usize) {
        let (is_container, own) = match self.text[at] {
            b'{' => (true, 144),
            b'[' => (true, 64),
            b'"' => (false, 48),
            _ => (false, 0),
        };
        self.deepest = self.deepest.max(self.depth + usize::from(is_container));
        (self.start, self.depth) = (at, self.depth + 1);
        // A value is stored twice: on the builder's stack, and then in its container.
        self.size += own + 2 * size_of::<Val>();
    }

    fn end(&mut self, at: usize) {
        self.depth -= 1;
        // Any number but a short integer may be kept as text.
        let is_integer =
            || at - self.start <= 18 && self.text[self.start..at].iter().all(u8::is_ascii_digit);
        if self.text[at - 1].is_ascii_digit() && !is_integer() {
            self.size += 80 + at - self.start;
        }
    }
}

struct Builder<'a> {
    text: &'a Bytes,
    has_escapes: bool,
    /// For each open value, this has its start in the text and its first member in `values`.
    open: Vec<(usize, usize)>,
    /// Keys and values whose containers are still open.
    values: Vec<Val>,
}

impl Builder<'_> {
    fn string(&self, quoted: Range<usize>) -> Val {
        let inside = quoted.start + 1..quoted.end - 1;
        Val::utf8_str(match self.has_escapes && self.text[inside.clone()].contains(&b'\\') {
            true => json::decode_string(&self.text[quoted]),
            false => self.text.slice(inside),
        })
    }
}

impl Visitor for Builder<'_> {
    const COST: usize = 1;

    fn key(&mut self, key: Range<usize>) {
        self.values.push(self.string(key));
    }

    fn begin(&mut self, at: usize) {
        self.open.push((at, self.values.len()));
    }

    fn end(&mut self, end: usize) {
        let Some((start, first)) = self.open.pop() else { return };
        let value = match self.text[start] {
            b'{' => {
                let mut members = self.values.drain(first..);
                let mut object = Map::with_capacity_and_hasher(members.len() / 2, <_>::default());
                while let Some((key, value)) = members.next().zip(members.next()) {
                    object.insert(key, value);
                }
                Val::obj(object)
            }
            b'[' => self.values.drain(first..).collect(),
            b'"' => self.string(start..end),
            b't' => Val::Bool(true),
            b'f' => Val::Bool(false),
            b'n' => Val::Null,
            _ => Val::Num(number(std::str::from_utf8(&self.text[start..end]).unwrap_or_default())),
        };
        self.values.push(value);
    }
}
