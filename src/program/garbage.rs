//! Frees parsed values. That takes a good part of the time that parsing did, and cannot pause either.

use std::cell::RefCell;
use std::future::poll_fn;
use std::mem::take;
use std::task::{Poll, Waker};

use jaq_json::Val;

use super::threads::Threads;
use crate::memory::Charge;

/// The most that the worker frees itself in one go.
const ON_WORKER: usize = 4 << 20;

thread_local! {
    static GARBAGE: RefCell<Garbage> = RefCell::default();
}

#[derive(Default)]
struct Garbage {
    values: Vec<Val>,
    charges: Vec<Charge>,
    collector: Option<Waker>,
}

/// Drops `value` later, or at once if `collect_garbage` is not running.
pub fn discard(value: Val, charge: Charge) {
    let _ = GARBAGE.try_with(|garbage| {
        let Garbage { values, charges, collector } = &mut *garbage.borrow_mut();
        if let Some(collector) = collector {
            values.push(value);
            charges.push(charge);
            collector.wake_by_ref();
        }
    });
}

/// Never ends.
pub async fn collect_garbage(threads: &impl Threads) {
    poll_fn(|cx| {
        let fresh = Garbage { collector: Some(cx.waker().clone()), ..Garbage::default() };
        let Garbage { mut values, charges, .. } = GARBAGE.replace(fresh);

        if charges.iter().map(Charge::size).sum::<usize>() > ON_WORKER {
            drop(threads.run(move || {
                let _held_until_then = &charges;
                drop(take(&mut values));
            }));
        }
        Poll::Pending
    })
    .await
}
