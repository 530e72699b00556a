//! Which addresses are this machine's, and this nginx's.

use std::fs::canonicalize;
use std::io::ErrorKind;
use std::net::{IpAddr, UdpSocket};

use nginx_sys::{ngx_cycle, ngx_listening_t};

use super::sockaddr;
use crate::proto::Address;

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
        sockets.iter().filter_map(|socket| sockaddr::read(socket.sockaddr)).any(is_reached)
    }
}

/// Whether this machine has the address. Only then can a socket be bound to it.
pub fn is_local(ip: IpAddr) -> bool {
    let is_refused =
        || UdpSocket::bind((ip, 0)).is_err_and(|it| it.kind() == ErrorKind::AddrNotAvailable);
    ip.to_canonical().is_loopback() || !is_refused()
}
