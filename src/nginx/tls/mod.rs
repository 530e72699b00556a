//! TLS to servers, through the OpenSSL that nginx is linked with.

#[cfg(ngx_feature = "http_ssl")]
mod connection;
#[cfg_attr(not(ngx_feature = "http_ssl"), path = "absent/context.rs")]
mod context;
mod options;
#[cfg(ngx_feature = "http_ssl")]
mod setup;

pub use context::TlsContext;
pub use options::{PROTOCOLS, Passwords, TlsOptions};
