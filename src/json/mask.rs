//! Masks of a block of text, with one bit for each byte. The first byte has the lowest bit.
//!
//! Every processor has masks of 64 bytes, and one with AVX2 has masks of 256. Choosing between them at
//! run time is the only reason for the `unsafe` here, and none of it touches memory.

use std::ops::{BitAnd, BitOr, BitXor, Not};

use wide::i8x16;

/// The size of the largest block.
pub const MAX_BLOCK: usize = 256;

/// Each method must be `#[inline(always)]`, as must all that calls it, to use the chosen instructions.
pub trait Mask:
    Copy + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> + Not<Output = Self>
{
    /// The number of bytes in a block.
    const BLOCK: usize;

    /// The same bits, 64 at a time.
    type Words: AsRef<[u64]> + AsMut<[u64]> + Default;

    fn words(self) -> Self::Words;

    fn from_words(words: Self::Words) -> Self;

    /// Returns a mask for each of the eight bits that a byte has, from the lowest on.
    fn bits(block: &[u8]) -> [Self; 8];

    fn is_empty(self) -> bool;

    // The methods below go on from one block to the next. A `carry` is all that they remember.

    /// Marks the byte after each marked one.
    fn after(self, carry: &mut Carry) -> Self;

    /// Marks the first byte after each marked one that is not `skipped`. No byte may be both.
    #[inline(always)]
    fn next(self, skipped: Self, carry: &mut Carry) -> Self {
        // Each marked bit begins a carry, which runs through the skipped bits and ends in the next one.
        (self | skipped).add(self, carry) & !skipped
    }

    /// Adds two masks as numbers.
    fn add(self, other: Self, carry: &mut Carry) -> Self;

    /// Marks the bytes from the first marked one to just before the second, and so on.
    fn between(self, carry: &mut Carry) -> Self;
}

/// A block of text, as the masks of its eight bits.
pub struct Block<M>([M; 8]);

impl<M: Mask> Block<M> {
    #[inline(always)]
    pub fn new(text: &[u8]) -> Self {
        Self(M::bits(text))
    }

    #[inline(always)]
    pub fn equal(&self, byte: u8) -> M {
        self.like(byte, 0)
    }

    #[inline(always)]
    pub fn any<const N: usize>(&self, bytes: &[u8; N]) -> M {
        let mut marked = M::from_words(M::Words::default());
        for &byte in bytes {
            marked = marked | self.equal(byte);
        }
        marked
    }

    /// Marks the bytes that differ from `byte` only in the `ignored` bits.
    #[inline(always)]
    pub fn like(&self, byte: u8, ignored: u8) -> M {
        let mut marked = !M::from_words(M::Words::default());
        for bit in (0..8).rev() {
            if (ignored >> bit) & 1 == 0 {
                marked = marked & if (byte >> bit) & 1 == 1 { self.0[bit] } else { !self.0[bit] };
            }
        }
        marked
    }
}

/// One bit that a block leaves for the next.
#[derive(Clone, Copy, Default)]
pub struct Carry(pub u32);

impl Carry {
    pub fn is_set(self) -> bool {
        self.0 != 0
    }
}

/// Work that is written once, and compiled for each kind of mask.
pub trait Vectorized {
    type Output;

    fn run<M: Mask>(self) -> Self::Output;
}

/// Runs `work` with the largest masks that this processor has.
#[inline]
pub fn run<W: Vectorized>(work: W) -> W::Output {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
        // SAFETY: the processor has the instructions. All that have BMI2 have BMI1.
        return unsafe { avx2::run(work) };
    }
    run_portable(work)
}

#[inline(never)]
pub fn run_portable<W: Vectorized>(work: W) -> W::Output {
    work.run::<u64>()
}

/// Returns the next block of `text`. A short last block is copied into `spaces`, which pads it.
#[inline(always)]
pub fn first_block<'a, M: Mask>(text: &'a [u8], spaces: &'a mut [u8; MAX_BLOCK]) -> &'a [u8] {
    if text.len() >= M::BLOCK {
        return &text[..M::BLOCK];
    }
    spaces[..text.len()].copy_from_slice(text);
    &spaces[..M::BLOCK]
}

/// Returns the place of each set bit, in order.
#[inline(always)]
pub fn places(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        place
    })
}

/// Sets each bit that has an odd number of set bits at or below it.
#[inline(always)]
fn running_parity(word: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].iter().fold(word, |word, shift| word ^ (word << shift))
}

impl Mask for u64 {
    const BLOCK: usize = 64;

    type Words = [u64; 1];

    #[inline(always)]
    fn words(self) -> [u64; 1] {
        [self]
    }

    #[inline(always)]
    fn from_words([word]: [u64; 1]) -> Self {
        word
    }

    /// `move_mask` gathers the highest bits, and doubling a byte moves the next bit up there.
    #[inline(always)]
    fn bits(block: &[u8]) -> [Self; 8] {
        let (chunks, mut bits) = (bytemuck::pod_read_unaligned::<[i8x16; 4]>(&block[..64]), [0; 8]);
        for (index, mut chunk) in chunks.into_iter().enumerate() {
            for bit in bits.iter_mut().rev() {
                *bit |= (chunk.move_mask() as u64) << (16 * index);
                chunk = chunk + chunk;
            }
        }
        bits
    }

    #[inline(always)]
    fn is_empty(self) -> bool {
        self == 0
    }

    #[inline(always)]
    fn after(self, carry: &mut Carry) -> Self {
        (self << 1) | u64::from(std::mem::replace(&mut carry.0, (self >> 63) as u32))
    }

    #[inline(always)]
    fn add(self, other: Self, carry: &mut Carry) -> Self {
        let sum = u128::from(self) + u128::from(other) + u128::from(carry.0);
        carry.0 = (sum >> 64) as u32;
        sum as u64
    }

    #[inline(always)]
    fn between(self, carry: &mut Carry) -> Self {
        let inside = running_parity(self ^ u64::from(carry.0));
        carry.0 = (inside >> 63) as u32;
        inside
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;
    use std::ops::{BitAnd, BitOr, BitXor, Not};

    use crate::json::mask::{Carry, Mask, Vectorized, running_parity};

    /// Four words. Only `run` names this type, so its methods run only on a processor with AVX2.
    #[derive(Clone, Copy)]
    struct Wide(__m256i);

    /// # Safety
    /// The processor must have these instructions.
    #[target_feature(enable = "avx2,bmi1,bmi2")]
    pub unsafe fn run<W: Vectorized>(work: W) -> W::Output {
        work.run::<Wide>()
    }

    macro_rules! avx2 {
        ($call:expr) => {
            // SAFETY: see `Wide`.
            unsafe { $call }
        };
    }

    macro_rules! operator {
        ($name:ident, $method:ident, $instruction:ident) => {
            impl $name for Wide {
                type Output = Self;

                #[inline(always)]
                fn $method(self, other: Self) -> Self {
                    Self(avx2!($instruction(self.0, other.0)))
                }
            }
        };
    }
    operator!(BitAnd, bitand, _mm256_and_si256);
    operator!(BitOr, bitor, _mm256_or_si256);
    operator!(BitXor, bitxor, _mm256_xor_si256);

    impl Not for Wide {
        type Output = Self;

        #[inline(always)]
        fn not(self) -> Self {
            self ^ Self::from_words([u64::MAX; 4])
        }
    }

    impl Wide {
        /// Returns the highest bit of each word.
        #[inline(always)]
        fn tops(self) -> u32 {
            avx2!(_mm256_movemask_pd(_mm256_castsi256_pd(self.0))) as u32
        }

        /// Makes each word 0 or 1, as one of the four lowest `bits` says.
        #[inline(always)]
        fn spread(bits: u32) -> Self {
            const ALL: [[u64; 4]; 16] = {
                let (mut all, mut bits) = ([[0; 4]; 16], 0);
                while bits < 16 {
                    all[bits as usize] = [bits & 1, (bits >> 1) & 1, (bits >> 2) & 1, bits >> 3];
                    bits += 1;
                }
                all
            };
            Self::from_words(ALL[bits as usize & 15])
        }
    }

    /// Pairs each of the rows `firsts` with the row `DISTANCE` after it. In every byte, the `bits` of the
    /// second row change places with the bits of the first row that are `DISTANCE` higher.
    #[inline(always)]
    fn swap_bits<const DISTANCE: i32>(rows: &mut [Wide; 8], firsts: [usize; 4], bits: u8) {
        for first in firsts {
            let second = first + DISTANCE as usize;
            let moved = Wide(avx2!(_mm256_srli_epi64::<DISTANCE>(rows[first].0)));
            let change = (moved ^ rows[second]) & Wide(bytemuck::cast([bits; 32]));
            rows[first] = rows[first] ^ Wide(avx2!(_mm256_slli_epi64::<DISTANCE>(change.0)));
            rows[second] = rows[second] ^ change;
        }
    }

    impl Mask for Wide {
        const BLOCK: usize = 256;

        type Words = [u64; 4];

        #[inline(always)]
        fn words(self) -> [u64; 4] {
            bytemuck::cast(self.0)
        }

        #[inline(always)]
        fn from_words(words: [u64; 4]) -> Self {
            Self(bytemuck::cast(words))
        }

        /// This transposes the block, as if it were a matrix of 256 rows of 8 bits.
        #[inline(always)]
        fn bits(block: &[u8]) -> [Self; 8] {
            let chunks: [__m128i; 16] = bytemuck::pod_read_unaligned(&block[..256]);
            let mut rows = [Self::from_words([0; 4]); 8];
            for (index, row) in rows.iter_mut().enumerate() {
                row.0 = avx2!(_mm256_set_m128i(chunks[index + 8], chunks[index]));
            }

            // After four perfect shuffles, row `n` has the bytes `n`, `n + 8`, `n + 16` and so on.
            for _ in 0..4 {
                let before = rows;
                for index in 0..4 {
                    let (first, second) = (before[index].0, before[index + 4].0);
                    rows[2 * index].0 = avx2!(_mm256_unpacklo_epi8(first, second));
                    rows[2 * index + 1].0 = avx2!(_mm256_unpackhi_epi8(first, second));
                }
            }

            // Then bit `m` of row `n` changes places with bit `n` of row `m`, in every byte.
            swap_bits::<1>(&mut rows, [0, 2, 4, 6], 0x55);
            swap_bits::<2>(&mut rows, [0, 1, 4, 5], 0x33);
            swap_bits::<4>(&mut rows, [0, 1, 2, 3], 0x0F);
            rows
        }

        #[inline(always)]
        fn is_empty(self) -> bool {
            avx2!(_mm256_testz_si256(self.0, self.0)) != 0
        }

        #[inline(always)]
        fn after(self, carry: &mut Carry) -> Self {
            // The highest bit of each word goes to the next word. That of the last goes to the carry.
            let tops =
                avx2!(_mm256_permute4x64_epi64::<0b10_01_00_11>(_mm256_srli_epi64::<63>(self.0)));
            let first = std::mem::replace(&mut carry.0, avx2!(_mm256_cvtsi256_si32(tops)) as u32);
            let lowest = avx2!(_mm256_insert_epi32::<0>(tops, first as i32));
            Self(avx2!(_mm256_slli_epi64::<1>(self.0))) | Self(lowest)
        }

        /// Adds each word by itself. Then a small sum finds the words that get a carry: one that has
        /// overflowed gives a carry, and one that is full passes it on.
        #[inline(always)]
        fn add(self, other: Self, carry: &mut Carry) -> Self {
            let sums = Self(avx2!(_mm256_add_epi64(self.0, other.0)));
            let overflowed = ((self & other) | ((self | other) & !sums)).tops();
            let full = Self(avx2!(_mm256_cmpeq_epi64(sums.0, _mm256_set1_epi8(-1)))).tops();
            let carries = (((overflowed << 1) | carry.0) + full) ^ full;
            carry.0 = carries >> 4;
            Self(avx2!(_mm256_add_epi64(sums.0, Self::spread(carries).0)))
        }

        #[inline(always)]
        fn between(self, carry: &mut Carry) -> Self {
            let mut inside = self;
            for shift in [1, 2, 4, 8, 16, 32] {
                inside = inside ^ Self(avx2!(_mm256_sll_epi64(inside.0, _mm_cvtsi32_si128(shift))));
            }
            // A word is inverted if it begins inside a range.
            let carries = running_parity(u64::from((inside.tops() << 1) | carry.0)) as u32;
            carry.0 = (carries >> 4) & 1;
            inside ^ Self(avx2!(_mm256_sub_epi64(_mm256_setzero_si256(), Self::spread(carries).0)))
        }
    }
}
