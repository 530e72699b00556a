//! TLS to servers, through the OpenSSL that nginx is linked with.

use std::ffi::{CStr, CString};
use std::net::IpAddr;
use std::ptr;

use nginx_sys::{
    NGX_SSL_CLIENT, SSL_CTX_set_default_verify_paths, SSL_CTX_set_verify, SSL_VERIFY_NONE,
    SSL_VERIFY_PEER, SSL_get_verify_result, SSL_get0_param, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS,
    X509_V_OK, X509_VERIFY_PARAM_set_hostflags, X509_VERIFY_PARAM_set1_host,
    X509_VERIFY_PARAM_set1_ip_asc, X509_verify_cert_error_string, ngx_connection_t,
    ngx_pool_cleanup_add, ngx_ssl_certificate, ngx_ssl_cleanup_ctx, ngx_ssl_create,
    ngx_ssl_create_connection, ngx_ssl_handshake, ngx_ssl_shutdown, ngx_ssl_t,
    ngx_ssl_trusted_certificate,
};

use super::conf::Conf;
use super::error::{Error, NoMemory};
use super::ffi::{AGAIN, OK, shim};
use super::log;
use super::memory::MemoryPool;
use super::peer::{self, Peer};

/// OpenSSL's own limit on a chain. nginx's default, 1, refuses many public sites.
const VERIFY_DEPTH: isize = 100;

/// Lives as long as the configuration.
pub struct Context {
    ssl: *mut ngx_ssl_t,
    verify: bool,
}

impl Context {
    /// With no `trusted` file, the system's store is trusted. `identity` is a certificate and key.
    pub fn new(
        conf: &Conf,
        verify: bool,
        trusted: Option<&str>,
        identity: Option<[&str; 2]>,
    ) -> Result<Self, Error> {
        let (cf, pool) = (conf.as_ptr(), conf.pool());
        let ssl = pool.zeroed::<ngx_ssl_t>(1)?;

        // SAFETY: `ssl` and the file names are in the configuration's pool, whose cleanup frees
        // the context. nginx logs the cause of each failure.
        unsafe {
            (*ssl).log = (*cf).log;
            let cleanup = ngx_pool_cleanup_add((*cf).pool, 0).as_mut().ok_or(NoMemory)?;
            if ngx_ssl_create(ssl, shim::ngx_shim_ssl_protocols(), ptr::null_mut()) != OK {
                return Err(Error::TlsContext);
            }
            cleanup.handler = Some(ngx_ssl_cleanup_ctx);
            cleanup.data = ssl.cast();

            if let Some([certificate, key]) = identity {
                let mut files =
                    [pool.string(certificate.as_bytes())?, pool.string(key.as_bytes())?];
                let [one, two] = &mut files;
                if ngx_ssl_certificate(cf, ssl, one, two, ptr::null_mut()) != OK {
                    return Err(Error::Certificate(certificate.into(), key.into()));
                }
            }

            if let Some(file) = trusted {
                let mut name = pool.string(file.as_bytes())?;
                if ngx_ssl_trusted_certificate(cf, ssl, &mut name, VERIFY_DEPTH) != OK {
                    return Err(Error::TrustedCertificate(file.into()));
                }
            } else if verify && SSL_CTX_set_default_verify_paths((*ssl).ctx) == 0 {
                return Err(Error::SystemCertificates);
            }

            // In place of nginx's callback, which lets every handshake finish.
            let mode = if verify { SSL_VERIFY_PEER } else { SSL_VERIFY_NONE };
            SSL_CTX_set_verify((*ssl).ctx, mode as _, None);
            // A write that is tried again brings the same bytes, but perhaps from another address.
            shim::ngx_shim_ssl_accept_moving_buffer((*ssl).ctx);
        }

        Ok(Self { ssl, verify })
    }

    /// Secures `peer`, whose certificate must be for `name`: a DNS name or an IP address.
    pub async fn handshake(
        &self,
        peer: &mut Peer,
        name: &str,
        identity: Option<&[String; 2]>,
    ) -> Result<(), Error> {
        let c = peer.secure(close)?;

        // SAFETY: the connection lives as long as `peer`, and has `ssl` once `prepare` succeeds.
        unsafe {
            self.prepare(c, name, identity)?;

            if ngx_ssl_handshake(c) == AGAIN {
                (*(*c).ssl).handler = Some(handshake_ended);
                peer.until(|| (*(*c).ssl).handler.is_none()).await;
            }

            let verdict = SSL_get_verify_result((*(*c).ssl).connection);
            if self.verify && verdict != X509_V_OK as std::ffi::c_long {
                let reason =
                    CStr::from_ptr(X509_verify_cert_error_string(verdict)).to_string_lossy();
                return Err(Error::Untrusted { name: name.into(), reason: reason.into() });
            }
            if (*(*c).ssl).handshaked() == 0 {
                return Err(log::last_error("handshake failed"));
            }
        }
        Ok(())
    }

    /// # Safety
    /// `c` must be a live connection with a pool.
    unsafe fn prepare(
        &self,
        c: *mut ngx_connection_t,
        name: &str,
        identity: Option<&[String; 2]>,
    ) -> Result<(), Error> {
        let text = CString::new(name).map_err(|_| Error::TlsName(name.into()))?;

        // SAFETY: the caller's promise; OpenSSL copies the name.
        unsafe {
            if ngx_ssl_create_connection(self.ssl, c, NGX_SSL_CLIENT as _) != OK {
                return Err(log::last_error("could not start TLS"));
            }

            let ssl = (*(*c).ssl).connection;
            let expected = SSL_get0_param(ssl);
            X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
            let named = if name.parse::<IpAddr>().is_ok() {
                X509_VERIFY_PARAM_set1_ip_asc(expected, text.as_ptr()) == 1
            } else {
                X509_VERIFY_PARAM_set1_host(expected, text.as_ptr(), name.len()) == 1
                    && shim::ngx_shim_ssl_set_server_name(ssl, text.as_ptr()) == 1
            };
            if !named {
                return Err(Error::TlsName(name.into()));
            }

            if let Some([certificate, key]) = identity {
                let pool = MemoryPool::new((*c).pool);
                let mut files =
                    [pool.string(certificate.as_bytes())?, pool.string(key.as_bytes())?];
                let [certificate, key] = &mut files;
                if shim::ngx_shim_ssl_connection_certificate(c, certificate, key) != OK {
                    return Err(log::last_error("cannot load the client certificate"));
                }
            }
        }
        Ok(())
    }
}

unsafe extern "C" fn handshake_ended(c: *mut ngx_connection_t) {
    // SAFETY: nginx calls this for the connection of a peer that waits in `handshake`.
    unsafe {
        (*(*c).ssl).handler = None;
        peer::resume(c);
    }
}

/// Frees a connection's TLS state at once, as nginx does for an idle upstream connection.
///
/// # Safety
/// `c` must be a live connection.
unsafe fn close(c: *mut ngx_connection_t) {
    // SAFETY: the caller's promise. With both flags, the shutdown does no I/O and cannot be pending.
    unsafe {
        if let Some(ssl) = (*c).ssl.as_mut() {
            ssl.set_no_wait_shutdown(1);
            ssl.set_no_send_shutdown(1);
            ngx_ssl_shutdown(c);
        }
    }
}
