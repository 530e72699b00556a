//! How many connections the worker can have. Each takes a slot and a descriptor.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use nginx_sys::{ngx_connection_t, ngx_cycle, ngx_http_init_connection, ngx_listening_t};

use super::ffi::guard;

/// The number of connection slots for which there is no descriptor.
static SURPLUS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static ON_CLIENT: Cell<fn()> = const { Cell::new(|| {}) };
}

/// Returns how many connections could still be opened, and how many there can be in all.
pub fn connections() -> (usize, usize) {
    // SAFETY: a running process has a cycle.
    let (free, total) = unsafe { ((*ngx_cycle).free_connection_n, (*ngx_cycle).connection_n) };
    (free.saturating_sub(SURPLUS.load(Relaxed)), total - SURPLUS.load(Relaxed))
}

/// Whether the descriptors would run out before the slots do. nginx closes idle connections only when
/// its slots run out.
pub fn lacks_descriptors() -> bool {
    let surplus = SURPLUS.load(Relaxed);
    surplus > (connections().1 + surplus) / 32
}

/// Counts the idle connections that nginx would close to accept a client.
pub fn closable() -> usize {
    // SAFETY: a running process has a cycle.
    if lacks_descriptors() { 0 } else { unsafe { (*ngx_cycle).reusable_connections_n } }
}

/// Takes the limit on descriptors into account and makes room for them, at the start of a worker. From
/// then on, `on_client` is called for each new HTTP connection over TCP or a Unix socket.
pub fn measure(on_client: fn()) {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: it only fills in the value.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    grow_descriptor_table((open + connections().1).min(limit.rlim_cur as usize));

    // SAFETY: the array holds the listening sockets, of which this process has its own copy.
    let listening: &mut [ngx_listening_t] = unsafe { (*ngx_cycle).listening.as_slice_mut() };
    // QUIC and UDP take slots without descriptors, so the two counts cannot be compared.
    if listening.iter().all(|socket| socket.type_ != libc::SOCK_DGRAM) {
        let descriptors = (limit.rlim_cur as usize).saturating_sub(open);
        SURPLUS.store(connections().0.saturating_sub(descriptors), Relaxed);
    }

    ON_CLIENT.set(on_client);
    let is_http = |handler| {
        std::ptr::fn_addr_eq(handler, ngx_http_init_connection as unsafe extern "C" fn(_))
    };
    for socket in listening.iter_mut().filter(|socket| socket.type_ == libc::SOCK_STREAM) {
        if socket.handler.is_some_and(is_http) {
            socket.handler = Some(init_connection);
        }
    }
}

/// Linux doubles a process's table of descriptors when it is full. If the process has threads, as with a
/// spool, each doubling blocks it for 10 to 20 ms. So the table gets its full size before any client comes.
fn grow_descriptor_table(size: usize) {
    let last = size.saturating_sub(1) as libc::c_int;
    // SAFETY: this closes only the copy that it has made. After a failure it closes -1, which does nothing.
    unsafe { libc::close(libc::fcntl(libc::STDERR_FILENO, libc::F_DUPFD_CLOEXEC, last)) };
}

unsafe extern "C" fn init_connection(c: *mut ngx_connection_t) {
    guard(ON_CLIENT.get());
    // SAFETY: nginx passes the connection that it has accepted for this very handler.
    unsafe { ngx_http_init_connection(c) };
}
