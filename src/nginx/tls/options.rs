//! What a TLS context is made from.

use nginx_sys::ngx_array_t;

pub const PROTOCOLS: [&str; 6] = ["SSLv2", "SSLv3", "TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];

#[derive(PartialEq, Eq, Hash)]
pub struct TlsOptions {
    pub verify: bool,
    pub verify_depth: usize,
    /// A file; empty for the system's store.
    pub trusted: String,
    /// A file; empty for none.
    pub crl: String,
    /// The files of a client certificate and its key.
    pub identity: Option<[String; 2]>,
    /// Whether connections name such files of their own.
    pub loads_identities: bool,
    pub passwords: Option<Passwords>,
    /// Some of `PROTOCOLS`.
    pub protocols: Vec<&'static str>,
    pub ciphers: Option<String>,
    /// Names and values for `SSL_CONF_cmd`.
    pub commands: Vec<[String; 2]>,
    pub session_reuse: bool,
}

/// The passphrases of a file. nginx wipes them once it has read the configuration.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Passwords(pub(super) *mut ngx_array_t);
