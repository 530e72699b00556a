//! Searches and compares ASCII text many bytes at a time. Every head and every JSON body passes here.

use wide::{CmpEq, CmpLt};

/// Sixteen bytes, or a mark for each of sixteen bytes. They compare as signed numbers.
pub type Chunk = wide::i8x16;

/// Returns the place of the first byte from `at` on that `marks` has marked, or else that of the end.
#[inline(always)]
pub fn find(text: &[u8], at: usize, marks: impl Fn(Chunk) -> Chunk) -> usize {
    let mask = |bytes: [u8; 16]| marks(bytemuck::cast(bytes)).move_mask() as u32;
    let Some(mut rest) = text.get(at..) else { return at };
    while let Some((&bytes, more)) = rest.split_first_chunk() {
        match mask(bytes) {
            0 => rest = more,
            found => return text.len() - rest.len() + found.trailing_zeros() as usize,
        }
    }

    let found = match text.last_chunk() {
        Some(&last) => mask(last) >> (16 - rest.len()),
        None => mask(padded(rest).to_le_bytes()),
    };
    text.len() - rest.len() + (found | (1 << rest.len())).trailing_zeros() as usize
}

/// Returns fewer than sixteen bytes as a number. Its two loads overlap, which is cheaper than a copy.
#[inline(never)]
fn padded(short: &[u8]) -> u128 {
    if let (Some(&first), Some(&last)) = (short.first_chunk(), short.last_chunk()) {
        let [first, last] = [u64::from_le_bytes(first), u64::from_le_bytes(last)];
        u128::from(first) | (u128::from(last) << (8 * (short.len() - 8)))
    } else {
        short.iter().rev().fold(0, |all, &byte| (all << 8) | u64::from(byte)).into()
    }
}

#[inline(always)]
pub fn each(byte: u8) -> Chunk {
    Chunk::splat(byte as i8)
}

/// Marks the bytes that are `byte`.
#[inline(always)]
pub fn equal(chunk: Chunk, byte: u8) -> Chunk {
    chunk.cmp_eq(each(byte))
}

/// Marks the bytes from `low` up to `high`. The range may wrap around, from 255 to 0.
#[inline(always)]
pub fn within(chunk: Chunk, low: u8, high: u8) -> Chunk {
    (chunk - each(low ^ 0x80)).cmp_lt(each((high.wrapping_sub(low) + 1) ^ 0x80))
}

/// Does what `eq_ignore_ascii_case` does, and is several times faster when `name` is a constant.
#[inline(always)]
pub fn eq_any_case(text: &[u8], name: &[u8]) -> bool {
    text.len() == name.len()
        && match (text.first_chunk(), name.first_chunk(), text.last_chunk(), name.last_chunk()) {
            (Some(a), Some(b), Some(c), Some(d)) if name.len() <= 16 => same(a, b) && same(c, d),
            _ => text.eq_ignore_ascii_case(name),
        }
}

/// Whether the two differ at most in the bit that gives each letter of `name` its case.
#[inline(always)]
fn same(text: &[u8; 8], name: &[u8; 8]) -> bool {
    const EACH: u64 = u64::MAX / 255;
    let (text, name) = (u64::from_ne_bytes(*text), u64::from_ne_bytes(*name));
    let lower = (name | (EACH * 0x20)) & (EACH * 0x7F);
    // Adding 0x1F sets the top bit from `a` on, and adding 5 sets it after `z`.
    let letters = (lower + EACH * 0x1F) & !(lower + EACH * 5) & !name & (EACH * 0x80);
    (text ^ name) & !(letters >> 2) == 0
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
