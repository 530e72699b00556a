//! How a call into nginx fails.

use std::io;

/// nginx could not allocate memory, and has logged that.
#[derive(Debug, thiserror::Error)]
#[error("out of memory")]
pub struct NoMemory;

// Which of these can happen depends on how nginx was built.
#[allow(dead_code)]
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    NoMemory(#[from] NoMemory),
    #[error(transparent)]
    System(#[from] io::Error),
    /// This is a message that nginx has logged.
    #[error("{0}")]
    Logged(String),
    /// A connection failed on this machine, before its server was involved.
    #[error(transparent)]
    Local(Box<Error>),
    #[error("\"{}\" is not UTF-8", .0.escape_ascii())]
    NotUtf8(Vec<u8>),
    #[error("invalid variable \"${0}\"")]
    Variable(String),
    #[error("the request's body was not read whole, or is gone")]
    LostBody,
    #[error("{0}")]
    Lookup(String),

    /// The text names a setting that nginx or OpenSSL has refused.
    #[error("cannot use {0}")]
    Unusable(String),
    #[error("invalid syslog parameters")]
    Syslog,
    #[error("\"transparent\" is not supported on this platform")]
    NoTransparent,

    #[error("https needs an nginx built with --with-http_ssl_module")]
    NoSsl,
    #[error("cannot read passwords from \"{0}\"")]
    Passwords(String),
    #[error("the server refused the handshake: {0}")]
    Refused(String),
    #[error("cannot use TLS name \"{0}\"")]
    TlsName(String),
    #[error("certificate of \"{name}\" not accepted: {reason}")]
    Untrusted { name: String, reason: String },

    #[error("thread pool \"{0}\" needs an nginx built with --with-threads")]
    NoThreads(String),
    #[error("the thread pool's queue is full")]
    QueueFull,
    #[error("the work panicked")]
    Panicked,
}
