//! Reads UTF-8 text of any length, and counts the work.

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::list::List;
use crate::json;
use crate::program::meter::{self, BYTES_PER_TICK, Stopped};

const PIECE: usize = 16 * 1024;

/// Work on a shorter text is covered by its caller's tick.
const SHORT: usize = 64;

/// Cuts `text` into short pieces, between characters.
#[inline]
pub fn pieces(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    json::text_chunks(text, PIECE).inspect(|piece| count(piece.len()))
}

#[inline]
fn count(bytes: usize) {
    if bytes > SHORT {
        meter::spend(bytes / BYTES_PER_TICK);
    }
}

#[inline]
pub fn is_first_byte(byte: u8) -> bool {
    byte >> 6 != 0b10
}

/// Returns the character that begins at `at`, and its length. A byte from the middle of a character
/// stands for itself.
#[inline]
pub fn char_at(text: &[u8], at: usize) -> Option<(char, usize)> {
    let first = *text.get(at)?;
    if first < 0xC0 {
        return Some((first.into(), 1));
    }
    let len = first.leading_ones() as usize;
    let add = |code: u32, &byte: &u8| (code << 6) | u32::from(byte & 0x3F);
    let code = text.get(at + 1..at + len)?.iter().fold(u32::from(first) & (0x7F >> len), add);
    Some((char::from_u32(code)?, len))
}

/// Returns where the character before `at` begins.
#[inline]
pub fn previous(text: &[u8], at: usize) -> Option<usize> {
    text[..at].iter().rposition(|&byte| is_first_byte(byte))
}

/// Lists the characters, each with its place.
pub fn chars(text: &[u8]) -> impl Iterator<Item = (usize, char)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (character, len) = char_at(text, at)?;
        if at % 64 < len {
            meter::spend(8);
        }
        at += len;
        Some((at - len, character))
    })
}

pub fn count_chars(text: &[u8]) -> usize {
    pieces(text).map(|piece| piece.iter().filter(|&&byte| is_first_byte(byte)).count()).sum()
}

/// Returns where the character with this number begins, or the end of the text.
pub fn place_of_char(text: &[u8], number: usize) -> usize {
    chars(text).nth(number).map_or(text.len(), |(at, _)| at)
}

#[inline]
pub fn equal(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && compare(one, other).is_eq()
}

#[inline]
pub fn compare(one: &[u8], other: &[u8]) -> Ordering {
    if one.len().min(other.len()) <= SHORT {
        return one.cmp(other);
    }
    let pairs = one.chunks(PIECE).zip(other.chunks(PIECE)).inspect(|it| count(it.0.len()));
    pairs
        .map(|(one, other)| one.cmp(other))
        .find(|it| it.is_ne())
        .unwrap_or(one.len().cmp(&other.len()))
}

pub fn starts_with(text: &[u8], start: &[u8]) -> bool {
    text.get(..start.len()).is_some_and(|it| equal(it, start))
}

pub fn ends_with(text: &[u8], end: &[u8]) -> bool {
    text.len().checked_sub(end.len()).is_some_and(|at| equal(&text[at..], end))
}

#[inline]
pub fn hash(text: &[u8]) -> u64 {
    static SEED: LazyLock<foldhash::fast::RandomState> = LazyLock::new(Default::default);
    let mut hasher = SEED.build_hasher();
    if text.len() <= SHORT {
        hasher.write(text);
    } else {
        pieces(text).for_each(|piece| hasher.write(piece));
    }
    hasher.finish()
}

/// Searches for one text in others.
pub struct Needle<'a> {
    whole: &'a [u8],
    /// Preparing a finder cannot pause, so it has only the start of a long needle.
    start: Finder<'a>,
}

impl<'a> Needle<'a> {
    pub fn new(whole: &'a [u8]) -> Self {
        Self { whole, start: Finder::new(&whole[..whole.len().min(256)]) }
    }

    /// Returns the first place from `from` on where `text` has the needle.
    pub fn find(&self, text: &[u8], mut from: usize) -> Result<Option<usize>, Stopped> {
        while from + self.whole.len() <= text.len() {
            let window = &text[from..text.len().min(from + PIECE + self.start.needle().len())];
            let found = self.start.find(window);
            meter::tick(1 + found.unwrap_or(window.len()) / BYTES_PER_TICK)?;
            match found {
                Some(at) if starts_with(&text[from + at..], self.whole) => {
                    return Ok(Some(from + at));
                }
                Some(at) => from += at + 1,
                None => from += PIECE + 1,
            }
        }
        Ok(None)
    }
}

pub fn push_char(text: &mut List<u8>, character: char) -> Result<(), Stopped> {
    text.extend(character.encode_utf8(&mut [0; 4]).as_bytes())
}

pub fn is_valid(bytes: &[u8]) -> bool {
    pieces(bytes).all(|piece| simdutf8::basic::from_utf8(piece).is_ok())
}

/// Copies bytes, with U+FFFD in place of those that are not UTF-8. It replaces the same runs of bytes
/// as jq does: a lead byte takes along the bytes that continue it, or a whole end that is too short.
pub fn repair(bytes: &[u8]) -> Result<List<u8>, Stopped> {
    if is_valid(bytes) {
        return List::copy_of(bytes);
    }
    let (mut text, mut rest) = (List::new(), bytes);
    while let Some(&first) = rest.first() {
        let wanted = if (0xC2..=0xF4).contains(&first) { first.leading_ones() as usize } else { 1 };
        let continued =
            |own: &[u8]| 1 + own[1..].iter().take_while(|&&it| !is_first_byte(it)).count();
        let own;
        (own, rest) = rest.split_at(rest.get(..wanted).map_or(rest.len(), continued));
        text.extend(std::str::from_utf8(own).unwrap_or("\u{FFFD}").as_bytes())?;
        meter::tick(1)?;
    }
    Ok(text)
}
