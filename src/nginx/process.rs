//! The worker process, and the stages of its end.

use std::cell::Cell;
use std::ptr;

use nginx_sys::{
    ngx_connection_t, ngx_event_t, ngx_free_connection, ngx_get_connection, ngx_pid,
    ngx_process_slot,
};

use super::driver;
use super::log::ErrorLog;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Serving,
    /// Told to exit once its work is done.
    Exiting,
    /// `worker_shutdown_timeout` has expired.
    Overdue,
    /// The event loop has ended.
    Gone,
}

thread_local! {
    static STAGE: Cell<Stage> = const { Cell::new(Stage::Serving) };
    static WATCHER: Cell<*mut ngx_connection_t> = const { Cell::new(ptr::null_mut()) };
}

/// Every task is polled when this changes.
pub fn stage() -> Stage {
    STAGE.get()
}

/// Starts following the stages. nginx announces them only to connections, so this takes one: an idle
/// one with no socket. False if there is none.
pub fn watch() -> bool {
    // SAFETY: the event module has set the connections up before any other module's turn. With the
    // poll method nginx files the connection under descriptor 0, which it never polls.
    unsafe {
        let c = ngx_get_connection(0, ErrorLog::main().as_ptr());
        if !c.is_null() {
            (*c).set_idle(1);
            (*(*c).read).handler = Some(advance);
            WATCHER.set(c);
        }
        !c.is_null()
    }
}

unsafe extern "C" fn advance(event: *mut ngx_event_t) {
    // SAFETY: the event is the watcher's. Only the shutdown timer sets `error`.
    let overdue = unsafe { (*(*event).data.cast::<ngx_connection_t>()).error() != 0 };
    STAGE.set(if overdue { Stage::Overdue } else { Stage::Exiting });
    driver::wake_all();
}

/// Drops every task, while the cycle that they refer to still exists.
pub fn finish() {
    STAGE.set(Stage::Gone);
    driver::drop_all();

    let c = WATCHER.replace(ptr::null_mut());
    if !c.is_null() {
        // SAFETY: the connection is ours, and was never added to the event method.
        unsafe {
            ngx_free_connection(c);
            (*c).fd = -1;
        }
    }
}

/// This process's place in the master's table, which no other live process has, and its id.
pub fn identity() -> (usize, i32) {
    // SAFETY: both are set before the process starts its modules, and never change.
    unsafe { (ngx_process_slot as usize, ngx_pid) }
}

pub fn is_alive(pid: i32) -> bool {
    // SAFETY: signal 0 sends nothing.
    pid > 0 && unsafe { libc::kill(pid, 0) } == 0
}
