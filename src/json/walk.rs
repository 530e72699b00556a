//! Reads JSON (RFC 8259) in slices. Every body in a report is checked, and with large ones that is
//! most of the module's work; serde_json takes longer to skip a value, and cannot pause.

use std::ops::Range;

use futures_util::FutureExt;

use super::text::{plain, without_bom};
use crate::slices::{self, SLICE};

/// Is told where the parts of a document lie, until the walk ends or finds an error.
pub trait Visitor {
    /// How many times longer than a plain check the walk may take.
    const COST: usize = 16;

    /// Receives a key with its quotes. The next value to begin belongs to this key.
    fn key(&mut self, _key: Range<usize>) {}

    fn begin(&mut self, _at: usize) {}

    /// Marks the end of the innermost open value.
    fn end(&mut self, _at: usize) {}
}

impl Visitor for () {
    const COST: usize = 1;
}

#[derive(Debug, thiserror::Error)]
#[error("unexpected {} at line {line} column {column}", if *is_end { "end" } else { "byte" })]
pub struct Invalid {
    pub is_end: bool,
    line: usize,
    column: usize,
}

impl Invalid {
    #[cold]
    fn new(text: &[u8], at: usize) -> Self {
        let start = memchr::memrchr(b'\n', &text[..at]).map_or(0, |end| end + 1);
        let line = memchr::memchr_iter(b'\n', &text[..start]).count() + 1;
        Self { is_end: at == text.len(), line, column: at - start + 1 }
    }
}

/// The largest text that `check_small` should get.
pub const SMALL: usize = SLICE / 16;

/// Does what `walk` does, with no pause. Also returns whether the text is short ASCII on one line.
#[inline]
pub fn check_small(text: &[u8]) -> Option<(Range<usize>, bool)> {
    let simple = || read::<_, false, true>(text, &mut (), &mut Vec::new()).now_or_never()?.ok();
    match (text.len() <= 1024).then(simple).flatten() {
        Some(value) => Some((value, true)),
        None => check_whole(text).map(|value| (value, false)),
    }
}

#[inline(never)]
fn check_whole(text: &[u8]) -> Option<Range<usize>> {
    slices::add(text.len());
    std::str::from_utf8(text).ok()?;
    read::<_, false, false>(text, &mut (), &mut Vec::new()).now_or_never()?.ok()
}

/// Returns where the one value in `text` lies, less a byte-order mark and the space around it.
pub async fn walk<V: Visitor>(text: &[u8], visitor: &mut V) -> Result<Range<usize>, Invalid> {
    let value = read::<V, true, false>(text, visitor, &mut Vec::new()).await;
    let value = value.map_err(|at| Invalid::new(text, at))?;
    slices::spend(text.len() * V::COST % SLICE).await;
    check_utf8(text).await.map_err(|at| Invalid::new(text, at))?;
    Ok(value)
}

/// Checks everything but the UTF-8 within strings, and fails with the place of the fault. With
/// `SIMPLE` it also fails at a byte that is not printable ASCII. The caller owns `rest`, so that the
/// state of this future can stay in registers.
#[inline(always)]
async fn read<V: Visitor, const PAUSES: bool, const SIMPLE: bool>(
    text: &[u8],
    visitor: &mut V,
    rest: &mut Vec<u64>,
) -> Result<Range<usize>, usize> {
    let mut at = text.len() - without_bom(text).len();
    // The text up to the end of this slice.
    let mut slice = if PAUSES { &text[..text.len().min(SLICE / V::COST)] } else { text };
    // The bracket that would end the innermost container, and those of the ones around it.
    let (mut closer, mut outer) = (None, Closers { count: 0, top: 0, rest });

    // A run of one kind of byte may be of any length, so this is where the walk pauses.
    macro_rules! skip {
        ($run:ident) => {
            at = $run::<SIMPLE>(slice, at);
            while PAUSES && at >= slice.len() && slice.len() < text.len() {
                slices::spend(SLICE).await;
                slice = &text[..text.len().min(at + SLICE / V::COST)];
                at = $run::<SIMPLE>(slice, at);
            }
        };
    }
    macro_rules! take {
        ($byte:pat) => {
            if let Some($byte) = text.get(at) {
                at += 1;
                true
            } else {
                false
            }
        };
    }
    macro_rules! require {
        ($holds:expr) => {
            if !$holds {
                return Err(at);
            }
        };
    }
    macro_rules! string {
        () => {
            require!(take!(b'"'));
            loop {
                skip!(plain);
                if take!(b'"') {
                    break;
                }
                at = escape(text, at).ok_or(at)?;
            }
        };
    }
    macro_rules! some_digits {
        () => {
            require!(take!(b'0'..=b'9'));
            skip!(digits);
        };
    }

    skip!(space);
    let start = at;

    let end = 'value: loop {
        if closer == Some(b'}') {
            let key = at;
            string!();
            visitor.key(key..at);
            if !take!(b':') {
                skip!(space);
                require!(take!(b':'));
            }
            skip!(space);
        }

        let Some(&first) = text.get(at) else { return Err(at) };
        visitor.begin(at);
        match first {
            b'"' => {
                string!();
            }
            b'{' | b'[' => {
                at += 1;
                skip!(space);
                // In ASCII, each closing bracket is two after its opening one.
                if text.get(at) != Some(&(first + 2)) {
                    closer.replace(first + 2).into_iter().for_each(|it| outer.push(it));
                    continue;
                }
                at += 1;
            }
            b't' if text[at..].starts_with(b"true") => at += 4,
            b'f' if text[at..].starts_with(b"false") => at += 5,
            b'n' if text[at..].starts_with(b"null") => at += 4,
            _ => {
                _ = take!(b'-');
                if !take!(b'0') {
                    some_digits!();
                }
                if take!(b'.') {
                    some_digits!();
                }
                if take!(b'e' | b'E') {
                    _ = take!(b'+' | b'-');
                    some_digits!();
                }
            }
        }

        loop {
            visitor.end(at);
            let Some(expected) = closer else { break 'value at };
            if take!(b',') || {
                skip!(space);
                take!(b',')
            } {
                skip!(space);
                break;
            }
            require!(text.get(at) == Some(&expected));
            (closer, at) = (outer.pop(), at + 1);
        }
    };

    skip!(space);
    require!(at == text.len());
    Ok(start..end)
}

/// A stack of closing brackets. With a byte for each, it could be as large as the text.
struct Closers<'a> {
    count: usize,
    /// The latest brackets, one bit each, set for a brace. Full words move to `rest`.
    top: u64,
    rest: &'a mut Vec<u64>,
}

impl Closers<'_> {
    #[inline(always)]
    fn push(&mut self, closer: u8) {
        if self.count > 0 && self.count % 64 == 0 {
            self.rest.push(self.top);
        }
        (self.top, self.count) = ((self.top << 1) | u64::from(closer == b'}'), self.count + 1);
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<u8> {
        self.count = self.count.checked_sub(1)?;
        let closer = if self.top & 1 == 1 { b'}' } else { b']' };
        self.top = if self.count % 64 == 0 { self.rest.pop().unwrap_or(0) } else { self.top >> 1 };
        Some(closer)
    }
}

/// Fails with the place of the first byte that is not UTF-8.
pub async fn check_utf8(bytes: &[u8]) -> Result<(), usize> {
    let mut at = 0;
    for chunk in text_chunks(bytes, SLICE) {
        at += std::str::from_utf8(chunk).map_err(|error| at + error.valid_up_to())?.len();
        slices::spend(chunk.len() / 2).await;
    }
    Ok(())
}

/// Pieces of about `size` bytes that split no character.
pub fn text_chunks(mut bytes: &[u8], size: usize) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let size = size.min(bytes.len());
        let rest_of_last = bytes[size..].iter().take(3).take_while(|&byte| byte >> 6 == 0b10);
        let chunk;
        (chunk, bytes) = bytes.split_at(size + rest_of_last.count());
        (size > 0).then_some(chunk)
    })
}

/// Returns the end of the white space that begins at `at`.
#[inline(always)]
fn space<const SIMPLE: bool>(text: &[u8], mut at: usize) -> usize {
    let is_other = |byte: u8| !SIMPLE && byte < b' ' && matches!(byte, b'\n' | b'\r' | b'\t');
    while text.get(at).is_some_and(|&byte| byte == b' ' || is_other(byte)) {
        at += 1;
    }
    at
}

#[inline(always)]
fn digits<const SIMPLE: bool>(text: &[u8], mut at: usize) -> usize {
    while text.get(at).is_some_and(u8::is_ascii_digit) {
        at += 1;
    }
    at
}

/// Where the escape that begins `at` ends, if one does.
fn escape(text: &[u8], at: usize) -> Option<usize> {
    match &text[at..] {
        [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Some(at + 2),
        [b'\\', b'u', rest @ ..] => {
            rest.get(..4)?.iter().all(u8::is_ascii_hexdigit).then_some(at + 6)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{count_polls, damage, document, for_seeds, splice};

    /// Has slices of four bytes, so that they end in every kind of place.
    struct Slow;

    impl Visitor for Slow {
        const COST: usize = SLICE / 4;
    }

    fn agree(bytes: &[u8]) -> bool {
        let valid = crate::json::is_valid(without_bom(bytes));
        let expected = valid.then(|| without_bom(bytes).trim_ascii());
        for found in [count_polls(walk(bytes, &mut ())), count_polls(walk(bytes, &mut Slow))] {
            assert_eq!(found.0.ok().map(|it| &bytes[it]), expected, "{}", bytes.escape_ascii());
        }
        assert_eq!(check_small(bytes).map(|it| &bytes[it.0]), expected);
        valid
    }

    #[test]
    fn no_token_is_too_long_to_pause_in() {
        for (start, run, end) in
            [("\"", "\\n", "\""), ("\"", "é", "\""), ("0.", "00", ""), ("[", "  ", "]")]
        {
            let text = [start, &run.repeat(4 * SLICE), end].concat();
            let (found, polls) = count_polls(walk(text.as_bytes(), &mut ()));
            assert!(found.unwrap() == (0..text.len()) && polls >= 8, "{run}: {polls}");
        }
    }

    #[test]
    fn agrees_with_serde_on_damaged_documents_and_loose_tokens() {
        let tokens = r#"{ } [ ] , : " "a" \ \u 00e9 \ud800 0 1 - + . e E true false null"#;
        let tokens: Vec<_> = tokens.split(' ').chain([" ", "\n", "\x0c"]).collect();
        let mut valid = 0;

        for_seeds(20_000, |rng| {
            let sound = format!("{:#}", document(rng, 3));
            assert!(agree(sound.as_bytes()));
            valid += usize::from(agree(&damage(rng, sound)));
            valid += usize::from(agree(splice(rng, &tokens, 6).as_bytes()));
        });
        assert!((2000..20_000).contains(&valid), "{valid}");
    }

    #[test]
    fn agrees_on_every_byte_at_every_place_in_a_string() {
        for (byte, at) in (0..=255).flat_map(|byte| (1..20).map(move |at| (byte, at))) {
            let mut text = Vec::from(r##""! #[]!!  ##]]é  !!""##);
            text[at] = byte;
            agree(&text);
        }
    }

    #[test]
    fn any_depth_is_read() {
        assert!(agree(format!("{}0{}", r#"[{"":"#.repeat(99_999), "}]".repeat(99_999)).as_bytes()));
    }
}
