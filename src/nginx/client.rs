//! The address that nginx takes a request to be from.

use std::net::SocketAddr;

use nginx_sys::{ngx_connection_t, ngx_str_t, socklen_t};

use super::error::NoMemory;
use super::request::ClientRequest;
use super::{local, sockaddr};
use crate::proto::Address;

/// Gives a connection its own address back when the request ends.
struct Original {
    c: *mut ngx_connection_t,
    sockaddr: *mut nginx_sys::sockaddr,
    socklen: socklen_t,
    text: ngx_str_t,
}

impl ClientRequest {
    pub fn is_from_this_machine(&self) -> bool {
        // SAFETY: a request has a connection, and that an address. That of a Unix socket's client may
        // end after its family.
        unsafe {
            let address = (*self.raw().connection).sockaddr;
            i32::from((*address).sa_family) == libc::AF_UNIX
                || matches!(sockaddr::read(address), Some(Address::Inet(it)) if local::is_local(it.ip()))
        }
    }

    /// Has nginx take this request for one from `text`, as the realip module does. That is a value
    /// of `$remote_addr`: an IP address, or else that of a Unix socket.
    pub fn set_remote_address(&self, text: &[u8]) -> Result<(), NoMemory> {
        let address = match String::from_utf8_lossy(text).parse() {
            Ok(ip) => Address::Inet(SocketAddr::new(ip, 0)),
            Err(_) => Address::Unix("".into()),
        };
        let (storage, socklen) = sockaddr::write(&address);
        let (pool, c) = (self.pool(), self.raw().connection);
        let (storage, text) = (pool.keep(storage)?, pool.string(text)?);

        // SAFETY: the connection outlives the pool. That runs its last cleanup first, so the connection
        // has its own address again before the new one is freed.
        unsafe {
            pool.keep(Original {
                c,
                sockaddr: (*c).sockaddr,
                socklen: (*c).socklen,
                text: (*c).addr_text,
            })?;
            ((*c).sockaddr, (*c).socklen, (*c).addr_text) = (storage.cast(), socklen, text);
        }
        Ok(())
    }
}

impl Drop for Original {
    fn drop(&mut self) {
        // SAFETY: see `set_remote_address`.
        let c = unsafe { &mut *self.c };
        (c.sockaddr, c.socklen, c.addr_text) = (self.sockaddr, self.socklen, self.text);
    }
}
