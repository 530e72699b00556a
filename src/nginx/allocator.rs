//! The module's allocator: malloc, except that each large block is mapped by itself.
//!
//! malloc begins that way too, but after the first such block is freed it puts the next on its heap.
//! There they are copied to grow, and stay resident after a burst. `mallopt` would change that for
//! all of nginx.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;
use std::ptr;

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, MREMAP_MAYMOVE, PROT_READ, PROT_WRITE};

const LARGE: usize = 128 * 1024;
const SMALLEST_PAGE: usize = 4096;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

struct Allocator;

fn is_mapped(layout: Layout) -> bool {
    layout.size() >= LARGE && layout.align() <= SMALLEST_PAGE
}

fn or_null(mapping: *mut c_void) -> *mut u8 {
    if mapping == MAP_FAILED { ptr::null_mut() } else { mapping.cast() }
}

// SAFETY: a block's layout says which of the two it came from, and a mapping is aligned to a page.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (access, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
        // SAFETY: the caller's promises are those that `System` asks, here and below.
        unsafe {
            match is_mapped(layout) {
                true => or_null(libc::mmap(ptr::null_mut(), layout.size(), access, flags, -1, 0)),
                false => System.alloc(layout),
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe {
            match is_mapped(layout) {
                true => _ = libc::munmap(block.cast(), layout.size()),
                false => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above; both blocks have the bytes that are copied.
        unsafe {
            let new = Layout::from_size_align_unchecked(size, old.align());
            match (is_mapped(old), is_mapped(new)) {
                (false, false) => System.realloc(block, old, size),
                (true, true) => {
                    or_null(libc::mremap(block.cast(), old.size(), size, MREMAP_MAYMOVE))
                }
                _ => {
                    let moved = self.alloc(new);
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, old.size().min(size));
                        self.dealloc(block, old);
                    }
                    moved
                }
            }
        }
    }
}

/// Gives the free pages of malloc's heap back to the system. musl does so by itself.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0)
    };
}
