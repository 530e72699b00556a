//! Cuts long work into slices, between which the worker serves others.
//!
//! There is one count for the worker, so many small pieces of work make a slice too.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Context, Poll};

/// The bytes that are read, checked or written in one go. Other work counts as the bytes that take
/// as long.
pub const SLICE: usize = 256 * 1024;

thread_local! {
    static SPENT: Cell<usize> = const { Cell::new(0) };
    static ENDED: Cell<usize> = const { Cell::new(0) };
}

/// Counts work that costs `bytes`, and pauses if that completes a slice.
pub fn spend(bytes: usize) -> impl Future<Output = ()> {
    let mut due = completes_slice(bytes);
    poll_fn(move |cx| if std::mem::take(&mut due) { pause(cx) } else { Poll::Ready(()) })
}

/// Works like `spend`, but ignores small work, so that small tasks start and end in order.
#[inline]
pub fn spend_if_large(bytes: usize) -> impl Future<Output = ()> {
    let mut due = bytes >= SLICE / 16 && completes_slice(bytes.min(SLICE));
    poll_fn(move |cx| if std::mem::take(&mut due) { pause(cx) } else { Poll::Ready(()) })
}

/// Works like `spend`, for a loop that is polled by hand.
pub fn poll_spend(cx: &Context, bytes: usize) -> Poll<()> {
    if completes_slice(bytes) { pause(cx) } else { Poll::Ready(()) }
}

/// Counts work at a point that cannot pause. The next `spend` makes up for it.
pub fn add(bytes: usize) {
    SPENT.set(SPENT.get() + bytes);
}

/// Returns the number of pauses so far. A loop that polls many futures must stop when it rises.
pub fn ended() -> usize {
    ENDED.get()
}

/// This is not inlined, or its callers would look up the thread's variables on every path.
#[inline(never)]
fn completes_slice(bytes: usize) -> bool {
    let spent = SPENT.get() + bytes;
    SPENT.set(if spent < SLICE { spent } else { 0 });
    spent >= SLICE
}

#[cold]
fn pause(cx: &Context) -> Poll<()> {
    ENDED.set(ENDED.get().wrapping_add(1));
    cx.waker().wake_by_ref();
    Poll::Pending
}
