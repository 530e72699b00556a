//! An index of a JSON text, by which a program finds values without parsing the others. The pass
//! that checks the text also makes its index.
//!
//! The index is a tape with one slot for each key, scalar and closing bracket, which has its place
//! in the text. An opening bracket has two more slots: the token after its container, and the number
//! of keys and values directly inside.

use std::ops::Range;

use bytes::Bytes;

use super::mask::places;
use super::walk::{Visitor, walk};
use crate::memory::{Buffer, Full};
use crate::slices::{self, SLICE};

/// A text that nests deeper has no index.
pub const MAX_DEPTH: usize = 512;

/// This bit marks the slot of an opening bracket.
const OPENS: u32 = 1 << 31;

/// The number of a slot on the tape.
pub type Token = u32;

pub struct Index {
    text: Bytes,
    tape: Buffer<u32>,
    /// Whether any string has an escape.
    pub has_escapes: bool,
}

impl Index {
    /// The token of the text's one value.
    pub const ROOT: Token = 0;

    /// Returns `None` if `text` is not JSON, or nests too deeply.
    pub async fn new(text: &Bytes) -> Result<Option<Self>, Full> {
        if text.len() >= OPENS as usize {
            return Err(Full::System(text.len()));
        }
        let mut builder = Builder { text, ..Builder::default() };
        builder.tape.reserve(text.len().min(SLICE) / 5 + 8)?;
        let value = match walk(text, &mut builder).await {
            Ok(value) if !builder.is_too_deep => value,
            _ => return Ok(None),
        };
        builder.full.map_or_else(|| builder.tape.push(value.end as u32), Err)?;

        let mut has_escapes = false;
        for piece in text.chunks(SLICE) {
            has_escapes = has_escapes || memchr::memchr(b'\\', piece).is_some();
            slices::spend(piece.len() / 16).await;
        }
        Ok(Some(Self { text: text.clone(), tape: builder.tape, has_escapes }))
    }

    #[inline]
    fn place(&self, token: Token) -> usize {
        (self.tape[token as usize] & !OPENS) as usize
    }

    /// Returns where the text's one value lies.
    pub fn value(&self) -> Range<usize> {
        self.place(Self::ROOT)..self.place(self.after(Self::ROOT))
    }

    /// Returns the text from the first byte of `token` on.
    #[inline]
    pub fn text_from(&self, token: Token) -> &[u8] {
        &self.text[self.place(token)..]
    }

    /// Returns the text of a key or a scalar, with the commas, colons and spaces that follow it.
    #[inline]
    pub fn padded_scalar(&self, token: Token) -> &[u8] {
        &self.text[self.place(token)..self.place(token + 1)]
    }

    /// Returns the text of a container, with its brackets.
    pub fn container(&self, token: Token) -> &[u8] {
        &self.text[self.place(token)..=self.place(self.after(token) - 1)]
    }

    #[inline]
    pub fn is_container(&self, token: Token) -> bool {
        self.tape[token as usize] & OPENS != 0
    }

    /// Returns the token that follows `token` and all that it contains.
    #[inline]
    pub fn after(&self, token: Token) -> Token {
        if self.is_container(token) { self.tape[token as usize + 1] } else { token + 1 }
    }

    /// Returns the tokens between the brackets of a container.
    #[inline]
    pub fn inside(&self, container: Token) -> Range<Token> {
        container + 3..self.tape[container as usize + 1] - 1
    }

    /// Counts the keys and values that lie directly in a container.
    #[inline]
    pub fn count(&self, container: Token) -> usize {
        self.tape[container as usize + 2] as usize
    }

    /// Lists `container` and all the containers in it. Every other token is listed as `None`.
    pub fn containers(&self, container: Token) -> impl Iterator<Item = Option<Token>> {
        let (mut next, end) = (container, self.after(container));
        std::iter::from_fn(move || {
            let found = (next < end).then(|| self.is_container(next).then_some(next))?;
            next += if found.is_some() { 3 } else { 1 };
            Some(found)
        })
    }
}

#[derive(Default)]
struct Builder<'a> {
    text: &'a [u8],
    tape: Buffer<u32>,
    /// The innermost open container. Until it closes, its second slot has the container around it,
    /// and its third slot has the slots before it that do not count as its members.
    open: usize,
    depth: usize,
    is_too_deep: bool,
    full: Option<Full>,
}

impl Visitor for Builder<'_> {
    const COST: usize = 2;
    const WANTS_PARTS: bool = false;
    const WANTS_TOKENS: bool = true;

    #[inline(always)]
    fn tokens(&mut self, start: usize, tokens: u64, brackets: u64) {
        if self.is_too_deep || self.full.is_some() {
            return;
        }
        let tape =
            match self.tape.with_room((tokens.count_ones() + 2 * brackets.count_ones()) as usize) {
                Ok(tape) => tape,
                Err(full) => return self.full = Some(full),
            };

        for place in places(tokens) {
            let at = (start + place) as u32;
            if (brackets >> place) & 1 == 0 {
                tape.push(at);
            } else if matches!(self.text[start + place], b'[' | b'{') {
                let outer = std::mem::replace(&mut self.open, tape.len());
                tape.extend([at | OPENS, outer as u32, self.open as u32 + 3]);
                self.depth += 1;
                self.is_too_deep |= self.depth > MAX_DEPTH;
            } else {
                let (own, end) = (self.open, tape.len() as u32);
                tape.push(at);
                self.open = std::mem::replace(&mut tape[own + 1], end + 1) as usize;
                tape[own + 2] = end - tape[own + 2];
                self.depth -= 1;
                if self.depth > 0 {
                    // The whole container counts as one member of the container around it.
                    tape[self.open + 2] += end - own as u32;
                }
            }
        }
    }
}
