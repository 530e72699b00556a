//! The servers of `upstream` blocks.

use nginx_sys::{
    ngx_current_msec, ngx_http_upstream_rr_peers_t, ngx_http_upstream_server_t,
    ngx_http_upstream_srv_conf_t, ngx_uint_t,
};
use ngx::http::{HttpModuleMainConf, NgxHttpUpstreamModule};

use super::conf::Conf;
use super::ffi::shim;
use super::sockaddr;
use crate::proto::Address;

/// Lives as long as the configuration.
pub struct Upstream(*mut ngx_http_upstream_srv_conf_t);

/// Holds the read lock of a list of peers, if it is in a zone.
struct Locked(*mut ngx_http_upstream_rr_peers_t);

impl Upstream {
    /// Every `upstream` block, by its name in lower case.
    pub fn all(conf: &Conf) -> impl Iterator<Item = (String, Self)> {
        // SAFETY: the array holds pointers to the upstreams, which are all parsed by now.
        unsafe {
            let main = NgxHttpUpstreamModule::main_conf(&*conf.as_ptr());
            let all = main.map_or(&[][..], |main| main.upstreams.as_slice());
            // Those with no configuration are the hosts of `proxy_pass` and its kin.
            let is_block =
                |&&conf: &&*mut ngx_http_upstream_srv_conf_t| !(*conf).srv_conf.is_null();
            all.iter().filter(is_block).map(|&conf| {
                let name = String::from_utf8_lossy((*conf).host.as_bytes()).to_ascii_lowercase();
                (name, Self(conf))
            })
        }
    }

    /// The primary servers and the backups that are not `down`, as of now. Those marked `drain`
    /// count if `draining`.
    pub fn addresses(&self, draining: bool) -> [Vec<Address>; 2] {
        // SAFETY: the shim only compares the number.
        let serves = |down| down == 0 || draining && unsafe { shim::ngx_shim_draining(down) } != 0;

        // SAFETY: nginx itself takes the data of an upstream with a zone for round-robin peers,
        // and replaces the pointer before the workers start. The backups have a lock of their own.
        unsafe {
            if !is_shared(self.0) {
                return [false, true].map(|backup| self.written(backup, serves));
            }
            let peers = (*self.0).peer.data.cast::<ngx_http_upstream_rr_peers_t>();
            [peers, (*peers).next].map(|peers| shared(peers, serves))
        }
    }

    /// The `server` lines. Unlike the peers, they have the same form under every balancer.
    fn written(&self, backup: bool, serves: impl Fn(ngx_uint_t) -> bool) -> Vec<Address> {
        // SAFETY: a block has the array, and each server `naddrs` addresses, in the configuration.
        unsafe {
            let servers: &[ngx_http_upstream_server_t] = (*(*self.0).servers).as_slice();
            (servers.iter().filter(|server| (server.backup() != 0) == backup))
                .filter(|server| serves(server.down))
                .flat_map(|server| (0..server.naddrs).map(|index| *server.addrs.add(index)))
                .filter_map(|address| sockaddr::read(address.sockaddr))
                .collect()
        }
    }

    /// Changes when the addresses are worth reading again: with nginx's clock if they are in a zone,
    /// and otherwise never.
    pub fn version(&self) -> usize {
        // SAFETY: the upstream is alive, and only this thread sets the clock.
        unsafe { if is_shared(self.0) { ngx_current_msec } else { 0 } }
    }
}

#[cfg(ngx_feature = "http_upstream_zone")]
unsafe fn is_shared(conf: *mut ngx_http_upstream_srv_conf_t) -> bool {
    // SAFETY: the caller passes a live upstream.
    unsafe { !(*conf).shm_zone.is_null() }
}

#[cfg(not(ngx_feature = "http_upstream_zone"))]
unsafe fn is_shared(_: *mut ngx_http_upstream_srv_conf_t) -> bool {
    false
}

/// # Safety
/// `peers` must be null or a live list.
unsafe fn shared(
    peers: *mut ngx_http_upstream_rr_peers_t,
    serves: impl Fn(ngx_uint_t) -> bool,
) -> Vec<Address> {
    if peers.is_null() {
        return Vec::new();
    }

    // SAFETY: the caller's promise. Under the lock no peer is freed, and no pointer outlasts it.
    unsafe {
        shim::ngx_shim_peers_rlock(peers);
        let _locked = Locked(peers);
        std::iter::successors((*peers).peer.as_ref(), |peer| peer.next.as_ref())
            .filter(|peer| serves(peer.down))
            .filter_map(|peer| sockaddr::read(peer.sockaddr))
            .collect()
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // SAFETY: made only right after taking the lock.
        unsafe { shim::ngx_shim_peers_unlock(self.0) };
    }
}
