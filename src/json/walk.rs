//! Reads JSON in slices. Every body in a report is checked, and with large ones that is most of the
//! module's work. Libraries take several times as long to skip a value, and cannot pause.

use std::ops::Range;

use super::grammar::{Fault, Grammar, Parts};
use super::mask::{self, MAX_BLOCK, Mask, Vectorized, places};
use super::text::without_bom;
use crate::slices::{self, SLICE};

/// Is told where the parts of a document lie, until the walk ends or finds an error.
pub trait Visitor {
    /// How many times longer than a plain check the walk may take.
    const COST: usize = 16;

    /// Whether the walk must call `key`, `begin` and `end`.
    const WANTS_PARTS: bool = true;

    /// Whether the walk must call `tokens`.
    const WANTS_TOKENS: bool = false;

    /// Receives the masks of the 64 bytes from `start` on, if they have no fault. `tokens` marks each
    /// bracket, and the first byte of each key and value.
    fn tokens(&mut self, _start: usize, _tokens: u64, _brackets: u64) {}

    /// Receives a key with its quotes. The next value to begin belongs to this key.
    fn key(&mut self, _key: Range<usize>) {}

    fn begin(&mut self, _at: usize) {}

    /// Marks the end of the innermost open value.
    fn end(&mut self, _at: usize) {}
}

impl Visitor for () {
    const COST: usize = 1;
    const WANTS_PARTS: bool = false;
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
pub const SMALL: usize = SLICE;

/// Does what `walk` does, with no pause. The caller must count the work.
#[inline]
pub fn check_small(text: &[u8]) -> Option<Range<usize>> {
    let (mut walk, visitor) = (Walk::new(text), &mut ());
    mask::run(Step { walk: &mut walk, visitor, size: text.len() + 1 }).ok()?;
    (!walk.grammar.has_unicode || simdutf8::basic::from_utf8(text).is_ok()).then_some(walk.value)
}

/// Returns where the one value in `text` lies, less a byte-order mark and the space around it.
pub async fn walk<V: Visitor>(text: &[u8], visitor: &mut V) -> Result<Range<usize>, Invalid> {
    Ok(walk_for_depth(text, visitor).await?.0)
}

/// Does what `walk` does, and also returns the most containers that were open at once.
pub async fn walk_for_depth<V: Visitor>(
    text: &[u8],
    visitor: &mut V,
) -> Result<(Range<usize>, usize), Invalid> {
    let mut walk = Walk::new(text);
    while walk.at <= text.len() {
        let size = (SLICE / V::COST).min(text.len() + 1 - walk.at);
        mask::run(Step { walk: &mut walk, visitor, size }).map_err(|at| Invalid::new(text, at))?;
        slices::spend(size * V::COST).await;
    }
    if walk.grammar.has_unicode {
        check_utf8(text).await.map_err(|at| Invalid::new(text, at))?;
    }
    Ok((walk.value, walk.grammar.max_depth()))
}

struct Walk<'a> {
    text: &'a [u8],
    /// Where the next block begins. The last block has at least one space after the text.
    at: usize,
    grammar: Grammar,
    /// The text so far, less the space around it.
    value: Range<usize>,
    /// Where the open string begins, if it is a key.
    key: Option<usize>,
}

/// Reads the blocks that have the next `size` bytes, and fails with the place of the first fault.
struct Step<'w, 'a, V> {
    walk: &'w mut Walk<'a>,
    visitor: &'w mut V,
    size: usize,
}

impl<V: Visitor> Vectorized for Step<'_, '_, V> {
    type Output = Result<(), usize>;

    #[inline(always)]
    fn run<M: Mask>(self) -> Result<(), usize> {
        let Self { walk, visitor, size } = self;
        let (text, start) = (walk.text, walk.at);
        let (end, spaces) = ((start + size).min(text.len() + 1), &mut [b' '; MAX_BLOCK]);

        while walk.at < end {
            let (rest, mut fault) = (&text[walk.at..], Fault::default());
            let block = mask::first_block::<M>(rest, spaces);
            let parts = walk.grammar.read::<M>(block, rest, &mut fault);
            match parts {
                Some(parts) if V::WANTS_PARTS => {
                    walk.visit(parts, fault.0.unwrap_or(M::BLOCK), visitor);
                }
                Some(Parts { keys, values, brackets, .. })
                    if V::WANTS_TOKENS && fault.0.is_none() =>
                {
                    let (tokens, brackets) = ((keys | values | brackets).words(), brackets.words());
                    for (index, &tokens) in tokens.as_ref().iter().enumerate() {
                        visitor.tokens(walk.at + 64 * index, tokens, brackets.as_ref()[index]);
                    }
                }
                _ => {}
            }
            if let Some(place) = fault.0 {
                return Err(walk.at + place);
            }
            walk.at += M::BLOCK;
        }

        walk.extend_value(start..walk.at.min(text.len()));
        if walk.at <= text.len() || walk.grammar.is_complete() { Ok(()) } else { Err(text.len()) }
    }
}

impl<'a> Walk<'a> {
    #[inline(always)]
    fn new(text: &'a [u8]) -> Self {
        let at = text.len() - without_bom(text).len();
        Self { text, at, grammar: Grammar::default(), value: 0..0, key: None }
    }

    /// Tells `visitor` of the parts in the first `size` bytes of the block.
    #[inline(always)]
    fn visit<M: Mask>(&mut self, parts: Parts<M>, size: usize, visitor: &mut impl Visitor) {
        let Parts { keys, values, closers, after_scalars, .. } = parts;
        let all = (keys | values | closers | after_scalars).words();
        let masks = [keys.words(), values.words(), closers.words(), after_scalars.words()];

        for (index, &word) in all.as_ref().iter().enumerate() {
            let [keys, values, closers, after_scalars] =
                masks.each_ref().map(|it| it.as_ref()[index]);
            for place in places(word).take_while(|place| 64 * index + place < size) {
                let (at, is) = (self.at + 64 * index + place, |word: u64| (word >> place) & 1 == 1);
                if is(keys) {
                    self.key = Some(at);
                } else if is(values) {
                    visitor.begin(at);
                } else if let Some(start) = self.key.take() {
                    visitor.key(start..at + 1);
                } else {
                    // A closing bracket right after a number ends two values.
                    if is(after_scalars) {
                        visitor.end(at);
                    }
                    if is(closers) {
                        visitor.end(at + 1);
                    }
                }
            }
        }
    }

    /// Extends `value` over a `part` that has just been read. The space around a value may be of any length,
    /// so it cannot be trimmed at the end.
    #[inline(always)]
    fn extend_value(&mut self, part: Range<usize>) {
        let text = self.text[part.clone()].trim_ascii_end();
        if !text.is_empty() {
            if self.value.is_empty() {
                self.value.start = part.start + text.len() - text.trim_ascii_start().len();
            }
            self.value.end = part.start + text.len();
        }
    }
}

/// Fails with the place of the first byte that is not UTF-8.
pub async fn check_utf8(bytes: &[u8]) -> Result<(), usize> {
    let mut at = 0;
    for chunk in text_chunks(bytes, SLICE) {
        at += simdutf8::compat::from_utf8(chunk).map_err(|error| at + error.valid_up_to())?.len();
        slices::spend(chunk.len() / 8).await;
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

/// Lists the calls that a visitor gets.
#[cfg(any(test, fuzzing))]
impl Visitor for Vec<(char, usize)> {
    fn key(&mut self, key: Range<usize>) {
        self.extend([('"', key.start), (':', key.end)]);
    }

    fn begin(&mut self, at: usize) {
        self.push(('(', at));
    }

    fn end(&mut self, at: usize) {
        self.push((')', at));
    }
}

/// Asserts that this processor's masks find in `text` what the portable ones do.
#[cfg(any(test, fuzzing))]
pub fn assert_portable(text: &[u8]) {
    let [chosen, portable] = [false, true].map(|is_portable| {
        let (mut walk, mut calls) = (Walk::new(text), Vec::new());
        let step = Step { walk: &mut walk, visitor: &mut calls, size: text.len() + 1 };
        let read = if is_portable { mask::run_portable(step) } else { mask::run(step) };
        (read.map(|()| (walk.value, walk.grammar.max_depth(), walk.grammar.has_unicode)), calls)
    });
    assert_eq!(chosen, portable, "{}", text.escape_ascii());
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::fixtures::{count_polls, damage, document, for_seeds, splice};

    /// Has slices of one block.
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
        assert_eq!(check_small(bytes).map(|it| &bytes[it]), expected);
        assert_portable(bytes);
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
            // The spaces make each kind of token cross the end of a block.
            let spaces = " ".repeat(MAX_BLOCK - rng.usize(..80));
            let sound = match document(rng, 3) {
                document if rng.bool() => format!("{spaces}{document}"),
                document => format!("{document:#}"),
            };
            assert!(agree(sound.as_bytes()));
            valid += usize::from(agree(&damage(rng, sound)));
            valid += usize::from(agree((spaces + &splice(rng, &tokens, 6)).as_bytes()));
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
    fn agrees_on_every_byte_in_an_escape_across_the_end_of_a_block() {
        for (byte, at) in (0..=255).flat_map(|byte| (0..8).map(move |at| (byte, at))) {
            for size in MAX_BLOCK - 10..MAX_BLOCK {
                let mut escapes = *br"\\\u0aF9";
                escapes[at] = byte;
                agree(&[b"\"", &b"a".repeat(size)[..], &escapes, b"\""].concat());
            }
        }
    }

    #[test]
    fn agrees_on_every_short_number_across_the_end_of_a_block() {
        let letters = b"01-+.e ";
        for (number, size) in (0..7usize.pow(6)).zip((MAX_BLOCK - 6..=MAX_BLOCK).cycle()) {
            let token = (0..6).map(|place| letters[number / 7usize.pow(place) % 7]);
            let spaces = std::iter::repeat_n(b' ', size - number / 7 % 2);
            agree(&Vec::from_iter(spaces.chain(token)));
        }
    }

    type Members = Vec<(String, Value)>;

    /// Builds a value again from the parts that it is told of.
    struct Rebuilder<'a> {
        text: &'a [u8],
        /// Each open value has its key, its start and its members.
        open: Vec<(String, usize, Members)>,
        key: String,
    }

    impl Visitor for Rebuilder<'_> {
        fn key(&mut self, key: Range<usize>) {
            self.key = serde_json::from_slice(&self.text[key]).unwrap();
        }

        fn begin(&mut self, at: usize) {
            self.open.push((std::mem::take(&mut self.key), at, Vec::new()));
        }

        fn end(&mut self, at: usize) {
            let (key, start, members) = self.open.pop().unwrap();
            let value: Value = serde_json::from_slice(&self.text[start..at]).unwrap();
            match self.text[start] {
                b'{' => assert_eq!(value, Value::from_iter(members)),
                b'[' => assert_eq!(value, Value::from_iter(members.into_iter().map(|it| it.1))),
                _ => assert!(members.is_empty() && !self.text[at - 1].is_ascii_whitespace()),
            }
            self.open.last_mut().unwrap().2.push((key, value));
        }
    }

    #[test]
    fn a_visitor_is_told_of_every_key_and_value() {
        for_seeds(2000, |rng| {
            let all = Value::from_iter((0..rng.usize(..9)).map(|_| document(rng, 3)));
            let text = if rng.bool() { format!("{all}") } else { format!("{all:#}") };
            let (text, open) = (text.as_bytes(), vec![Default::default()]);
            let mut rebuilder = Rebuilder { text, open, key: String::new() };
            count_polls(walk(text, &mut rebuilder)).0.unwrap();
            assert_eq!(rebuilder.open[0].2[0].1, serde_json::from_slice::<Value>(text).unwrap());
        });
    }

    #[test]
    fn any_depth_is_read() {
        for_seeds(300, |rng| {
            let kinds = Vec::from_iter((0..rng.usize(60..200)).map(|_| rng.usize(..2)));
            let opens = String::from_iter(kinds.iter().map(|&kind| ["[0,", r#"{"":"#][kind]));
            let closes = String::from_iter(kinds.iter().rev().map(|&kind| [",0]", "}"][kind]));
            let text = format!("{opens}0{closes}");
            let found = count_polls(walk_for_depth(text.as_bytes(), &mut ())).0;
            assert_eq!(found.unwrap().1, kinds.len());
            agree(&damage(rng, text));
        });
        assert!(agree(format!("{}0{}", r#"[{"":"#.repeat(99_999), "}]".repeat(99_999)).as_bytes()));
    }
}
