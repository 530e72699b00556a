//! DNS lookups through the `resolver` of a location.

use std::net::IpAddr;
use std::ptr::NonNull;

use nginx_sys::{ngx_http_core_loc_conf_t, ngx_msec_t, ngx_resolver_t};
use ngx::async_::resolver::{Error as LookupError, Resolver};

use super::error::Error;
use super::log::ErrorLog;
use super::memory::{MemoryPool, OwnedMemoryPool};
use super::sockaddr;
use crate::proto::Address;

/// This is nginx's default, which it does not fill in for the `http` block.
const TIMEOUT: ngx_msec_t = 30_000;
const UNSET: ngx_msec_t = ngx_msec_t::MAX;

/// The resolver lives as long as the configuration.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct NginxResolver {
    resolver: NonNull<ngx_resolver_t>,
    timeout: ngx_msec_t,
}

impl NginxResolver {
    /// # Safety
    /// `core` must have been merged.
    pub(super) unsafe fn of(core: &ngx_http_core_loc_conf_t) -> Option<Self> {
        let resolver = NonNull::new(core.resolver)?;
        // Without the directive there is a dummy with no servers, on which ngx's wrapper crashes.
        // SAFETY: a merged location's resolver is initialised.
        let real = unsafe { resolver.as_ref() }.connections.nelts > 0;
        let timeout = if core.resolver_timeout == UNSET { TIMEOUT } else { core.resolver_timeout };
        real.then_some(Self { resolver, timeout })
    }

    pub async fn resolve(self, name: &str) -> Result<Vec<IpAddr>, Error> {
        // SAFETY: the main log outlives every task.
        let scratch = unsafe { OwnedMemoryPool::new(ErrorLog::main().as_ptr()) }?;
        // SAFETY: `scratch` is declared first, so it is dropped after all that uses it.
        let (pool, results) = unsafe {
            (MemoryPool::new(scratch.as_ptr()), ngx::core::Pool::from_ngx_pool(scratch.as_ptr()))
        };
        // nginx writes to the name.
        let name = pool.string(name.as_bytes())?;

        let resolver = Resolver::from_resolver(self.resolver, self.timeout);
        let found = resolver.resolve_name(&name, &results).await.map_err(|error| match error {
            LookupError::Resolver(reason, _name) => Error::Lookup(reason.to_string()),
            other => Error::Lookup(other.to_string()),
        })?;

        // SAFETY: the resolver returns whole addresses.
        let addresses = found.iter().filter_map(|found| unsafe { sockaddr::read(found.sockaddr) });
        let ips = addresses.filter_map(|address| match address {
            Address::Inet(address) => Some(address.ip()),
            Address::Unix(_) => None,
        });
        Ok(ips.collect())
    }
}
