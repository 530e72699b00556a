//! Lets a thread wake a task of the worker.

use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::task::Poll;

use nginx_sys::{
    ngx_close_connection, ngx_connection_t, ngx_event_t, ngx_get_connection, ngx_handle_read_event,
};

use super::ffi::OK;
use super::log::ErrorLog;
use super::signal::Signal;

/// One end of a socket pair, as a connection of the worker.
pub struct Bell {
    c: NonNull<ngx_connection_t>,
    /// nginx closes it.
    socket: ManuallyDrop<UnixStream>,
    /// What `c->data` points at.
    signal: Rc<Signal>,
}

impl Bell {
    /// With what rings it, from any thread.
    pub fn new() -> io::Result<(Self, impl Fn() + Send)> {
        let (socket, other) = UnixStream::pair()?;
        socket.set_nonblocking(true).and(other.set_nonblocking(true))?;

        let log = ErrorLog::main().as_ptr();
        // SAFETY: the event module has set the connections up before any other module's turn.
        let c = NonNull::new(unsafe { ngx_get_connection(socket.as_raw_fd(), log) });
        let c = c.ok_or_else(|| io::Error::other("no free connection"))?;
        let bell = Self { c, socket: ManuallyDrop::new(socket), signal: Rc::default() };

        // SAFETY: the connection is ours, and is closed before the signal is freed.
        let status = unsafe {
            let c = c.as_ptr();
            (*c).data = ptr::from_ref(&*bell.signal).cast_mut().cast();
            for event in [(*c).read, (*c).write] {
                (*event).log = log;
                (*event).handler = Some(on_event);
            }
            ngx_handle_read_event((*c).read, 0)
        };
        // A socket that is full has rung already.
        let ring = move || _ = (&other).write(&[0]);
        if status == OK { Ok((bell, ring)) } else { Err(io::Error::other("cannot wait to read")) }
    }

    /// Ready once it has rung since the last time.
    pub fn rung(&self) -> impl Future<Output = ()> + Unpin {
        poll_fn(|cx| {
            self.signal.register(cx);
            let reads = std::iter::repeat_with(|| (&*self.socket).read(&mut [0; 256]));
            let rings = reads.take_while(|read| matches!(read, Ok(1..))).count();
            if rings > 0 { Poll::Ready(()) } else { Poll::Pending }
        })
    }
}

unsafe extern "C" fn on_event(event: *mut ngx_event_t) {
    // SAFETY: the event belongs to the connection of a live bell.
    unsafe { &*(*(*event).data.cast::<ngx_connection_t>()).data.cast::<Signal>() }.wake();
}

impl Drop for Bell {
    fn drop(&mut self) {
        // SAFETY: the connection is ours, and this is the one place that closes it.
        unsafe { ngx_close_connection(self.c.as_ptr()) };
    }
}
