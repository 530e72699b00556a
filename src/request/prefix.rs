//! The prefixes of `allow=`, which a URL from data must lie under.

use std::rc::Rc;

use super::error::{Error, UrlError};
use super::escape;
use super::origin::Origin;
use super::target::{self, without_query};

#[derive(Clone, Debug)]
pub struct Prefix {
    pub origin: Rc<Origin>,
    /// The path is escaped, and begins with `/`.
    pub path: String,
}

#[derive(Debug, thiserror::Error)]
pub enum PrefixError {
    #[error("prefix \"{0}\" cannot have a variable, a query or a fragment")]
    NotLiteral(String),
    #[error("{1} in prefix \"{0}\"")]
    Origin(String, Error),
    #[error("{1} in prefix \"{0}\"")]
    Path(String, UrlError),
}

impl Prefix {
    pub fn parse(url: &str) -> Result<Self, PrefixError> {
        if url.contains(['$', '?', '#']) {
            return Err(PrefixError::NotLiteral(url.into()));
        }

        let (origin, uri) = target::split(url).map_err(|it| PrefixError::Origin(url.into(), it))?;
        let path = request_target("", uri).map_err(|it| PrefixError::Path(url.into(), it))?;
        Ok(Self { origin: Rc::new(origin), path })
    }

    pub(super) fn covers(&self, origin: &Origin, uri: &str) -> bool {
        let on_boundary =
            |rest: &str| rest.is_empty() || rest.starts_with('/') || self.path.ends_with('/');
        *self.origin == *origin
            && without_query(uri).strip_prefix(&self.path).is_some_and(on_boundary)
    }
}

/// The origin and the request target of an absolute URL. The origin is that of one of `allowed`,
/// however the URL spelled it.
pub(super) fn place(allowed: &[Prefix], url: &str) -> Result<(Rc<Origin>, String), UrlError> {
    let (origin, uri) = target::split(url).map_err(|_| UrlError::Outside)?;
    let uri = request_target("", uri)?;
    let prefix = allowed.iter().find(|prefix| prefix.covers(&origin, &uri));
    Ok((prefix.ok_or(UrlError::Outside)?.origin.clone(), uri))
}

/// Escapes `text`, appends it to `escaped`, and checks the result as a request target.
pub(super) fn request_target(escaped: &str, text: &str) -> Result<String, UrlError> {
    // Some servers take a backslash for a slash, so there is no telling where it leads.
    if without_query(text).contains('\\') {
        return Err(UrlError::Backslash);
    }

    let mut uri = Vec::with_capacity(escaped.len() + text.len() + 1);
    uri.extend_from_slice(escaped.as_bytes());
    escape::url(&mut uri, text.as_bytes());
    let uri = target::path_and_query(uri).map_err(|_| UrlError::Path)?;
    Ok(String::from_utf8(uri).expect("escaped text is ASCII"))
}
