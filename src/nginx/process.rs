//! The worker process, and the stages of its end.

use std::cell::Cell;
use std::thread::JoinHandle;
use std::{io, ptr};

use nginx_sys::{
    NGX_PROCESS_SINGLE, NGX_PROCESS_WORKER, ngx_connection_t, ngx_event_t, ngx_free_connection,
    ngx_get_connection, ngx_pid, ngx_process, ngx_process_slot, ngx_worker,
};

use super::driver;
use super::log::ErrorLog;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Serving,
    /// The worker has been told to exit once its work is done.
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

/// Starts to follow the stages. nginx announces them only to connections, so this takes an idle
/// connection with no socket. Returns false if no connection is free.
pub fn watch() -> bool {
    // SAFETY: the event module has set the connections up before any other module's turn. With the
    // poll method nginx files the connection under descriptor 0, which it never polls.
    unsafe {
        let c = ngx_get_connection(0, ErrorLog::main().as_ptr());
        if !c.is_null() {
            (*c).set_idle(1);
            (*(*c).read).handler = Some(on_shutdown);
            WATCHER.set(c);
        }
        !c.is_null()
    }
}

unsafe extern "C" fn on_shutdown(event: *mut ngx_event_t) {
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

/// Returns this worker's number in its configuration. The cache manager and loader have none.
pub fn worker_number() -> Option<usize> {
    // SAFETY: as above.
    let (kind, number) = unsafe { (ngx_process as u32, ngx_worker) };
    matches!(kind, NGX_PROCESS_WORKER | NGX_PROCESS_SINGLE).then_some(number)
}

/// Starts a thread that gets none of nginx's signals, which must interrupt the worker's own wait.
pub fn spawn_thread(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    // SAFETY: both sets are filled before they are read.
    unsafe {
        let [mut all, mut own] = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut own);
        let thread = std::thread::Builder::new().name(name.into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &own, ptr::null_mut());
        thread
    }
}

pub fn is_alive(pid: i32) -> bool {
    // After a reload, the other workers may be those of another user.
    let is_foreign = || io::Error::last_os_error().raw_os_error() == Some(libc::EPERM);
    // SAFETY: signal 0 sends nothing.
    pid > 0 && (unsafe { libc::kill(pid, 0) } == 0 || is_foreign())
}
