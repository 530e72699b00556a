//! Memory for hyper's buffers.
//!
//! For each exchange hyper takes two or three 8 KiB buffers and two tables of 32 KiB, and uses a
//! few hundred bytes of each. malloc is slow at these sizes, and the headers that it writes between
//! them make their pages resident. So they come from free lists of whole pages instead, which stay
//! as large as they have ever been.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

const SIZES: [usize; 2] = [8 << 10, 32 << 10];
const PAGE: usize = 4096;
/// What is taken from the system at a time.
const SLAB: usize = 1 << 20;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

struct Allocator;

struct Class {
    /// A freed buffer, which begins with a pointer to the next.
    free: Cell<*mut u8>,
    /// The part of the last slab that has never been handed out.
    fresh: Cell<(*mut u8, usize)>,
}

thread_local! {
    static CLASSES: [Class; SIZES.len()] = const {
        [const { Class { free: Cell::new(ptr::null_mut()), fresh: Cell::new((ptr::null_mut(), 0)) } }; SIZES.len()]
    };
}

fn class_of(size: usize, align: usize) -> Option<usize> {
    SIZES.iter().position(|&own| own == size && align <= PAGE)
}

impl Class {
    fn take(&self, size: usize) -> *mut u8 {
        let free = self.free.get();
        if !free.is_null() {
            // SAFETY: `dealloc` wrote the link, and nobody has had the buffer since.
            self.free.set(unsafe { free.cast::<*mut u8>().read() });
            return free;
        }

        let (mut buffer, mut left) = self.fresh.get();
        if left == 0 {
            // SAFETY: the size is not zero, and the alignment is a power of two that divides it.
            buffer = unsafe { System.alloc(Layout::from_size_align_unchecked(SLAB, PAGE)) };
            left = SLAB;
        }
        if !buffer.is_null() {
            self.fresh.set((buffer.wrapping_add(size), left - size));
        }
        buffer
    }
}

// SAFETY: a layout decides by itself who serves it, so memory returns to where it came from. Slabs
// are never freed, so a buffer may join any thread's list. Nothing here unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match class_of(layout.size(), layout.align()) {
            Some(class) => CLASSES.with(|classes| classes[class].take(layout.size())),
            // SAFETY: the caller's promises are the same ones.
            None => unsafe { System.alloc(layout) },
        }
    }

    unsafe fn dealloc(&self, buffer: *mut u8, layout: Layout) {
        // SAFETY: the caller is done with the buffer, which is aligned to a page if it is ours.
        unsafe {
            match class_of(layout.size(), layout.align()) {
                Some(class) => CLASSES.with(|classes| {
                    buffer.cast::<*mut u8>().write(classes[class].free.replace(buffer));
                }),
                None => System.dealloc(buffer, layout),
            }
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let align = layout.align();
        // SAFETY: the caller promises that `old` has `layout`, and that `size` makes a valid one.
        unsafe {
            if class_of(layout.size(), align).or(class_of(size, align)).is_none() {
                return System.realloc(old, layout, size);
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, align));
            if !new.is_null() {
                new.copy_from_nonoverlapping(old, layout.size().min(size));
                self.dealloc(old, layout);
            }
            new
        }
    }
}
