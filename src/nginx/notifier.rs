//! Lets a thread wake a task of the worker.

use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::ptr::NonNull;
use std::rc::Rc;
use std::task::Poll;

use nginx_sys::{
    ngx_close_connection, ngx_connection_t, ngx_event_t, ngx_get_connection, ngx_handle_read_event,
};

use super::event::Signal;
use super::ffi::OK;
use super::log::ErrorLog;

/// One end of a socket pair, as a connection of the worker.
pub struct Notifier {
    c: NonNull<ngx_connection_t>,
    /// nginx closes this socket, so Rust must not.
    socket: ManuallyDrop<UnixStream>,
    /// `c->data` points at this.
    signal: Rc<Signal>,
}

impl Notifier {
    /// Also returns the function that sends a notification. Any thread may call it.
    pub fn new() -> io::Result<(Self, impl Fn() + Send)> {
        let (socket, other) = UnixStream::pair()?;
        socket.set_nonblocking(true).and(other.set_nonblocking(true))?;

        let log = ErrorLog::main().as_ptr();
        // SAFETY: the event module has set the connections up before any other module's turn.
        let c = NonNull::new(unsafe { ngx_get_connection(socket.as_raw_fd(), log) });
        let c = c.ok_or_else(|| io::Error::other("no free connection"))?;
        let notifier = Self { c, socket: ManuallyDrop::new(socket), signal: Rc::default() };

        // SAFETY: the connection is ours, and is closed before the signal is freed.
        let status = unsafe {
            let c = c.as_ptr();
            (*c).data = Rc::as_ptr(&notifier.signal).cast_mut().cast();
            for event in [(*c).read, (*c).write] {
                (*event).log = log;
                (*event).handler = Some(on_event);
            }
            ngx_handle_read_event((*c).read, 0)
        };
        // If the socket is full, a notification is already waiting.
        let notify = move || _ = (&other).write(&[0]);
        if status == OK {
            Ok((notifier, notify))
        } else {
            Err(io::Error::other("cannot wait to read"))
        }
    }

    /// Waits until a notification has come since the last wait.
    pub fn notified(&self) -> impl Future<Output = ()> + Unpin {
        poll_fn(|cx| {
            self.signal.register(cx);
            let reads = std::iter::repeat_with(|| (&*self.socket).read(&mut [0; 256]));
            let count = reads.take_while(|read| matches!(read, Ok(1..))).count();
            if count > 0 { Poll::Ready(()) } else { Poll::Pending }
        })
    }
}

unsafe extern "C" fn on_event(event: *mut ngx_event_t) {
    // SAFETY: the event belongs to the connection of a live notifier.
    unsafe { &*(*(*event).data.cast::<ngx_connection_t>()).data.cast::<Signal>() }.wake();
}

impl Drop for Notifier {
    fn drop(&mut self) {
        // SAFETY: the connection is ours, and this is the one place that closes it.
        unsafe { ngx_close_connection(self.c.as_ptr()) };
    }
}
