//! The options of a TLS context.

use nginx_sys::ngx_array_t;

pub const PROTOCOLS: [&str; 6] = ["SSLv2", "SSLv3", "TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];

#[derive(PartialEq, Eq, Hash)]
pub struct TlsOptions {
    pub verify: bool,
    pub verify_depth: usize,
    /// The file of trusted certificates. If this is empty, the system's store is used.
    pub trusted: String,
    /// The file of revoked certificates. It is empty if there is none.
    pub crl: String,
    /// The files of a client certificate and its key.
    pub identity: Option<[String; 2]>,
    /// Whether each connection may name its own certificate and key.
    pub loads_identities: bool,
    pub passwords: Option<Passwords>,
    /// Each of these is one of `PROTOCOLS`.
    pub protocols: Vec<&'static str>,
    pub ciphers: Option<String>,
    /// Names and values for `SSL_CONF_cmd`.
    pub commands: Vec<[String; 2]>,
    pub session_reuse: bool,
}

/// The passphrases of a file. nginx wipes them once it has read the configuration.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Passwords(pub(super) *mut ngx_array_t);
