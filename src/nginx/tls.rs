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
use super::peer::{self, Peer};
use super::pool::Pool;
use super::{AGAIN, NoMemory, OK, log, shim};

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
    ) -> Result<Self, String> {
        let (cf, pool) = (conf.as_ptr(), conf.pool());
        let ssl = pool.zeroed::<ngx_ssl_t>(1)?;
        let check = |status, what: &str| match status {
            OK => Ok(()),
            _ => Err(format!("cannot use {what}")),
        };

        // SAFETY: `ssl` and the file names are in the configuration's pool, whose cleanup frees
        // the context. nginx logs the cause of each failure.
        unsafe {
            (*ssl).log = (*cf).log;
            let cleanup = ngx_pool_cleanup_add((*cf).pool, 0).as_mut().ok_or(NoMemory)?;
            check(ngx_ssl_create(ssl, shim::ngx_shim_ssl_protocols(), ptr::null_mut()), "TLS")?;
            cleanup.handler = Some(ngx_ssl_cleanup_ctx);
            cleanup.data = ssl.cast();

            if let Some([certificate, key]) = identity {
                let mut files =
                    [pool.string(certificate.as_bytes())?, pool.string(key.as_bytes())?];
                let [one, two] = &mut files;
                let status = ngx_ssl_certificate(cf, ssl, one, two, ptr::null_mut());
                check(status, &format!("certificate \"{certificate}\" with key \"{key}\""))?;
            }

            if let Some(file) = trusted {
                let mut name = pool.string(file.as_bytes())?;
                let status = ngx_ssl_trusted_certificate(cf, ssl, &mut name, VERIFY_DEPTH);
                check(status, &format!("trusted certificate \"{file}\""))?;
            } else if verify && SSL_CTX_set_default_verify_paths((*ssl).ctx) == 0 {
                return Err("cannot use the system's trusted certificates".into());
            }

            // In place of nginx's callback, which lets every handshake finish.
            let mode = if verify { SSL_VERIFY_PEER } else { SSL_VERIFY_NONE };
            SSL_CTX_set_verify((*ssl).ctx, mode as _, None);
            // hyper may retry a write from another address.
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
    ) -> Result<(), String> {
        let c = peer.with_pool()?;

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
                return Err(format!("certificate of \"{name}\" not accepted: {reason}"));
            }
            if (*(*c).ssl).handshaked() == 0 {
                return Err(log::complaint("handshake failed"));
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
    ) -> Result<(), String> {
        let text = CString::new(name).map_err(|error| error.to_string())?;

        // SAFETY: the caller's promise; OpenSSL copies the name.
        unsafe {
            if ngx_ssl_create_connection(self.ssl, c, NGX_SSL_CLIENT as _) != OK {
                return Err(log::complaint("could not start TLS"));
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
                return Err(format!("cannot use TLS name \"{name}\""));
            }

            if let Some([certificate, key]) = identity {
                let pool = Pool::new((*c).pool);
                let mut files =
                    [pool.string(certificate.as_bytes())?, pool.string(key.as_bytes())?];
                let [certificate, key] = &mut files;
                if shim::ngx_shim_ssl_connection_certificate(c, certificate, key) != OK {
                    return Err(log::complaint("cannot load the client certificate"));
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
pub(super) unsafe fn close(c: *mut ngx_connection_t) {
    // SAFETY: the caller's promise. With both flags, the shutdown does no I/O and cannot be pending.
    unsafe {
        if let Some(ssl) = (*c).ssl.as_mut() {
            ssl.set_no_wait_shutdown(1);
            ssl.set_no_send_shutdown(1);
            ngx_ssl_shutdown(c);
        }
    }
}
