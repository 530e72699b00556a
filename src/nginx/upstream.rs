//! The servers of `upstream` blocks.

use std::time::Duration;

use nginx_sys::{
    NGX_HTTP_UPS_CONF, ngx_current_msec, ngx_http_upstream_rr_peers_t, ngx_http_upstream_server_t,
    ngx_http_upstream_srv_conf_t, ngx_uint_t,
};
use ngx::http::{HttpModuleMainConf, HttpModuleServerConf, NgxHttpUpstreamModule};

use super::conf::Conf;
use super::ffi::shim;
use super::sockaddr;
use crate::proto::{PeerConfig, PeerState};

/// The block lives as long as the configuration.
pub struct UpstreamBlock(*mut ngx_http_upstream_srv_conf_t);

/// Holds the read lock of a list of peers, if it is in a zone.
struct PeersGuard(*mut ngx_http_upstream_rr_peers_t);

/// A `server` line and a peer have the same parameters, though not of the same types.
macro_rules! entry {
    ($server:expr, $sockaddr:expr, $name:expr, $backup:expr) => {
        sockaddr::read($sockaddr).map(|address| PeerConfig {
            address,
            name: Some($name.as_bytes().into()),
            weight: $server.weight as _,
            max_conns: $server.max_conns,
            max_fails: $server.max_fails,
            fail_timeout: Duration::from_secs($server.fail_timeout as u64),
            backup: $backup,
            state: state($server.down),
        })
    };
}

impl UpstreamBlock {
    pub fn all(conf: &Conf) -> impl Iterator<Item = Self> {
        // SAFETY: the array holds pointers to the upstreams, which are all parsed by now.
        unsafe {
            let main = NgxHttpUpstreamModule::main_conf(&*conf.as_ptr());
            let all = main.map_or(&[][..], |main| main.upstreams.as_slice());
            // Upstreams with no configuration are the hosts of `proxy_pass` and similar directives.
            let is_block =
                |&&conf: &&*mut ngx_http_upstream_srv_conf_t| !(*conf).srv_conf.is_null();
            all.iter().filter(is_block).map(|&conf| Self(conf))
        }
    }

    /// Returns the block in which the current directive stands, if that is an `upstream`.
    pub(super) fn being_read(conf: &Conf) -> Option<Self> {
        // SAFETY: the configuration is being read.
        let cf = unsafe { &*conf.as_ptr() };
        let is_inside = cf.cmd_type == NGX_HTTP_UPS_CONF as ngx_uint_t;
        Some(Self(is_inside.then(|| NgxHttpUpstreamModule::server_conf_mut(cf))??))
    }

    /// Returns the name in lower case.
    pub fn name(&self) -> String {
        // SAFETY: the upstream is alive.
        String::from_utf8_lossy(unsafe { (*self.0).host.as_bytes() }).to_ascii_lowercase()
    }

    /// Returns the address of the function that sets up the balancer.
    pub(super) fn balancer(&self) -> Option<usize> {
        // SAFETY: the upstream is alive.
        unsafe { (*self.0).peer.init_upstream }.map(|init| init as usize)
    }

    /// Returns the current primary servers, and then the backups.
    pub fn entries(&self) -> Vec<PeerConfig> {
        // SAFETY: nginx itself takes the data of an upstream with a zone for round-robin peers,
        // and replaces the pointer before the workers start. The backups have a lock of their own.
        unsafe {
            if !self.has_zone() {
                return self.configured();
            }
            let peers = (*self.0).peer.data.cast::<ngx_http_upstream_rr_peers_t>();
            [read_zone(peers, false), read_zone((*peers).next, true)]
                .into_iter()
                .flatten()
                .collect()
        }
    }

    #[cfg(ngx_feature = "http_upstream_zone")]
    pub fn has_zone(&self) -> bool {
        // SAFETY: the upstream is alive.
        unsafe { !(*self.0).shm_zone.is_null() }
    }

    #[cfg(not(ngx_feature = "http_upstream_zone"))]
    pub fn has_zone(&self) -> bool {
        false
    }

    /// Reads the `server` lines. Unlike the peers, they have the same form under every balancer.
    fn configured(&self) -> Vec<PeerConfig> {
        // SAFETY: a block has the array, and each server `naddrs` addresses, in the configuration.
        unsafe {
            let servers: &[ngx_http_upstream_server_t] = (*(*self.0).servers).as_slice();
            let mut entries = Vec::new();
            for server in servers {
                for index in 0..server.naddrs {
                    let address = (*server.addrs.add(index)).sockaddr;
                    entries.extend(entry!(server, address, server.name, server.backup() != 0));
                }
            }
            entries
        }
    }

    /// This number changes when the entries should be read again. In a zone, that is when nginx has
    /// changed them, and also each second, since other modules change them without notice.
    pub fn version(&self) -> usize {
        // SAFETY: the upstream is alive, and only this thread sets the clock.
        unsafe {
            if !self.has_zone() {
                return 0;
            }
            shim::ngx_shim_peers_changes((*self.0).peer.data.cast())
                .wrapping_add(ngx_current_msec / 1000)
        }
    }
}

fn state(down: ngx_uint_t) -> PeerState {
    // SAFETY: the shim only compares the number.
    match (down, unsafe { shim::ngx_shim_draining(down) }) {
        (0, _) => PeerState::Up,
        (_, 0) => PeerState::Down,
        _ => PeerState::Draining,
    }
}

/// # Safety
/// `peers` must be null or a live list.
unsafe fn read_zone(peers: *mut ngx_http_upstream_rr_peers_t, backup: bool) -> Vec<PeerConfig> {
    if peers.is_null() {
        return Vec::new();
    }

    // SAFETY: the caller's promise. Under the lock no peer is freed, and no pointer outlasts it.
    unsafe {
        shim::ngx_shim_peers_rlock(peers);
        let _guard = PeersGuard(peers);
        std::iter::successors((*peers).peer.as_ref(), |peer| peer.next.as_ref())
            .filter_map(|peer| entry!(peer, peer.sockaddr, peer.server, backup))
            .collect()
    }
}

impl Drop for PeersGuard {
    fn drop(&mut self) {
        // SAFETY: made only right after taking the lock.
        unsafe { shim::ngx_shim_peers_unlock(self.0) };
    }
}
