//! The grammar of JSON (RFC 8259), as rules on the masks of one block after another.
//!
//! A parser that reads byte by byte spends most of its time on mispredicted branches. Here each rule
//! says what must follow a kind of byte, and holds for a whole block at once. Only brackets, runs of
//! backslashes and the words `true`, `false` and `null` are looked at one by one. UTF-8 is not checked here.

use super::mask::{Block, Carry, Mask, places};

/// Setting this bit turns `[` and `]` into braces, and `E` into `e`.
const CASE: u8 = 0x20;

/// What the text so far leaves open.
#[derive(Default)]
pub struct Grammar {
    strings: Strings,
    escapes: Escapes,
    numbers: Numbers,
    brackets: Brackets,
    after_bare: Carry,
    in_word: Carry,
    key: Carry,
    after_key: Carry,
    after_value: Carry,
    after_separator: Carry,
    /// Whether any byte is not ASCII, so that the text must be checked as UTF-8.
    pub has_unicode: bool,
}

/// The masks of one block. They mean nothing from its first fault on.
pub struct Parts<M> {
    /// The first bytes of keys, and those of values.
    pub keys: M,
    pub values: M,
    /// The quotes and brackets that close something.
    pub closers: M,
    pub brackets: M,
    /// The byte after each number or word.
    pub after_scalars: M,
}

/// The place of the first fault in a block.
#[derive(Default)]
pub struct Fault(pub Option<usize>);

impl Fault {
    #[cold]
    fn at(&mut self, place: usize) {
        self.0 = Some(self.0.map_or(place, |first| first.min(place)));
    }

    #[inline(always)]
    fn at_any<M: Mask>(&mut self, faults: M) {
        if !faults.is_empty() {
            for (index, &word) in faults.words().as_ref().iter().enumerate() {
                places(word).take(1).for_each(|place| self.at(64 * index + place));
            }
        }
    }
}

impl Grammar {
    /// Reads the next block. `rest` is the text from the start of that block on. Returns `None` for a
    /// block that lies within one string.
    #[inline(always)]
    pub fn read<M: Mask>(
        &mut self,
        text: &[u8],
        rest: &[u8],
        fault: &mut Fault,
    ) -> Option<Parts<M>> {
        let block = &Block::<M>::new(text);
        self.has_unicode |= !block.like(0x80, 0x7F).is_empty();
        let was_in_string = self.strings.inside.is_set();
        let (inside, quotes, escaped) = self.strings.read(block);
        let controls = block.like(0, 0x1F);
        let mut faults = controls & inside;
        if !escaped.is_empty() || self.escapes.is_open() {
            faults = faults | self.escapes.read(block, escaped);
        }
        if was_in_string && quotes.is_empty() {
            fault.at_any(faults);
            return None;
        }
        if !controls.is_empty() {
            let others = controls & !block.equal(b'\n');
            if !others.is_empty() {
                faults = faults | (others & !block.equal(b'\r') & !block.equal(b'\t'));
            }
        }

        let outside = !(inside | quotes);
        let opens = block.like(b'{', CASE) & outside;
        let closes = block.like(b'}', CASE) & outside;
        let (colons, commas) = (block.equal(b':') & outside, block.equal(b',') & outside);
        let signs = opens | closes | colons | commas;

        // Any other run of bytes outside strings must be a number or a word.
        let bare = outside & !(signs | controls | block.equal(b' '));
        let after_bare = bare.after(&mut self.after_bare);
        let (scalars, strings) = (bare & !after_bare, quotes & inside);
        let (digits, minuses) = (digits(block), block.equal(b'-'));

        let (words, mut numbers) = (scalars & !(digits | minuses), bare);
        if !words.is_empty() || self.in_word.is_set() {
            for (index, &word) in words.words().as_ref().iter().enumerate() {
                for at in places(word).map(|place| 64 * index + place) {
                    if !is_word(&rest[at..]) {
                        fault.at(at);
                    }
                }
            }
            // Adding a word's first bit to its run of bits clears them all.
            numbers = bare & bare.add(words, &mut self.in_word);
        }
        let (digits, minuses) = (digits & numbers, minuses & numbers);
        faults = faults | self.numbers.read(block, numbers, scalars, digits, minuses);

        // A brace closes an object, and a square bracket an array.
        let (in_object, was_in_object) = self.brackets.read(text, opens | closes, commas, fault);
        faults = faults | (closes & (was_in_object ^ block.like(CASE, !CASE)));

        // From here on, a token is its first byte.
        let skipped = !(signs | scalars | strings);
        let keys = ((opens | commas) & in_object).next(skipped, &mut self.key) & !closes;
        let whole_values = (scalars | strings) & !keys;
        let after_key = keys.next(skipped, &mut self.after_key);
        let after_value = (whole_values | closes).next(skipped, &mut self.after_value);
        let after_separator = (colons | commas).next(skipped, &mut self.after_separator);

        // A key is a string. A colon follows each key, and nothing else.
        faults = faults | (keys & !strings) | (after_key ^ colons);
        // A comma or a closing bracket follows each value. A comma follows nothing else.
        faults = faults | ((after_value & !closes) ^ commas) | (after_separator & closes);
        fault.at_any(faults);

        let (values, closers) = (whole_values | opens, closes | (quotes & !inside));
        let (brackets, after_scalars) = (opens | closes, after_bare & !bare);
        Some(Parts { keys, values, closers, brackets, after_scalars })
    }

    /// Whether the text, which has had no fault and has ended in a space, is one whole value.
    pub fn is_complete(&self) -> bool {
        self.after_value.is_set() && self.brackets.depth == 0 && !self.strings.inside.is_set()
    }

    /// The most containers that have been open at once.
    pub fn max_depth(&self) -> usize {
        self.brackets.max_depth
    }
}

/// Finds the strings in one block after another.
#[derive(Default)]
pub struct Strings {
    inside: Carry,
    /// Whether the last block has ended in the backslash that begins an escape.
    pub escape: Carry,
}

impl Strings {
    /// Returns three masks: the bytes of strings, less their closing quotes; the quotes at both ends; and
    /// the second byte of each escape.
    #[inline(always)]
    pub fn read<M: Mask>(&mut self, block: &Block<M>) -> (M, M, M) {
        let (backslashes, mut carry) = (block.equal(b'\\'), u64::from(self.escape.0));
        let mut escaped = backslashes.after(&mut self.escape);

        // A backslash begins no escape if it is the second byte of one.
        if !(escaped & backslashes).is_empty() {
            let mut words = backslashes.words();
            for word in words.as_mut() {
                let (mut rest, mut escapes) = (*word & !carry, 0);
                while rest != 0 {
                    let first = rest & rest.wrapping_neg();
                    (escapes, rest) = (escapes | first, rest & !(first | (first << 1)));
                }
                (*word, carry) = ((escapes << 1) | carry, escapes >> 63);
            }
            (escaped, self.escape) = (M::from_words(words), Carry(carry as u32));
        }
        let quotes = block.equal(b'"') & !escaped;
        (quotes.between(&mut self.inside), quotes, escaped)
    }
}

/// Has a carry for each of the four digits that follow `\u`.
#[derive(Default)]
struct Escapes([Carry; 4]);

impl Escapes {
    #[inline(always)]
    fn is_open(&self) -> bool {
        self.0.iter().fold(0, |any, carry| any | carry.0) != 0
    }

    /// Returns the faults in the escapes whose second bytes are `escaped`.
    #[inline(always)]
    fn read<M: Mask>(&mut self, block: &Block<M>, escaped: M) -> M {
        let mut marked = escaped & block.equal(b'u');
        let mut faults = escaped & !(marked | block.any(br#""\/bfnrt"#));

        if !marked.is_empty() || self.is_open() {
            // These are the bytes from `@` to `G` in either case, less the first and the last.
            let letters = block.like(b'@', CASE | 7) & !(block.like(0, !7) | block.like(7, !7));
            let others = !(letters | digits(block));
            for carry in &mut self.0 {
                marked = marked.after(carry);
                faults = faults | (marked & others);
            }
        }
        faults
    }
}

#[inline(always)]
fn digits<M: Mask>(block: &Block<M>) -> M {
    block.like(b'0', 7) | block.like(b'8', 1)
}

/// Whether `text` begins with `true`, `false` or `null`, and the token ends there.
#[inline(always)]
fn is_word(text: &[u8]) -> bool {
    // Unlike a comparison, a table needs no branches.
    static ENDS: [bool; 256] = {
        let (mut ends, mut byte) = ([false; 256], 0);
        while byte < 128 {
            ends[byte as usize] = matches!(byte, b',' | b']' | b'}' | b' ' | b'\n' | b'\r' | b'\t');
            byte += 1;
        }
        ends
    };
    let is_false = text[0] == b'f';
    match &text[usize::from(is_false)..] {
        &[a, b, c, d, ref rest @ ..] => {
            let word = [a, b, c, d];
            let is_known = (word == *b"true") | (word == *b"null");
            (is_known & !is_false | (word == *b"alse") & is_false)
                && rest.first().is_none_or(|&next| ENDS[usize::from(next)])
        }
        _ => false,
    }
}

#[derive(Default)]
struct Numbers {
    after_digit: Carry,
    after_sign: Carry,
    after_first_minus: Carry,
    after_first_zero: Carry,
    after_e: Carry,
    after_fraction: Carry,
    after_exponent: Carry,
}

impl Numbers {
    /// Returns the faults in the bytes of `numbers`, whose runs begin at `starts`.
    #[inline(always)]
    fn read<M: Mask>(
        &mut self,
        block: &Block<M>,
        numbers: M,
        starts: M,
        digits: M,
        minuses: M,
    ) -> M {
        let after_digit = digits.after(&mut self.after_digit);
        let (mut faults, mut first_digits) = (numbers & !digits, starts);

        // Many blocks have no number but whole ones from 0 up.
        let is_open = self.after_sign.0 | self.after_fraction.0 | self.after_exponent.0 != 0;
        if is_open || !faults.is_empty() {
            // A digit must follow each of `signs`. Any other byte is a fault, unless it is of an exponent.
            let (dots, first_minuses) = (block.equal(b'.') & numbers, minuses & starts);
            let mut signs = dots | first_minuses;
            faults = faults & !signs;
            if !faults.is_empty() || self.after_exponent.is_set() {
                let es = block.like(b'e', CASE) & numbers & after_digit;
                let after_e = es.after(&mut self.after_e);
                let exponent_signs = (minuses | block.equal(b'+')) & after_e;
                let exponents = digits | exponent_signs;
                faults = (faults & !(es | exponent_signs)) | (after_e & !exponents);
                faults = faults | (es.next(exponents, &mut self.after_exponent) & numbers);
                signs = signs | exponent_signs;
            }
            faults = faults | (signs.after(&mut self.after_sign) & !digits);

            // A number has one dot at most, and that comes after a digit.
            faults = faults | (dots & (!after_digit | dots.next(digits, &mut self.after_fraction)));
            first_digits = starts | first_minuses.after(&mut self.after_first_minus);
        }

        // No digit follows a zero that comes first.
        faults | ((first_digits & block.equal(b'0')).after(&mut self.after_first_zero) & digits)
    }
}

/// The stack of open containers. With a byte for each, it could be as large as the text.
#[derive(Default)]
struct Brackets {
    depth: usize,
    max_depth: usize,
    /// Fewer than 64 of the innermost containers, with a set bit for each object. The others have moved
    /// to `outer`, 32 at a time.
    inner: u64,
    outer: Vec<u32>,
    in_object: Carry,
}

impl Brackets {
    /// Follows the `brackets`, and refuses `commas` that lie in no container. Returns the bytes that have
    /// an object as their innermost container: first as of each byte, and then as of the byte before.
    #[inline(always)]
    fn read<M: Mask>(&mut self, text: &[u8], brackets: M, commas: M, fault: &mut Fault) -> (M, M) {
        // A branch on the kind of bracket would be mispredicted. So the stack is rotated by one bit, to
        // the left or the right, and a brace then flips the bit that has gone round.
        static FLIPS: [u64; 256] = {
            let mut flips = [0; 256];
            (flips[b'{' as usize], flips[b'}' as usize]) = (1, 1 << 63);
            flips
        };
        let Self { mut depth, mut max_depth, mut inner, .. } = *self;
        let (mut words, mut moved) = (brackets.words(), 32 * self.outer.len());

        for (index, word) in words.as_mut().iter_mut().enumerate() {
            let (start, mut objects) = (64 * index, 0);
            let mut at_top = if depth == 0 { !*word & word.wrapping_sub(1) } else { 0 };
            for place in places(*word) {
                // The lowest three bits are 3 in an opening bracket, and 5 in a closing one.
                let byte = usize::from(text[start + place]);
                let step = 4usize.wrapping_sub(byte & 7);
                inner = inner.rotate_left(step as u32) ^ FLIPS[byte];
                depth = depth.wrapping_add(step);

                if !(1..64).contains(&depth.wrapping_sub(moved)) {
                    if depth == usize::MAX {
                        fault.at(start + place);
                        depth = 0;
                    } else if depth == 0 {
                        at_top |= u64::MAX << place;
                    } else if depth == moved {
                        (inner, moved) = (self.outer.pop().unwrap_or(0).into(), moved - 32);
                    } else {
                        self.outer.push((inner >> 32) as u32);
                        (inner, moved) = (inner & u64::from(u32::MAX), moved + 32);
                    }
                }
                max_depth = max_depth.max(depth);
                objects |= (inner & 1) << place;
            }
            if at_top != 0 {
                let outside = commas.words().as_ref()[index] & at_top;
                places(outside).take(1).for_each(|place| fault.at(start + place));
            }
            *word = objects;
        }
        (self.depth, self.max_depth, self.inner) = (depth, max_depth, inner);

        // As in `Mask::next`, a carry runs from each bracket that leads into an object to the next bracket.
        let (objects, others) = (M::from_words(words), !brackets);
        let before = (objects | others).add(objects, &mut self.in_object) ^ others;
        (objects | (before & others), before)
    }
}
