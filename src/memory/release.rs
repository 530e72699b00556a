//! Gives large blocks back in slices. The kernel takes its time over each page, and one request, or
//! many that end together, may hold hundreds of megabytes.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use super::charge::Charge;
use crate::slices::{self, SLICE};

/// The bytes that are given back in one slice.
const STEP: usize = 2 * 1024 * 1024;

thread_local! {
    static RETIRED: RefCell<Retired> = RefCell::default();
}

/// The blocks that wait to be given back. They still count as held.
#[derive(Default)]
struct Retired {
    /// Each closure frees up to `STEP` bytes of its block, and returns how many it freed.
    blocks: Vec<Box<dyn FnMut() -> usize>>,
    releaser: Option<Waker>,
}

/// Drops `items` later if they are large and `release` is running, and otherwise at once.
#[inline]
pub(super) fn retire<T: 'static>(items: Vec<T>, charge: Charge) {
    if items.capacity() * size_of::<T>() >= SLICE / 2 {
        retire_large(items, charge);
    }
}

fn retire_large<T: 'static>(mut items: Vec<T>, mut charge: Charge) {
    items.clear();
    let shrink = move || {
        let before = items.capacity();
        items.shrink_to(before.saturating_sub(STEP / size_of::<T>()));
        charge.set(items.capacity() * size_of::<T>());
        (before - items.capacity()) * size_of::<T>()
    };

    let _ = RETIRED.try_with(|retired| {
        let Retired { blocks, releaser } = &mut *retired.borrow_mut();
        if let Some(releaser) = releaser {
            blocks.push(Box::new(shrink));
            releaser.wake_by_ref();
        }
    });
}

/// Frees one step now, and returns its size. Returns `None` if nothing is left.
pub(super) fn step() -> Option<usize> {
    RETIRED.with_borrow_mut(|Retired { blocks, .. }| {
        let freed = blocks.last_mut()?();
        if freed == 0 {
            blocks.pop();
        }
        Some(freed)
    })
}

/// Frees retired blocks for as long as the worker runs.
pub async fn release() {
    loop {
        let next = poll_fn(|cx| {
            RETIRED.with_borrow_mut(|retired| retired.releaser = Some(cx.waker().clone()));
            step().map_or(Poll::Pending, Poll::Ready)
        });
        slices::spend(next.await / (STEP / SLICE)).await;
    }
}
