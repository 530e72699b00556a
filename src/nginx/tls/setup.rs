//! Applies the options to a new context, as the proxy module does for `proxy_ssl_*`.

use std::io::IsTerminal;
use std::ptr;

use nginx_sys::{
    NGX_SSL_SSLv2, NGX_SSL_SSLv3, NGX_SSL_TLSv1, NGX_SSL_TLSv1_1, NGX_SSL_TLSv1_2, NGX_SSL_TLSv1_3,
    SSL_CTX_set_default_verify_paths, SSL_CTX_set_verify, SSL_VERIFY_NONE, SSL_VERIFY_PEER,
    ngx_array_t, ngx_keyval_t, ngx_pool_cleanup_add, ngx_ssl_certificate, ngx_ssl_ciphers,
    ngx_ssl_cleanup_ctx, ngx_ssl_client_session_cache, ngx_ssl_conf_commands, ngx_ssl_create,
    ngx_ssl_crl, ngx_ssl_preserve_passwords, ngx_ssl_t, ngx_ssl_trusted_certificate,
};

use super::options::{PROTOCOLS, TlsOptions};
use crate::nginx::conf::Conf;
use crate::nginx::error::{Error, NoMemory};
use crate::nginx::ffi::{check, shim};

const BITS: [u32; PROTOCOLS.len()] = [
    NGX_SSL_SSLv2,
    NGX_SSL_SSLv3,
    NGX_SSL_TLSv1,
    NGX_SSL_TLSv1_1,
    NGX_SSL_TLSv1_2,
    NGX_SSL_TLSv1_3,
];

/// Creates a context that lives as long as the configuration.
pub fn create(conf: &Conf, options: &TlsOptions) -> Result<*mut ngx_ssl_t, Error> {
    let (cf, pool) = (conf.as_ptr(), conf.pool());
    let ssl = pool.zeroed::<ngx_ssl_t>(1)?;
    let require = |status, setting: &str| check(status, || Error::Unusable(setting.into()));
    let string = |text: &str| pool.string(text.as_bytes());

    let chosen = PROTOCOLS.iter().zip(BITS).filter(|(name, _)| options.protocols.contains(name));
    let protocols = chosen.fold(0, |all, (_, bit)| all | bit);

    // SAFETY: `ssl` and the strings are in the configuration's pool, whose cleanup frees the
    // context. nginx logs the cause of each failure.
    unsafe {
        (*ssl).log = (*cf).log;
        let cleanup = ngx_pool_cleanup_add((*cf).pool, 0).as_mut().ok_or(NoMemory)?;
        require(ngx_ssl_create(ssl, protocols as _, ptr::null_mut()), "TLS")?;
        cleanup.handler = Some(ngx_ssl_cleanup_ctx);
        cleanup.data = ssl.cast();

        if let Some(list) = &options.ciphers {
            require(
                ngx_ssl_ciphers(cf, ssl, &mut string(list)?, 0),
                &format!("ciphers \"{list}\""),
            )?;
        }

        if let Some([certificate, key]) = &options.identity {
            // With no list at all, OpenSSL asks for the passphrase, and waits for somebody to type.
            let passwords = match options.passwords {
                Some(passwords) => passwords.0,
                None if std::io::stdin().is_terminal() => ptr::null_mut(),
                None => ngx_ssl_preserve_passwords(cf, ptr::null_mut()),
            };
            let (one, two) = (&mut string(certificate)?, &mut string(key)?);
            let status = ngx_ssl_certificate(cf, ssl, one, two, passwords);
            require(status, &format!("certificate \"{certificate}\" with key \"{key}\""))?;
        }

        let TlsOptions { verify, verify_depth, trusted, crl, .. } = options;
        let status =
            ngx_ssl_trusted_certificate(cf, ssl, &mut string(trusted)?, *verify_depth as _);
        require(status, &format!("trusted certificate \"{trusted}\""))?;
        if trusted.is_empty() && *verify && SSL_CTX_set_default_verify_paths((*ssl).ctx) == 0 {
            return Err(Error::Unusable("the system's trusted certificates".into()));
        }
        require(ngx_ssl_crl(cf, ssl, &mut string(crl)?), &format!("CRL \"{crl}\""))?;

        // This removes nginx's callback, which lets every handshake finish.
        let mode = if *verify { SSL_VERIFY_PEER } else { SSL_VERIFY_NONE };
        SSL_CTX_set_verify((*ssl).ctx, mode as _, None);
        // A write that is tried again brings the same bytes, but perhaps from another address.
        shim::ngx_shim_ssl_accept_moving_buffer((*ssl).ctx);

        require(ngx_ssl_client_session_cache(cf, ssl, options.session_reuse.into()), "TLS")?;

        // The commands come last, so that they can override the other options.
        let command = |[key, value]: &[String; 2]| {
            Ok::<_, NoMemory>(ngx_keyval_t { key: string(key)?, value: string(value)? })
        };
        let mut commands = options.commands.iter().map(command).collect::<Result<Vec<_>, _>>()?;
        let (elts, nelts) = (commands.as_mut_ptr().cast(), commands.len());
        let status =
            ngx_ssl_conf_commands(cf, ssl, &mut ngx_array_t { elts, nelts, ..std::mem::zeroed() });
        require(status, &format!("the OpenSSL commands {:?}", options.commands))?;
    }
    Ok(ssl)
}
