//! A request that is ready to be sent, any number of times.

use std::cell::OnceCell;
use std::fmt;
use std::rc::Rc;

use http::Method;
use http::uri::PathAndQuery;

use super::Payload;
use crate::engine::Headers;
use crate::wire::origin::Origin;

#[derive(Debug)]
pub struct Call {
    pub method: Method,
    pub origin: Rc<Origin>,
    pub path: PathAndQuery,
    pub headers: Headers,
    pub body: Payload,
    pub tls: Option<Rc<Tls>>,
    /// What a small call puts on the wire, once it has been sent.
    pub(super) encoded: OnceCell<Vec<u8>>,
}

impl Call {
    /// Not ready until an envelope has sealed it.
    pub fn new(
        method: Method,
        origin: Rc<Origin>,
        path: PathAndQuery,
        headers: Headers,
        body: Payload,
    ) -> Self {
        Self { method, origin, path, headers, body, tls: None, encoded: OnceCell::new() }
    }
}

/// Who a TLS connection expects, and who it says it is.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Tls {
    /// Tells the configurations apart: verification, trusted and fixed certificates.
    pub context: usize,
    /// A DNS name, or an IP address without brackets.
    pub name: String,
    /// The files of a client certificate and its key, where variables choose them.
    pub identity: Option<[String; 2]>,
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.method, self.origin, self.path)
    }
}

/// The same methods as `proxy_next_upstream` holds safe to send twice.
pub fn is_idempotent(method: &Method) -> bool {
    !["POST", "PATCH", "LOCK"].iter().any(|name| name.eq_ignore_ascii_case(method.as_str()))
}

/// Whether a request only reads, so that nothing is lost if it is cancelled.
pub fn is_safe(method: &Method) -> bool {
    matches!(*method, Method::GET | Method::HEAD | Method::OPTIONS)
}
