//! Frees parsed values. That takes a good part of the time that parsing did, and cannot pause either.

use std::cell::RefCell;
use std::future::poll_fn;
use std::mem::take;
use std::task::{Poll, Waker};

use jaq_json::Val;

use super::threads::Threads;
use crate::memory::Freeing;

/// The most bytes that the worker frees itself in one go.
const ON_WORKER: usize = 4 << 20;

thread_local! {
    static GARBAGE: RefCell<Garbage> = RefCell::default();
}

/// Garbage no longer counts as held. Freeing is quicker than parsing and is queued first, so the
/// next request is not refused because of what the last one left.
#[derive(Default)]
struct Garbage {
    values: Vec<Val>,
    size: usize,
    collector: Option<Waker>,
}

/// Drops `value` later, or at once if `collect_garbage` is not running.
pub fn discard(value: Val, bytes: usize) {
    let _ = GARBAGE.try_with(|garbage| {
        let Garbage { values, size, collector } = &mut *garbage.borrow_mut();
        if let Some(collector) = collector {
            values.push(value);
            *size += bytes;
            collector.wake_by_ref();
        }
    });
}

/// Frees discarded values for as long as the worker runs.
pub async fn collect_garbage(threads: &impl Threads) {
    poll_fn(|cx| {
        let fresh = Garbage { collector: Some(cx.waker().clone()), ..Garbage::default() };
        let Garbage { mut values, size, .. } = GARBAGE.replace(fresh);
        if size > ON_WORKER {
            // What the work returns is dropped on the worker.
            drop(threads.run(move || {
                drop(take(&mut values));
                Freeing(size)
            }));
        }
        Poll::Pending
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;
    use crate::fixtures::ProgramThreads;
    use crate::memory::{grown, has_shrunk};

    #[test]
    fn what_a_thread_frees_after_its_burst_goes_back_to_the_system() {
        let mut collector = pin!(collect_garbage(&ProgramThreads));
        assert!(collector.as_mut().now_or_never().is_none());

        discard(Val::Null, ON_WORKER + 1);
        assert!(grown().now_or_never().is_none());
        assert!(collector.now_or_never().is_none());
        assert!(grown().now_or_never().is_some() && has_shrunk());
    }
}
