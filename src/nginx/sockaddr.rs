//! Addresses to and from the kernel's form.

use std::ffi::CStr;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};

use libc::{AF_INET, AF_INET6, AF_UNIX, sockaddr_in, sockaddr_in6, sockaddr_storage, sockaddr_un};

use crate::proto::Address;

/// # Safety
/// `raw` must point at a whole address of the family that it names.
pub unsafe fn read(raw: *const nginx_sys::sockaddr) -> Option<Address> {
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

/// The address, and how many of its bytes count.
pub fn write(address: &Address) -> (sockaddr_storage, libc::socklen_t) {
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
