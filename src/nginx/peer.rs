//! An outgoing connection, made and polled by nginx.

use std::future::poll_fn;
use std::io;
use std::net::TcpStream;
use std::os::fd::FromRawFd;
use std::pin::Pin;
use std::ptr::NonNull;
use std::rc::Rc;
use std::task::{Context, Poll};

use hyper::rt::{Read, ReadBufCursor, Write};
use nginx_sys::{
    ngx_close_connection, ngx_connection_t, ngx_event_connect_peer, ngx_event_get_peer,
    ngx_event_t, ngx_handle_read_event, ngx_handle_write_event, ngx_peer_connection_t,
    ngx_tcp_nodelay,
};

use super::driver::Signal;
use super::pool::OwnedPool;
use super::{AGAIN, NoMemory, OK, log, sockaddr, tls};
use crate::wire::address::Address;

/// Refers to no request, so it can outlive the one that it was opened for.
pub struct Peer {
    c: NonNull<ngx_connection_t>,
    /// What `c->data` points at.
    signals: Rc<Signals>,
    pool: Option<OwnedPool>,
}

#[derive(Default)]
struct Signals {
    read: Signal,
    write: Signal,
}

impl Peer {
    pub async fn connect(address: &Address) -> Result<Self, String> {
        let peer = Self::start(address)?;
        let c = peer.c.as_ptr();

        // Until the socket is writable, no error on it means nothing.
        // SAFETY: the connection lives as long as `peer`.
        peer.until(|| unsafe { (*(*c).write).ready() != 0 }).await;

        // SAFETY: as above; the descriptor is only borrowed, for getsockopt().
        let socket = std::mem::ManuallyDrop::new(unsafe { TcpStream::from_raw_fd((*c).fd) });
        if let Some(error) = socket.take_error().unwrap_or_else(Some) {
            return Err(error.to_string());
        }

        // SAFETY: as above. nginx knows that a unix socket has no such option.
        if unsafe { ngx_tcp_nodelay(c) } != OK {
            return Err(log::complaint("could not set TCP_NODELAY"));
        }
        Ok(peer)
    }

    fn start(address: &Address) -> Result<Self, String> {
        let (mut storage, socklen) = sockaddr::write(address);
        let mut name = ngx::ngx_string!("server");
        let mut pc = ngx_peer_connection_t {
            sockaddr: (&raw mut storage).cast(),
            socklen,
            name: &raw mut name,
            get: Some(ngx_event_get_peer),
            log: log::listening(),
            // SAFETY: the rest are numbers, pointers and optional functions.
            ..unsafe { std::mem::zeroed() }
        };

        // SAFETY: `pc` is complete. The connection keeps only its log, which is static.
        let status = unsafe { ngx_event_connect_peer(&mut pc) };
        let c = NonNull::new(pc.connection).filter(|_| status == OK || status == AGAIN);
        let c = c.ok_or_else(|| log::complaint("could not connect"))?;

        let peer = Self { c, signals: Rc::default(), pool: None };
        // SAFETY: the connection is ours, and is closed before the signals are freed.
        unsafe {
            (*c.as_ptr()).data = Rc::as_ptr(&peer.signals).cast_mut().cast();
            resume(c.as_ptr());
        }
        Ok(peer)
    }

    /// Waits until `done`, which is asked again after each write event.
    pub(super) async fn until(&self, done: impl Fn() -> bool) {
        poll_fn(|cx| {
            if done() {
                return Poll::Ready(());
            }
            self.signals.write.register(cx);
            Poll::Pending
        })
        .await
    }

    /// Ready when a read is worth trying, be it only to hear of an error.
    pub fn poll_readable(&self, cx: &Context) -> Poll<()> {
        // SAFETY: the connection is ours.
        if self.has_news() || unsafe { ngx_handle_read_event((*self.c.as_ptr()).read, 0) } != OK {
            return Poll::Ready(());
        }
        self.signals.read.register(cx);
        Poll::Pending
    }

    /// Trusting `ready` saves the recv() that would only say EAGAIN.
    fn has_news(&self) -> bool {
        // SAFETY: the connection is ours.
        let event = unsafe { &*(*self.c.as_ptr()).read };
        event.ready() != 0 || event.eof() != 0 || event.error() != 0
    }

    /// The connection, given the pool that TLS needs.
    #[cfg_attr(not(ngx_feature = "http_ssl"), expect(dead_code))]
    pub(super) fn with_pool(&mut self) -> Result<*mut ngx_connection_t, NoMemory> {
        // SAFETY: the log is static, and the pool is destroyed after the connection is closed.
        unsafe {
            (*self.c.as_ptr()).pool = self.pool.insert(OwnedPool::new(log::listening())?).as_ptr();
        }
        Ok(self.c.as_ptr())
    }
}

/// Gives a connection's events to its peer, at the start and after a TLS handshake has had them.
///
/// # Safety
/// `c` must be the connection of a live peer.
pub(super) unsafe extern "C" fn resume(c: *mut ngx_connection_t) {
    // SAFETY: the caller's promise.
    unsafe {
        (*(*c).read).handler = Some(on_event);
        (*(*c).write).handler = Some(on_event);
        (*(*c).data.cast::<Signals>()).write.wake_once();
    }
}

unsafe extern "C" fn on_event(event: *mut ngx_event_t) {
    // SAFETY: the event belongs to the connection of a live peer.
    unsafe {
        let signals = &*(*(*event).data.cast::<ngx_connection_t>()).data.cast::<Signals>();
        if (*event).write() == 0 {
            signals.read.wake();
        } else {
            // epoll reports a writable socket along with every read; that must wake nobody.
            signals.write.wake_once();
            // The poll method would go on reporting it.
            ngx_handle_write_event(event, 0);
        }
    }
}

fn failed(call: &str) -> io::Error {
    io::Error::other(log::complaint(call))
}

impl Read for Peer {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        mut out: ReadBufCursor,
    ) -> Poll<io::Result<()>> {
        let c = self.c.as_ptr();
        // SAFETY: the connection is ours; recv() initialises as many bytes as it returns.
        unsafe {
            if self.has_news() {
                let space = out.as_mut();
                let recv = (*c).recv.expect("a connection has recv");
                match recv(c, space.as_mut_ptr().cast(), space.len()) {
                    AGAIN => {}
                    ..0 => return Poll::Ready(Err(failed("recv() failed"))),
                    size => {
                        out.advance(size as usize);
                        return Poll::Ready(Ok(()));
                    }
                }
            }
            if ngx_handle_read_event((*c).read, 0) != OK {
                return Poll::Ready(Err(failed("could not wait to read")));
            }
        }
        self.signals.read.register(cx);
        Poll::Pending
    }
}

impl Write for Peer {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let c = self.c.as_ptr();
        // SAFETY: the connection is ours; send() only reads the bytes.
        unsafe {
            if (*(*c).write).ready() != 0 {
                let send = (*c).send.expect("a connection has send");
                match send(c, bytes.as_ptr().cast_mut(), bytes.len()) {
                    AGAIN => {}
                    ..0 => return Poll::Ready(Err(failed("send() failed"))),
                    size => return Poll::Ready(Ok(size as usize)),
                }
            }
            if ngx_handle_write_event((*c).write, 0) != OK {
                return Poll::Ready(Err(failed("could not wait to write")));
            }
        }
        self.signals.write.register(cx);
        Poll::Pending
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Dropping the peer closes it.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // SAFETY: the connection is ours, and this is the one place that closes it.
        unsafe {
            tls::close(self.c.as_ptr());
            ngx_close_connection(self.c.as_ptr());
        }
    }
}
