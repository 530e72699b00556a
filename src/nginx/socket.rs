//! An outgoing connection, made and polled by nginx.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::net::TcpStream;
use std::os::fd::FromRawFd;
use std::ptr::NonNull;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use nginx_sys::{
    NGX_USE_CLEAR_EVENT, ngx_addr_t, ngx_close_connection, ngx_connection_t,
    ngx_connection_tcp_nopush_e_NGX_TCP_NOPUSH_SET as NOPUSH_SET,
    ngx_connection_tcp_nopush_e_NGX_TCP_NOPUSH_UNSET as NOPUSH_UNSET, ngx_del_timer,
    ngx_event_flags, ngx_event_get_peer, ngx_event_t, ngx_handle_read_event,
    ngx_handle_write_event, ngx_peer_connection_t, ngx_str_t, ngx_tcp_nodelay, ngx_tcp_nopush,
    ngx_tcp_push,
};

use super::error::Error;
use super::event::Signal;
use super::ffi::{AGAIN, ERROR, OK, guard, shim};
use super::log::ConnectionLog;
use super::{sockaddr, timer};
use crate::proto::{Address, Bind};

/// A socket refers to no request, so it can outlive the request that it was opened for.
pub struct Socket {
    c: NonNull<ngx_connection_t>,
    /// `c->data` points at this.
    signals: Rc<Signals>,
    layer: Option<Rc<dyn Layer>>,
}

/// A protocol on top of the socket. TLS is the only one, and nginx may be built without it.
pub(super) trait Layer {
    /// Why the last call on the connection failed.
    fn last_error(&self, fallback: &str) -> Error;

    /// Whether the server has chosen HTTP/2.
    ///
    /// # Safety
    /// `c` must be the layer's connection, after its handshake.
    unsafe fn is_http2(&self, c: *mut ngx_connection_t) -> bool;

    /// # Safety
    /// `c` must be the layer's connection, which is about to be closed.
    unsafe fn close(&self, c: *mut ngx_connection_t);
}

struct Signals {
    read: Signal,
    write: Signal,
    idle: Cell<Option<usize>>,
    on_idle: fn(usize),
}

impl Socket {
    /// Waits until the socket is connected. Returns `None` if that takes longer than `timeout`.
    ///
    /// The timer is that of the connection's write event, so a task that connects needs none of its own.
    pub async fn connected(self, timeout: Option<Duration>) -> Result<Option<Self>, Error> {
        // SAFETY: the event lives as long as the socket, and closing that ends its timer.
        let event = unsafe { (*self.c.as_ptr()).write };
        let deadline = timeout.map(|timeout| Instant::now() + timeout);

        // The result of connect() is known only once the socket is writable.
        // SAFETY: as above.
        self.until(move || unsafe {
            (*event).ready() != 0 || deadline.is_some_and(|it| timer::has_passed(event, it))
        })
        .await;
        // SAFETY: as above.
        Ok(unsafe { self.finish_connecting(event) }?.then_some(self))
    }

    /// Returns false if the time has run out. `event` must be the socket's write event.
    unsafe fn finish_connecting(&self, event: *mut ngx_event_t) -> Result<bool, Error> {
        // SAFETY: the caller's promise. The descriptor is only borrowed, for getsockopt().
        unsafe {
            if (*event).ready() == 0 {
                return Ok(false);
            }
            (*event).set_timedout(0);
            if (*event).timer_set() != 0 {
                ngx_del_timer(event);
            }

            let stream = std::mem::ManuallyDrop::new(TcpStream::from_raw_fd(self.c.as_ref().fd));
            if let Some(error) = stream.take_error().unwrap_or_else(Some) {
                return Err(error.into());
            }
            // nginx knows that a unix socket has no such option.
            match ngx_tcp_nodelay(self.c.as_ptr()) {
                OK => Ok(true),
                _ => Err(self.last_error("could not set TCP_NODELAY")),
            }
        }
    }

    /// Begins to connect. `on_idle` is called for read events while the socket is idle, and may drop it.
    pub fn start(
        address: &Address,
        bind: Option<&Bind>,
        on_idle: fn(usize),
    ) -> Result<Self, Error> {
        let (mut storage, socklen) = sockaddr::write(address);
        let (mut name, log) = (ngx::ngx_string!("server"), ConnectionLog::shared());
        let mut pc = ngx_peer_connection_t {
            sockaddr: (&raw mut storage).cast(),
            socklen,
            name: &raw mut name,
            get: Some(ngx_event_get_peer),
            log: log.as_ptr(),
            // SAFETY: the rest are numbers, pointers and optional functions.
            ..unsafe { std::mem::zeroed() }
        };

        let bind = bind.filter(|_| matches!(address, Address::Inet(_)));
        let mut local =
            bind.map(|it| (sockaddr::write(&Address::Inet(it.address)), it.address.to_string()));
        let mut local = local.as_mut().map(|((storage, socklen), text)| ngx_addr_t {
            sockaddr: std::ptr::from_mut(storage).cast(),
            socklen: *socklen,
            name: ngx_str_t { len: text.len(), data: text.as_mut_ptr() },
        });
        pc.local = local.as_mut().map_or(std::ptr::null_mut(), std::ptr::from_mut);
        pc.set_transparent(bind.is_some_and(|bind| bind.transparent).into());

        // SAFETY: `pc` is complete. The connection keeps only its log, which is static.
        let status = unsafe { shim::ngx_shim_connect_peer(&mut pc) };
        let c = NonNull::new(pc.connection).filter(|_| status == OK || status == AGAIN);
        let c = c.ok_or_else(|| match (status, log.last_error("could not connect")) {
            (ERROR, error) => Error::Local(error.into()),
            (_, error) => error,
        })?;

        let (read, write, idle) = Default::default();
        let signals = Rc::new(Signals { read, write, idle, on_idle });
        let socket = Self { c, signals, layer: None };
        // SAFETY: the connection is ours, and is closed before the signals are freed.
        unsafe {
            (*c.as_ptr()).data = Rc::as_ptr(&socket.signals).cast_mut().cast();
            resume(c.as_ptr());
        }
        Ok(socket)
    }

    /// Waits until `done` returns true. It is called again after each write event.
    pub(super) fn until(&self, done: impl Fn() -> bool) -> impl Future<Output = ()> {
        poll_fn(move |cx| {
            if done() {
                return Poll::Ready(());
            }
            self.signals.write.register(cx);
            Poll::Pending
        })
    }

    /// Reads nothing once the server has closed its side. `PermissionDenied` means that the server
    /// refuses the handshake after all, as it may under TLS 1.3.
    #[inline(always)]
    pub fn poll_read(&mut self, cx: &Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let read = self.read(buffer);
        if read.is_pending() {
            self.signals.read.register(cx);
        }
        read
    }

    /// After `Pending`, the next call must begin with the same bytes.
    #[inline(always)]
    pub fn poll_write(&mut self, cx: &Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let c = self.c.as_ptr();
        // SAFETY: the connection is ours; send() only reads the bytes.
        unsafe {
            if (*(*c).write).ready() != 0 {
                let send = (*c).send.expect("a connection has send");
                let sent = send(c, bytes.as_ptr().cast_mut(), bytes.len());
                if (*c).tcp_nopush() == NOPUSH_SET {
                    (*c).set_tcp_nopush(NOPUSH_UNSET);
                    ngx_tcp_push((*c).fd);
                }
                match sent {
                    AGAIN => {}
                    ..0 => {
                        // The server may have sent a response since nginx last polled.
                        (*(*c).read).set_ready(1);
                        (*(*c).read).available = -1;
                        return Poll::Ready(Err(self.io_error("send() failed")));
                    }
                    size => return Poll::Ready(Ok(size as usize)),
                }
            }
            if ngx_handle_write_event((*c).write, 0) != OK {
                return Poll::Ready(Err(self.io_error("could not wait to write")));
            }
        }
        self.signals.write.register(cx);
        Poll::Pending
    }

    /// Whether nothing has arrived, not even the end, and nginx has not asked for the slot. If anything
    /// has arrived, a byte of it is lost.
    #[inline(always)]
    pub fn is_quiet(&mut self) -> bool {
        !self.is_wanted() && self.read(&mut [0]).is_pending()
    }

    /// Whether nginx wants this connection closed, to use its slot for another.
    pub fn is_wanted(&self) -> bool {
        // SAFETY: the connection is ours.
        unsafe { self.c.as_ref() }.close() != 0
    }

    /// Whether it has had a TLS handshake, in which the server did not choose HTTP/2.
    pub fn is_http1(&self) -> bool {
        // SAFETY: a socket whose handshake has not ended well is handed to nobody.
        self.layer.as_ref().is_some_and(|layer| !unsafe { layer.is_http2(self.c.as_ptr()) })
    }

    /// Marks the socket as idle if there is a `key`, which is passed to `on_idle`. nginx may ask
    /// for the slot of an idle socket.
    pub fn set_idle(&mut self, key: Option<usize>) {
        // SAFETY: the connection is ours, and leaves nginx's queue before it is closed.
        unsafe { shim::ngx_shim_reusable(self.c.as_ptr(), key.is_some().into()) };
        self.signals.idle.set(key);
    }

    #[inline(always)]
    fn read(&mut self, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let c = self.c.as_ptr();
        // SAFETY: the connection is ours; recv() writes no more than it is allowed.
        unsafe {
            // Trusting `ready` saves the recv() that would only say EAGAIN.
            let event = (*c).read;
            if (*event).ready() != 0 || (*event).eof() != 0 || (*event).error() != 0 {
                let recv = (*c).recv.expect("a connection has recv");
                match recv(c, buffer.as_mut_ptr(), buffer.len()) {
                    AGAIN => {}
                    ..0 => return Poll::Ready(Err(self.io_error("recv() failed"))),
                    size => return Poll::Ready(Ok(size as usize)),
                }
            }
            if !is_watched(event) && ngx_handle_read_event(event, 0) != OK {
                return Poll::Ready(Err(self.io_error("could not wait to read")));
            }
        }
        Poll::Pending
    }

    #[cold]
    fn io_error(&self, fallback: &str) -> io::Error {
        match self.last_error(fallback) {
            error @ Error::Refused(_) => io::Error::new(io::ErrorKind::PermissionDenied, error),
            error => io::Error::other(error),
        }
    }

    fn last_error(&self, fallback: &str) -> Error {
        match &self.layer {
            Some(layer) => layer.last_error(fallback),
            None => ConnectionLog::shared().last_error(fallback),
        }
    }

    /// Returns the connection for `layer` to take over. The layer outlives the connection.
    #[cfg_attr(not(ngx_feature = "http_ssl"), expect(dead_code))]
    pub(super) fn add_layer(&mut self, layer: Rc<dyn Layer>) -> *mut ngx_connection_t {
        self.layer = Some(layer);
        self.c.as_ptr()
    }
}

/// Holds back written bytes, so that they leave in one packet with the socket's next write.
///
/// # Safety
/// `c` must be the connection of a live socket.
#[cfg_attr(not(ngx_feature = "http_ssl"), expect(dead_code))]
pub(super) unsafe fn cork(c: *mut ngx_connection_t) {
    // SAFETY: the caller's promise. For a unix socket, nginx has disabled the option.
    unsafe {
        if (*c).tcp_nopush() == NOPUSH_UNSET && ngx_tcp_nopush((*c).fd) == 0 {
            (*c).set_tcp_nopush(NOPUSH_SET);
        }
    }
}

/// Gives a connection's events to its socket, at the start and after a TLS handshake has had them.
///
/// # Safety
/// `c` must be the connection of a live socket.
pub(super) unsafe extern "C" fn resume(c: *mut ngx_connection_t) {
    // SAFETY: the caller's promise.
    unsafe {
        (*(*c).read).handler = Some(on_event);
        (*(*c).write).handler = Some(on_event);
        (*(*c).data.cast::<Signals>()).write.wake_once();
    }
}

/// Whether nginx will report each change of a live `event`, as under epoll, without being asked again.
unsafe fn is_watched(event: *mut ngx_event_t) -> bool {
    // SAFETY: the caller's promise.
    unsafe { ngx_event_flags & NGX_USE_CLEAR_EVENT as usize != 0 && (*event).active() != 0 }
}

unsafe extern "C" fn on_event(event: *mut ngx_event_t) {
    // SAFETY: the event belongs to the connection of a live socket. Neither is touched after
    // `on_idle`, and nginx expects a handler to close its connection.
    unsafe {
        let signals = (*(*event).data.cast::<ngx_connection_t>()).data.cast::<Signals>();
        if (*event).write() != 0 {
            // epoll reports a writable socket along with every read; that must wake nobody.
            (*signals).write.wake_once();
            // The poll method would go on reporting it.
            if !is_watched(event) {
                ngx_handle_write_event(event, 0);
            }
        } else if let Some(key) = (*signals).idle.get() {
            let on_idle = (*signals).on_idle;
            guard(|| on_idle(key));
        } else {
            (*signals).read.wake();
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.set_idle(None);
        // SAFETY: the connection is ours, and this is the one place that closes it.
        unsafe {
            self.layer.as_ref().inspect(|layer| layer.close(self.c.as_ptr()));
            ngx_close_connection(self.c.as_ptr());
        }
    }
}
