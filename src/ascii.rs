//! Searches and compares ASCII text many bytes at a time. Every head and every JSON body passes here.

pub use wide::u8x16 as Chunk;

/// Returns the place of the first byte from `at` on that `marks` has marked, or else that of the end.
#[inline(always)]
pub fn find(text: &[u8], at: usize, marks: impl Fn(Chunk) -> Chunk) -> usize {
    let mask = |bytes: [u8; 16]| marks(Chunk::new(bytes)).move_mask() as u32;
    let Some(mut rest) = text.get(at..) else { return at };
    while let Some((&bytes, more)) = rest.split_first_chunk() {
        match mask(bytes) {
            0 => rest = more,
            found => return text.len() - rest.len() + found.trailing_zeros() as usize,
        }
    }

    let found = match text.last_chunk() {
        Some(&last) => mask(last) >> (16 - rest.len()),
        None => {
            let mut padded = [0; 16];
            padded[..rest.len()].copy_from_slice(rest);
            mask(padded)
        }
    };
    text.len() - rest.len() + (found | (1 << rest.len())).trailing_zeros() as usize
}

/// Whether `marks` marks any byte. Only the top bit of a mark counts, so a chunk itself marks the
/// bytes that are not ASCII.
#[inline(always)]
pub fn any(text: &[u8], marks: impl Fn(Chunk) -> Chunk) -> bool {
    let Some(last) = text.last_chunk() else { return find(text, 0, marks) < text.len() };
    let chunks = text.chunks_exact(16).map(|it| Chunk::new(it.try_into().expect("it is exact")));
    chunks.fold(marks(Chunk::new(*last)), |all, chunk| all | marks(chunk)).move_mask() != 0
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
fn all_agree_with_the_standard_library() {
    crate::fixtures::for_seeds(5000, |rng| {
        let size = rng.usize(..40);
        let text = Vec::from_iter((0..size).map(|_| rng.u8(..)));
        let (at, low) = (rng.usize(..=size), rng.u8(..240));
        let expected = (at..size).find(|&at| (low..=low + 9).contains(&text[at]));
        assert_eq!(find(&text, at, |it| within(it, low, low + 9)), expected.unwrap_or(size));

        assert_eq!(any(&text[at..], |it| within(it, low, low + 9)), expected.is_some());

        let other = Vec::from_iter(text.iter().map(|byte| byte ^ [0x20, 0, 0, 0][rng.usize(..4)]));
        assert_eq!(eq_any_case(&text, &other), text.eq_ignore_ascii_case(&other));
        assert!(eq_any_case(&text, &text.to_ascii_uppercase()));
    });
}
