//! Searches and compares ASCII text many bytes at a time. Every head and every JSON body passes here.

pub use wide::u8x16 as Chunk;

/// Returns the place of the first byte from `at` on that `marks` has marked, or else that of the end.
#[inline(always)]
pub fn find(text: &[u8], mut at: usize, marks: impl Fn(Chunk) -> Chunk) -> usize {
    let mask = |bytes: &[u8; 16]| marks(Chunk::new(*bytes)).move_mask() as u32;
    while let Some(bytes) = text.get(at..at + 16) {
        match mask(bytes.try_into().expect("sixteen bytes")) {
            0 => at += 16,
            found => return at + found.trailing_zeros() as usize,
        }
    }

    let left = text.len().saturating_sub(at);
    let found = match text.last_chunk() {
        Some(last) => mask(last) >> (16 - left),
        None => mask(&padded(&text[text.len() - left..])),
    };
    at + (found | (1 << left)).trailing_zeros() as usize
}

#[inline(always)]
fn padded(short: &[u8]) -> [u8; 16] {
    let mut bytes = [0; 16];
    bytes[..short.len()].copy_from_slice(short);
    bytes
}

/// Marks the bytes that are `byte`.
#[inline(always)]
pub fn equal(chunk: Chunk, byte: u8) -> Chunk {
    chunk.cmp_eq(Chunk::splat(byte))
}

/// Marks the bytes from `low` to `high`.
#[inline(always)]
pub fn within(chunk: Chunk, low: u8, high: u8) -> Chunk {
    let offset = chunk - Chunk::splat(low);
    offset.min(Chunk::splat(high - low)).cmp_eq(offset)
}

/// Does what `eq_ignore_ascii_case` does, and is several times faster when `name` is a constant.
#[inline(always)]
pub fn eq_any_case(text: &[u8], name: &[u8]) -> bool {
    let same = |at: usize| {
        let [text, name] = [text, name].map(|it| <[u8; 8]>::try_from(&it[at..at + 8]).unwrap());
        let letters =
            u64::from_ne_bytes(name.map(|byte| u8::from(byte.is_ascii_alphabetic()) << 5));
        (u64::from_ne_bytes(text) ^ u64::from_ne_bytes(name)) & !letters == 0
    };
    text.len() == name.len()
        && match name.len() {
            size @ 8..=16 => same(0) && same(size - 8),
            _ => text.eq_ignore_ascii_case(name),
        }
}

#[test]
fn both_agree_with_the_standard_library() {
    crate::fixtures::for_seeds(5000, |rng| {
        let size = rng.usize(..40);
        let text = Vec::from_iter((0..size).map(|_| rng.u8(..)));
        let (at, low) = (rng.usize(..=size), rng.u8(..240));
        let expected = (at..size).find(|&at| (low..=low + 9).contains(&text[at]));
        assert_eq!(find(&text, at, |it| within(it, low, low + 9)), expected.unwrap_or(size));

        let other = Vec::from_iter(text.iter().map(|byte| byte ^ [0x20, 0, 0, 0][rng.usize(..4)]));
        assert_eq!(eq_any_case(&text, &other), text.eq_ignore_ascii_case(&other));
        assert!(eq_any_case(&text, &text.to_ascii_uppercase()));
    });
}
