//! What a log may say of a request.

use std::fmt;
use std::rc::Rc;

use http::Method;

use super::origin::Origin;

/// A label leaves out the query, which can hold a secret.
#[derive(Debug)]
pub struct Label {
    pub method: Method,
    pub origin: Rc<Origin>,
    /// The path is percent-encoded.
    pub path: String,
}

impl Label {
    pub(super) fn new(method: Method, origin: Rc<Origin>, uri: &[u8]) -> Self {
        let path = uri.split(|&byte| byte == b'?').next().unwrap_or_default();
        Self { method, origin, path: String::from_utf8_lossy(path).into() }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.method, self.origin, self.path)
    }
}
