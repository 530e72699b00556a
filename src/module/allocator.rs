//! Keeps some freed memory at hand while fan-outs run.
//!
//! A task makes some ten allocations, hyper's of up to 32 KiB, and tasks come in bursts. glibc
//! keeps seven freed blocks of each size up to 1 KiB, and is slow to merge and split the rest.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::{self, NonNull};

/// What malloc gives.
const ALIGN: usize = 16;
const LARGEST: usize = 32 << 10;
/// A list takes no more blocks once it has this many bytes.
const KEPT: usize = 256 << 10;
/// Lists for each doubling of the size.
const STEPS: usize = 8;
const LISTS: usize = class(LARGEST).0 + 1;

// AddressSanitizer must see every free().
#[cfg_attr(not(debug_assertions), global_allocator)]
#[cfg_attr(debug_assertions, expect(dead_code))]
static ALLOCATOR: Allocator = Allocator;

struct Allocator;

struct Store {
    leases: Cell<usize>,
    lists: [List; LISTS],
}

struct List {
    /// A freed block, which begins with a pointer to the next.
    first: Cell<*mut u8>,
    count: Cell<usize>,
    size: Cell<usize>,
}

thread_local! {
    static STORE: Store =
        const { Store { leases: Cell::new(0), lists: [const { List::new() }; LISTS] } };
}

/// Freed memory is kept while a thread has one of these, and goes back to malloc with the last.
pub struct Lease(());

impl Lease {
    pub fn take() -> Self {
        STORE.with(|store| store.leases.set(store.leases.get() + 1));
        Self(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        STORE.with(|store| {
            store.leases.set(store.leases.get() - 1);
            if store.leases.get() == 0 {
                store.lists.iter().for_each(List::clear);
            }
        });
    }
}

impl List {
    const fn new() -> Self {
        Self { first: Cell::new(ptr::null_mut()), count: Cell::new(0), size: Cell::new(0) }
    }

    fn pop(&self) -> Option<*mut u8> {
        let block = NonNull::new(self.first.get())?;
        // SAFETY: `dealloc` wrote the link, and nobody has had the block since.
        self.first.set(unsafe { block.cast().read() });
        self.count.set(self.count.get() - 1);
        Some(block.as_ptr())
    }

    fn clear(&self) {
        while let Some(block) = self.pop() {
            // SAFETY: the system gave the block, with this layout.
            unsafe {
                System.dealloc(block, Layout::from_size_align_unchecked(self.size.get(), ALIGN));
            }
        }
    }
}

/// The list for a size, and the size of that list's blocks.
const fn class(size: usize) -> (usize, usize) {
    let doublings = (((size - 1) / (ALIGN * STEPS)) | 1).ilog2() as usize;
    let step = ALIGN << doublings;
    let steps = size.div_ceil(step);
    (doublings * STEPS + steps - 1, steps * step)
}

/// The list for a layout, if it has one, and what to ask of the system for it.
fn place(layout: Layout) -> (Option<usize>, Layout) {
    if layout.size() > LARGEST || layout.align() > ALIGN {
        return (None, layout);
    }
    let (list, size) = class(layout.size());
    // SAFETY: the alignment is a power of two, and the size is small.
    (Some(list), unsafe { Layout::from_size_align_unchecked(size, ALIGN) })
}

// SAFETY: every block comes from the system and may go back to it, from any thread, with the layout
// that `place` gives, which has room for a pointer. Nothing here unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (list, layout) = place(layout);
        // SAFETY: the size is not zero.
        STORE
            .with(|store| store.lists[list?].pop())
            .unwrap_or_else(|| unsafe { System.alloc(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (list, layout) = place(layout);
        // SAFETY: the caller is done with the block.
        STORE.with(|store| unsafe {
            match list.filter(|_| store.leases.get() > 0).map(|list| &store.lists[list]) {
                Some(list) if list.count.get() * layout.size() < KEPT => {
                    block.cast::<*mut u8>().write(list.first.replace(block));
                    list.count.set(list.count.get() + 1);
                    list.size.set(layout.size());
                }
                _ => System.dealloc(block, layout),
            }
        })
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that `old` has `layout`, and that `size` makes a valid one.
        unsafe {
            let wanted = Layout::from_size_align_unchecked(size, layout.align());
            if place(layout).0.or(place(wanted).0).is_none() {
                return System.realloc(old, layout, size);
            }
            let new = self.alloc(wanted);
            if !new.is_null() {
                new.copy_from_nonoverlapping(old, layout.size().min(size));
                self.dealloc(old, layout);
            }
            new
        }
    }
}

// `class` gives each size a block that holds it, and each list blocks of one size.
const _: () = {
    let mut size = 1;
    while size < LARGEST {
        let ((list, block), (next_list, next_block)) = (class(size), class(size + 1));
        assert!(block >= size && block % ALIGN == 0);
        assert!(next_list == list + (next_block != block) as usize);
        size += 1;
    }
};
