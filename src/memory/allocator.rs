//! The module's allocator: malloc, except that each large block is mapped by itself, that the worker
//! keeps small ones for the next use, and that a program which builds much uses `slabs`.
//!
//! malloc begins with mapping too, but after the first such block is freed it puts the next on its
//! heap. There they are copied to grow, and stay resident after a burst. It also keeps small blocks,
//! but seven of each size, where a fan-out frees thousands at once. `mallopt` and glibc's tunables
//! would change these for all of nginx.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, UnsafeCell};
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, MREMAP_MAYMOVE, PROT_READ, PROT_WRITE};

use super::charge;
use super::slabs::{SLAB, Slabs};
use crate::slices;

const LARGE: usize = 128 * 1024;
const SMALLEST_PAGE: usize = 4096;

/// Small blocks have one of these many sizes, 24, 40, 56 and so on, which malloc does not round up.
const CLASSES: usize = 176;

/// The bytes that are kept of each size: many of the smallest 32, which tasks and programs use, and a few of
/// the others, which are for a job's future and a request's head.
const KEPT: [usize; 2] = [128 * 1024, 16 * 1024];

/// Only the thread that `OWNER` names uses the lists. In a shared library, a thread-local variable
/// would cost more than the rest of an allocation.
struct Cache([FreeList; CLASSES]);

// SAFETY: `list` hands the lists to one thread alone.
unsafe impl Sync for Cache {}

static CACHE: Cache =
    Cache([const { FreeList { first: Cell::new(ptr::null_mut()), room: Cell::new(0) } }; CLASSES]);
static OWNER: AtomicUsize = AtomicUsize::new(0);

fn thread() -> usize {
    // SAFETY: it cannot fail.
    unsafe { libc::pthread_self() as usize }
}

#[inline(always)]
fn list(class: usize) -> Option<&'static FreeList> {
    (OWNER.load(Relaxed) == thread()).then(|| &CACHE.0[class])
}

/// Only the thread that `worker` names uses `slabs`. It takes blocks from there while `OWNER` is unset.
struct SlabHeap {
    worker: AtomicUsize,
    slabs: UnsafeCell<Option<Slabs>>,
    /// The first address of the slabs, and their length.
    addresses: [AtomicUsize; 2],
    /// The blocks that other threads have freed. Each begins with the address of the next.
    returned: AtomicPtr<u8>,
}

// SAFETY: `with` hands the slabs to one thread alone.
unsafe impl Sync for SlabHeap {}

static HEAP: SlabHeap = SlabHeap {
    worker: AtomicUsize::new(0),
    slabs: UnsafeCell::new(None),
    addresses: [const { AtomicUsize::new(0) }; 2],
    returned: AtomicPtr::new(ptr::null_mut()),
};

impl SlabHeap {
    /// `work` must not allocate.
    #[inline]
    fn with<T>(&self, work: impl FnOnce(&mut Slabs) -> T) -> Option<T> {
        let slabs = (self.worker.load(Relaxed) == thread()).then_some(self.slabs.get())?;
        // SAFETY: no other thread gets here, and this one does not until `work` has returned.
        unsafe { &mut *slabs }.as_mut().map(work)
    }

    #[inline]
    fn has(&self, block: *mut u8) -> bool {
        let length = self.addresses[1].load(Acquire);
        block.addr().wrapping_sub(self.addresses[0].load(Relaxed)) < length
    }

    /// # Safety
    /// `block` must be free, and from the slabs.
    #[inline]
    unsafe fn give_back(&self, block: *mut u8) {
        // SAFETY: the caller's promise; every block is large and aligned enough for an address.
        unsafe {
            if self.with(|slabs| slabs.give_back(block)).is_none() {
                let link = |next| {
                    block.cast::<*mut u8>().write(next);
                    Some(block)
                };
                let _ = self.returned.fetch_update(Release, Relaxed, link);
            }
        }
    }
}

/// Runs `work` with its small blocks in slabs. On any thread but the worker's, it uses malloc.
pub fn in_slabs<T>(work: impl FnOnce() -> T) -> T {
    let worker = thread();
    if OWNER.load(Relaxed) != worker || cfg!(feature = "plain-malloc") {
        return work();
    }
    if HEAP.worker.load(Relaxed) == 0 {
        // The addresses are enough for twice the limit, since slabs may be half empty.
        let slabs = Slabs::new(2 * charge::limit().min(usize::MAX >> 28));
        let addresses = slabs.as_ref().map_or(0..0, Slabs::addresses);
        // SAFETY: nothing uses the slabs until they have a worker.
        unsafe { HEAP.slabs.get().write(slabs) };
        HEAP.addresses[0].store(addresses.start, Relaxed);
        HEAP.addresses[1].store(addresses.len(), Release);
        HEAP.worker.store(worker, Relaxed);
    }
    OWNER.store(0, Relaxed);
    let output = work();
    OWNER.store(worker, Relaxed);
    output
}

/// Gives the pages of the empty slabs back to the system, in slices.
pub async fn release_slabs() {
    let release_one = |slabs: &mut Slabs| {
        let mut next = HEAP.returned.swap(ptr::null_mut(), Acquire);
        while !next.is_null() {
            // SAFETY: `SlabHeap::give_back` has linked these free blocks.
            unsafe {
                let block = next;
                next = block.cast::<*mut u8>().read();
                slabs.give_back(block);
            }
        }
        slabs.release_one()
    };
    while HEAP.with(release_one) == Some(true) {
        slices::spend(SLAB / 8).await;
    }
}

thread_local! {
    static TAKEN: Cell<isize> = const { Cell::new(0) };
}

/// Returns the bytes that this thread has taken from the system and the slabs, less those that it has given back.
/// Blocks that go to and from the lists are not counted, so that they cost nothing more.
pub fn taken() -> isize {
    TAKEN.get().wrapping_add_unsigned(HEAP.with(|slabs| slabs.taken).unwrap_or(0))
}

/// Counts a block of the system's, with what malloc adds to it.
#[inline(never)]
fn count(sign: isize, layout: Layout) {
    TAKEN.set(TAKEN.get().wrapping_add(sign * (layout.size() as isize).saturating_add(8)));
}

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

struct Allocator;

fn is_mapped(layout: Layout) -> bool {
    layout.size() >= LARGE && layout.align() <= SMALLEST_PAGE
}

/// Free blocks of one size, each of which begins with the address of the next.
struct FreeList {
    first: Cell<*mut u8>,
    /// How many more blocks it takes.
    room: Cell<usize>,
}

impl FreeList {
    fn pop(&self) -> Option<*mut u8> {
        let block = Some(self.first.get()).filter(|block| !block.is_null())?;
        // SAFETY: `push` wrote this.
        self.first.set(unsafe { block.cast::<*mut u8>().read() });
        self.room.set(self.room.get() + 1);
        Some(block)
    }

    /// # Safety
    /// `block` must be free, and of this list's size.
    unsafe fn push(&self, block: *mut u8) -> bool {
        let Some(room) = self.room.get().checked_sub(1) else { return false };
        self.room.set(room);
        // SAFETY: the caller's promise; every small block is large and aligned enough for an address.
        unsafe { block.cast::<*mut u8>().write(self.first.replace(block)) };
        true
    }
}

fn class_of(layout: Layout) -> Option<usize> {
    let class = layout.size().saturating_sub(9) / 16;
    // A sanitizer must see each block come and go, at its own size.
    (class < CLASSES && layout.align() <= 16 && !cfg!(feature = "plain-malloc")).then_some(class)
}

fn layout_of(class: usize) -> Layout {
    // SAFETY: the size is small, and the alignment a power of two.
    unsafe { Layout::from_size_align_unchecked(24 + 16 * class, 16) }
}

fn or_null(mapping: *mut c_void) -> *mut u8 {
    if mapping == MAP_FAILED { ptr::null_mut() } else { mapping.cast() }
}

/// # Safety
/// As for `GlobalAlloc::alloc`.
#[inline(never)]
unsafe fn take(layout: Layout) -> *mut u8 {
    let (access, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    if OWNER.load(Relaxed) == 0 && layout.size() < LARGE && layout.align() <= 16 {
        if let Some(block) = HEAP.with(|slabs| slabs.take(layout.size())).flatten() {
            return block;
        }
    }
    count(1, layout);
    // SAFETY: the caller's promises are those that `System` asks.
    unsafe {
        match is_mapped(layout) {
            true => or_null(libc::mmap(ptr::null_mut(), layout.size(), access, flags, -1, 0)),
            false => System.alloc(layout),
        }
    }
}

/// # Safety
/// `block` must have come from `take`, with this layout.
#[inline(never)]
unsafe fn give_back(block: *mut u8, layout: Layout) {
    // SAFETY: the caller's promise.
    unsafe {
        if HEAP.has(block) {
            return HEAP.give_back(block);
        }
        count(-1, layout);
        match is_mapped(layout) {
            true => _ = libc::munmap(block.cast(), layout.size()),
            false => System.dealloc(block, layout),
        }
    }
}

// SAFETY: a block's layout and address say where it came from, and a mapping is aligned to a page.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` asks, here and below.
        unsafe {
            match class_of(layout) {
                Some(class) => {
                    list(class).and_then(FreeList::pop).unwrap_or_else(|| take(layout_of(class)))
                }
                None => take(layout),
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe {
            match class_of(layout) {
                Some(class) if list(class).is_some_and(|it| it.push(block)) => {}
                Some(class) => give_back(block, layout_of(class)),
                None => give_back(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above; both blocks have the bytes that are copied.
        unsafe {
            let new = Layout::from_size_align_unchecked(size, old.align());
            let is_small = class_of(old).or(class_of(new)).is_some();
            if is_small || is_mapped(old) != is_mapped(new) || HEAP.has(block) {
                let moved = self.alloc(new);
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, old.size().min(size));
                    self.dealloc(block, old);
                }
                return moved;
            }

            count(-1, old);
            count(1, new);
            match is_mapped(old) {
                true => or_null(libc::mremap(block.cast(), old.size(), size, MREMAP_MAYMOVE)),
                false => System.realloc(block, old, size),
            }
        }
    }
}

/// Has this thread keep small blocks, and frees those that it has kept so far. They lie all over the
/// heap, and would hold on to its pages. Only the first thread that calls this keeps any.
pub fn reset_cache() {
    let _ = OWNER.compare_exchange(0, thread(), Relaxed, Relaxed);
    for (list, layout) in (0..CLASSES).filter_map(|class| Some((list(class)?, layout_of(class)))) {
        // SAFETY: the list's blocks are free, and came from `take` with this layout.
        std::iter::from_fn(|| list.pop()).for_each(|block| unsafe { give_back(block, layout) });
        list.room.set(KEPT[usize::from(layout.size() > 520)] / layout.size());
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
