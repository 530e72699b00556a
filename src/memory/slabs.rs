//! A heap for programs that build large values. It never works for long in one call.
//!
//! malloc puts off its work on freed blocks, and then does all of it at once. After millions of blocks
//! that holds the worker for a tenth of a second, and so does giving their pages back. Here each slab
//! has blocks of one size and counts them, so empty slabs can go back to the system one by one.

use std::ops::Range;
use std::ptr;

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE};

pub const SLAB: usize = 256 * 1024;

/// The sizes of blocks rise by 16 bytes up to 256, and then by an eighth of a power of two.
const CLASSES: usize = 16 + 8 * (SLAB.ilog2() as usize - 8);

/// This many empty slabs keep their pages for the next program.
const SPARE: usize = 8;

pub struct Slabs {
    start: *mut u8,
    /// This never grows past its first capacity, since the allocator cannot allocate.
    slabs: Vec<Slab>,
    /// For each class, this has the slab that is tried first.
    current: [usize; CLASSES],
    /// The bytes of the blocks that are in use.
    pub taken: usize,
}

struct Slab {
    class: usize,
    block_size: usize,
    /// The blocks that are in use.
    live: usize,
    /// The bytes from its start that have been cut into blocks.
    cut: usize,
    /// Each free block begins with the address of the next.
    free: *mut u8,
    has_pages: bool,
}

/// Returns the class of a block, and the size of all blocks in that class.
fn classify(size: usize) -> (usize, usize) {
    let power = (size - 1).max(128).ilog2() as usize - 7;
    let steps = size.div_ceil(16 << power);
    (8 * power + steps - 1, steps * (16 << power))
}

impl Slabs {
    /// Reserves addresses for so many bytes. They take no memory until they are used.
    pub fn new(bytes: usize) -> Option<Self> {
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        let slabs = Vec::with_capacity(bytes / SLAB);
        let bytes = slabs.capacity() * SLAB;
        // SAFETY: the mapping is new, and the advice changes none of its contents.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
            libc::madvise(
                Some(start).filter(|&it| it != MAP_FAILED)?,
                bytes,
                libc::MADV_NOHUGEPAGE,
            );
            Some(Self { start: start.cast(), slabs, current: [0; CLASSES], taken: 0 })
        }
    }

    pub fn addresses(&self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.slabs.capacity() * SLAB
    }

    /// Returns a block that is aligned to 16 bytes, unless all slabs are full. `size` is 1 to `SLAB`.
    #[inline]
    pub fn take(&mut self, size: usize) -> Option<*mut u8> {
        let (class, size) = classify(size);
        let fits = |it: &Slab| it.class == class && (!it.free.is_null() || it.cut + size <= SLAB);
        if !self.slabs.get(self.current[class]).is_some_and(fits) {
            self.current[class] = self.find(class, size, fits)?;
        }

        let slab = &mut self.slabs[self.current[class]];
        (slab.live, slab.has_pages, self.taken) = (slab.live + 1, true, self.taken + size);
        if slab.free.is_null() {
            slab.cut += size;
            return Some(self.start.wrapping_add(self.current[class] * SLAB + slab.cut - size));
        }
        // SAFETY: `give_back` wrote this.
        let next = unsafe { slab.free.cast::<*mut u8>().read() };
        Some(std::mem::replace(&mut slab.free, next))
    }

    /// Finds the next slab that `fits`, or else makes one for the class.
    #[cold]
    fn find(
        &mut self,
        class: usize,
        block_size: usize,
        fits: impl Fn(&Slab) -> bool,
    ) -> Option<usize> {
        let from = self.current[class];
        let mut round = (from..self.slabs.len()).chain(0..from);
        if let Some(found) = round.find(|&it| self.slabs[it].live > 0 && fits(&self.slabs[it])) {
            return Some(found);
        }
        let new =
            Slab { class, block_size, live: 0, cut: 0, free: ptr::null_mut(), has_pages: true };
        if let Some(empty) = self.slabs.iter().position(|it| it.live == 0) {
            self.slabs[empty] = new;
            return Some(empty);
        }
        (self.slabs.len() < self.slabs.capacity()).then(|| {
            self.slabs.push(new);
            self.slabs.len() - 1
        })
    }

    /// # Safety
    /// `block` must have come from `take`, and be free.
    #[inline]
    pub unsafe fn give_back(&mut self, block: *mut u8) {
        let number = (block.addr() - self.start.addr()) / SLAB;
        let slab = &mut self.slabs[number];
        // SAFETY: the caller's promise; every block is large and aligned enough for an address.
        unsafe { block.cast::<*mut u8>().write(slab.free) };
        (slab.free, slab.live, self.current[slab.class]) = (block, slab.live - 1, number);
        self.taken -= slab.block_size;
    }

    /// Gives the pages of one empty slab back to the system. Returns whether there was one to spare.
    pub fn release_one(&mut self) -> bool {
        let mut empty =
            self.slabs.iter_mut().enumerate().filter(|it| it.1.live == 0 && it.1.has_pages);
        let Some((number, slab)) = empty.nth(SPARE) else { return false };
        (slab.cut, slab.free, slab.has_pages) = (0, ptr::null_mut(), false);
        // SAFETY: the slab lies in the mapping, and none of its blocks is in use.
        unsafe { libc::madvise(self.start.add(number * SLAB).cast(), SLAB, libc::MADV_DONTNEED) };
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::for_seeds;

    #[test]
    fn each_size_has_a_class_that_wastes_little() {
        let mut sizes = [0; CLASSES];
        for size in 1..=SLAB {
            let (class, own) = classify(size);
            assert!(size <= own && own <= size + 15.max(size / 8) && own % 16 == 0, "{size}");
            assert!([0, own].contains(&std::mem::replace(&mut sizes[class], own)), "{size}");
        }
    }

    #[test]
    fn blocks_keep_their_bytes_and_empty_slabs_are_released() {
        let mut slabs = Slabs::new(40 * SLAB).unwrap();
        for_seeds(10, |rng| {
            let sizes = [100, 1000, 10_000, SLAB / 2].map(|most| rng.usize(1..most));
            let mut blocks = Vec::<&mut [u8]>::new();
            let free = |slabs: &mut Slabs, block: &mut [u8]| {
                assert!(block == vec![block[0]; block.len()]);
                // SAFETY: it came from `take`, and has left the list.
                unsafe { slabs.give_back(block.as_mut_ptr()) };
            };

            loop {
                let size = rng.choice(sizes).unwrap();
                let Some(block) = slabs.take(size) else { break };
                // SAFETY: the block has this size.
                blocks.push(unsafe { std::slice::from_raw_parts_mut(block, size) });
                blocks.last_mut().unwrap().fill(rng.u8(1..));
                if rng.u8(..3) == 0 {
                    free(&mut slabs, blocks.swap_remove(rng.usize(..blocks.len())));
                    slabs.release_one();
                }
            }
            assert!(blocks.iter().map(|it| it.len()).sum::<usize>() > 24 * SLAB);

            blocks.into_iter().for_each(|block| free(&mut slabs, block));
            assert_eq!(slabs.taken, 0);
            assert_eq!((0..).take_while(|_| slabs.release_one()).count(), 40 - SPARE);
        });
    }
}
