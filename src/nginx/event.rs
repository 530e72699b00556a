//! Events that belong to no connection, and the signal by which a handler wakes a task.

use std::cell::{Cell, UnsafeCell};
use std::task::{Context, Waker};

use nginx_sys::{ngx_del_timer, ngx_event_t};

use super::log::ErrorLog;

pub fn new(handler: unsafe extern "C" fn(*mut ngx_event_t)) -> UnsafeCell<ngx_event_t> {
    // SAFETY: nginx's events start out as zeros.
    let blank = unsafe { std::mem::zeroed() };
    UnsafeCell::new(ngx_event_t { handler: Some(handler), log: ErrorLog::main().as_ptr(), ..blank })
}

/// The debug log reads a connection's descriptor through `data`, so it must point at something.
pub fn prepare(event: &UnsafeCell<ngx_event_t>) -> *mut ngx_event_t {
    // SAFETY: nothing else refers to the event's fields meanwhile.
    unsafe { (*event.get()).data = event.get().cast() };
    event.get()
}

pub fn disarm(event: &UnsafeCell<ngx_event_t>) {
    // SAFETY: the event is in the timer tree exactly when it says so.
    unsafe {
        if (*event.get()).timer_set() != 0 {
            ngx_del_timer(event.get());
        }
    }
}

/// Holds the waker of the task that waits for an nginx handler.
#[derive(Default)]
pub struct Signal(Cell<Option<Waker>>);

impl Signal {
    pub fn register(&self, cx: &Context) {
        let current = self.0.take().filter(|waker| waker.will_wake(cx.waker()));
        self.0.set(current.or_else(|| Some(cx.waker().clone())));
    }

    pub fn wake(&self) {
        self.0.set(self.0.take().inspect(Waker::wake_by_ref));
    }

    /// Wakes the task and forgets it, so later calls do nothing until a task registers again.
    pub fn wake_once(&self) {
        self.0.take().into_iter().for_each(Waker::wake);
    }
}
