//! Events of our own, which belong to no connection.

use std::cell::UnsafeCell;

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
