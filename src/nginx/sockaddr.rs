//! Converts addresses to and from the kernel's form, and tells which of them are our own.

use std::ffi::CStr;
use std::fs::canonicalize;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6, UdpSocket};

use libc::{AF_INET, AF_INET6, AF_UNIX, sockaddr_in, sockaddr_in6, sockaddr_storage, sockaddr_un};
use nginx_sys::{ngx_cycle, ngx_listening_t};

use crate::proto::Address;

/// # Safety
/// `raw` must point at a whole address of the family that it names.
pub(super) unsafe fn read(raw: *const nginx_sys::sockaddr) -> Option<Address> {
    // SAFETY: the caller's promise; nginx ends a socket's path with a NUL.
    unsafe {
        match i32::from((&raw const (*raw).sa_family).read_unaligned()) {
            AF_INET => {
                let sin = raw.cast::<sockaddr_in>().read_unaligned();
                let ip = Ipv4Addr::from(u32::from_be(sin.sin_addr.s_addr));
                Some(Address::Inet((ip, u16::from_be(sin.sin_port)).into()))
            }
            AF_INET6 => {
                let sin6 = raw.cast::<sockaddr_in6>().read_unaligned();
                let (ip, port) = (sin6.sin6_addr.s6_addr.into(), u16::from_be(sin6.sin6_port));
                Some(Address::Inet(SocketAddrV6::new(ip, port, 0, sin6.sin6_scope_id).into()))
            }
            AF_UNIX => {
                let path = &raw const (*raw.cast::<sockaddr_un>()).sun_path;
                Some(Address::Unix(CStr::from_ptr(path.cast()).to_string_lossy().into()))
            }
            _ => None,
        }
    }
}

/// Returns the address in the kernel's form, and its length.
pub(super) fn write(address: &Address) -> (sockaddr_storage, libc::socklen_t) {
    // SAFETY: zeros are a valid value of these types, and the storage is as large and as aligned as
    // any of them.
    unsafe {
        let mut storage: sockaddr_storage = std::mem::zeroed();
        let raw = &raw mut storage;
        let size = match address {
            Address::Inet(SocketAddr::V4(address)) => {
                let sin = &mut *raw.cast::<sockaddr_in>();
                sin.sin_family = AF_INET as _;
                sin.sin_port = address.port().to_be();
                sin.sin_addr.s_addr = address.ip().to_bits().to_be();
                size_of_val(sin)
            }
            Address::Inet(SocketAddr::V6(address)) => {
                let sin6 = &mut *raw.cast::<sockaddr_in6>();
                sin6.sin6_family = AF_INET6 as _;
                sin6.sin6_port = address.port().to_be();
                sin6.sin6_addr.s6_addr = address.ip().octets();
                sin6.sin6_scope_id = address.scope_id();
                size_of_val(sin6)
            }
            Address::Unix(path) => {
                let sun = &mut *raw.cast::<sockaddr_un>();
                sun.sun_family = AF_UNIX as _;
                sun.sun_path.iter_mut().zip(path.bytes()).for_each(|(to, from)| *to = from as _);
                size_of_val(sun)
            }
        };
        (storage, size as _)
    }
}

/// Whether a connection to `target` would reach one of this nginx's own sockets.
pub fn listens_at(target: &Address) -> bool {
    let is_reached = |own: Address| match (own, target) {
        (Address::Inet(own), Address::Inet(target)) => {
            let ips = [own.ip().to_canonical(), target.ip().to_canonical()];
            let is_wildcard = ips.iter().any(IpAddr::is_unspecified);
            own.port() == target.port() && (ips[0] == ips[1] || is_wildcard && is_local(ips[1]))
        }
        (Address::Unix(own), Address::Unix(target)) => {
            own == *target
                || canonicalize(&*own).is_ok_and(|it| canonicalize(&**target).ok() == Some(it))
        }
        _ => false,
    };
    // SAFETY: the cycle has this array, and each socket in it a whole address.
    unsafe {
        let sockets: &[ngx_listening_t] = (*ngx_cycle).listening.as_slice();
        sockets.iter().filter_map(|socket| read(socket.sockaddr)).any(is_reached)
    }
}

/// Whether this machine has the address. Only then can a socket be bound to it.
pub(super) fn is_local(ip: IpAddr) -> bool {
    let is_refused =
        || UdpSocket::bind((ip, 0)).is_err_and(|it| it.kind() == ErrorKind::AddrNotAvailable);
    ip.to_canonical().is_loopback() || !is_refused()
}
