//! Reading and writing JSON text.

use std::borrow::Cow;
use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::IgnoredAny;

use super::grammar::Strings;
use super::mask::{self, Block, Carry, MAX_BLOCK, Mask};
use crate::ascii;
use crate::memory::{Buffer, Full};
use crate::slices;

/// A string is decoded about this much at a time, and a longer key not at all.
const STEP: usize = 32 * 1024;

/// Checks a small value, without pausing.
pub fn is_valid(bytes: &[u8]) -> bool {
    std::str::from_utf8(bytes).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes)
}

/// The text that a quoted key stands for. One that is very long, or has half a surrogate pair, is
/// known only by its spelling.
pub fn name(key: &[u8]) -> Result<Cow<'_, [u8]>, &[u8]> {
    match memchr::memchr(b'\\', key) {
        None => Ok(key[1..key.len() - 1].into()),
        Some(_) if key.len() > STEP => Err(key),
        Some(_) => serde_json::from_slice(key).map(|it| String::into_bytes(it).into()).or(Err(key)),
    }
}

/// The text of a valid string, with its quotes. Half a surrogate pair becomes one U+FFFD, as in jq.
/// For small strings: it does not pause.
pub fn decode_string(quoted: &[u8]) -> Bytes {
    // Read as bytes, a surrogate is encoded as if it were a character, in three bytes.
    let text: Bytes = serde_json::from_slice(quoted).expect("the string is valid");
    let mut text = Vec::from(text);
    for at in Vec::from_iter(memchr::memchr_iter(0xED, &text)) {
        if let [_, 0xA0..=0xBF, _, ..] = text[at..] {
            char::REPLACEMENT_CHARACTER.encode_utf8(&mut text[at..]);
        }
    }
    text.into()
}

/// Does what `decode_string` does, for a string of any size.
pub async fn unescape(string: Bytes) -> Result<Bytes, Full> {
    let inside = &string[1..string.len() - 1];
    if memchr::memchr(b'\\', inside).is_none() {
        slices::spend(inside.len() / 16).await;
        return Ok(string.slice_ref(inside));
    }

    let mut text = Buffer::default();
    for part in decode_steps(inside) {
        text.extend(&part)?;
        slices::spend(4 * part.len()).await;
    }
    Ok(text.freeze())
}

/// Decodes the inside of a valid string, a short part at a time.
pub fn decode_steps(mut rest: &[u8]) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let part;
        (part, rest) =
            rest.split_at(if rest.len() <= STEP { rest.len() } else { end_of_step(rest) });
        (!part.is_empty()).then(|| decode_string(&[b"\"", part, b"\""].concat()))
    })
}

/// Returns the first offset from `STEP` on that splits no character, escape or surrogate pair.
fn end_of_step(text: &[u8]) -> usize {
    let mut at = 0;
    while at < text.len() && (at < STEP || text[at] >> 6 == 0b10) {
        at += match text[at..] {
            [b'\\', b'u', ..] if is_surrogate_pair(&text[at..]) => 12,
            [b'\\', b'u', ..] => 6,
            [b'\\', ..] => 2,
            _ => 1,
        };
    }
    at
}

pub fn is_surrogate_pair(text: &[u8]) -> bool {
    let [b'\\', b'u', b'd' | b'D', high, _, _, b'\\', b'u', b'd' | b'D', low, ..] = text else {
        return false;
    };
    b"89abAB".contains(high) && b"cdefCDEF".contains(low)
}

/// Drops the space between the tokens of valid JSON, which may come in any pieces.
#[derive(Default)]
pub struct Minifier(Strings);

impl Minifier {
    pub fn whole(json: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(json.len());
        Self::default().write(json, &mut out);
        out
    }

    pub fn write(&mut self, piece: &[u8], out: &mut Vec<u8>) {
        // The bytes from here on are kept, and have not been copied yet.
        let (mut kept, spaces) = (0, &mut [b' '; MAX_BLOCK]);
        for (part, start) in piece.chunks(u64::BLOCK).zip((0..).step_by(u64::BLOCK)) {
            let block = Block::new(mask::first_block::<u64>(part, spaces));
            let (strings, _, escaped) = self.0.read::<u64>(&block);
            if let Some(next) = escaped.checked_shr(part.len() as u32) {
                self.0.escape = Carry(next as u32 & 1);
            }
            let text = u64::MAX >> (u64::BLOCK - part.len());
            let mut dropped = (block.like(0, 0x1F) | block.equal(b' ')) & text & !strings;

            while dropped != 0 {
                let first = dropped.trailing_zeros();
                let end = first + (dropped >> first).trailing_ones();
                out.extend_from_slice(&piece[kept..start + first as usize]);
                kept = start + end as usize;
                dropped &= u64::MAX.checked_shl(end).unwrap_or(0);
            }
        }
        out.extend_from_slice(&piece[kept..]);
    }
}

/// Appends a string, a number or a plain structure of them.
pub fn write(out: &mut impl Write, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("plain values serialize into memory");
}

/// Appends a string. Bytes that are not UTF-8 become U+FFFD.
#[inline]
pub fn write_string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    write_escaped(out, text);
    out.push(b'"');
}

/// Appends a number with three decimals.
pub fn write_milliseconds(out: &mut Vec<u8>, time: Duration) {
    let (mut digits, micros) = (itoa::Buffer::new(), time.as_micros() as u64);
    out.extend_from_slice(digits.format(micros / 1000).as_bytes());
    out.push(b'.');
    out.extend([100, 10, 1].map(|unit| b'0' + (micros / unit % 10) as u8));
}

/// Appends the inside of a string: `text` with its escapes, and no quotes around it.
pub fn write_escaped(out: &mut Vec<u8>, text: &[u8]) {
    if end_of_plain::<0x80>(text, 0) == text.len() {
        out.extend_from_slice(text);
    } else if simdutf8::basic::from_utf8(text).is_ok() {
        write_escaped_utf8(out, text);
    } else {
        write_escaped_utf8(out, String::from_utf8_lossy(text).as_bytes());
    }
}

/// Does what `write_escaped` does, for any piece of a text that is known to be UTF-8. It is faster than
/// serde_json, which looks at one byte at a time.
pub fn write_escaped_utf8(out: &mut Vec<u8>, text: &[u8]) {
    let mut start = 0;
    loop {
        let end = end_of_plain::<0>(text, start);
        out.extend_from_slice(&text[start..end]);
        let Some(&byte) = text.get(end) else { return };
        match b"\n\"\\\t\r\x08\x0c".iter().position(|&it| it == byte) {
            Some(index) => out.extend_from_slice(&[b'\\', b"n\"\\trbf"[index]]),
            None => {
                let [high, low] = [byte >> 4, byte & 15].map(|it| b"0123456789abcdef"[it as usize]);
                out.extend_from_slice(&[b'\\', b'u', b'0', b'0', high, low]);
            }
        }
        start = end + 1;
    }
}

/// Returns the place of the first byte from `at` on that needs an escape. With a `FIRST` of 0x80, it
/// also stops at a byte that is not ASCII.
#[inline(always)]
fn end_of_plain<const FIRST: u8>(text: &[u8], at: usize) -> usize {
    // Flipping one bit turns a quote into 0x20, and keeps the control characters below 0x20.
    ascii::find(text, at, |it| {
        ascii::within(it ^ ascii::each(2), FIRST, 0x20) | ascii::equal(it, b'\\')
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{awkward, count_polls, damage, document, for_seeds, splice};

    #[test]
    fn text_is_escaped_as_serde_json_does() {
        for_seeds(3000, |rng| {
            let (text, mut written) = (awkward(rng), Vec::new());
            let text = [damage(rng, text), vec![rng.u8(..)]].concat();
            write_string(&mut written, &text);
            assert_eq!(written, serde_json::to_vec(&String::from_utf8_lossy(&text)).unwrap());
        });
    }

    #[test]
    fn minified_text_is_the_same_in_any_pieces() {
        for_seeds(2000, |rng| {
            let (value, mut minifier, mut out) =
                (document(rng, 4), Minifier::default(), Vec::new());
            for piece in format!("{value:#}").as_bytes().chunks(rng.usize(1..150)) {
                minifier.write(piece, &mut out);
            }
            assert_eq!(String::from_utf8(out).unwrap(), value.to_string());
        });
    }

    #[test]
    fn a_string_is_whole_wherever_its_steps_end() {
        let pieces =
            ["a", "é", "😀", "한", r"\\", r"\n", r"\u00e9", r"\ud83d\ude00", r"\ud83d", "u"];
        for_seeds(300, |rng| {
            let string = format!(r#""{}{}""#, "x".repeat(STEP - 9), splice(rng, &pieces, 9));
            let whole = string.replace(r"\ud83d\ude00", "😀").replace(r"\ud83d", "\u{FFFD}");
            let expected = serde_json::from_str::<String>(&whole).unwrap();
            assert_eq!(count_polls(unescape(string.into())).0, Ok(expected.into()));
        });
    }
}
