//! The head of a response.

use http::StatusCode;

use super::headers::Headers;

#[derive(Clone, Debug, Default)]
pub struct Head {
    pub status: StatusCode,
    /// Empty for the status's usual phrase.
    pub reason: Box<[u8]>,
    pub headers: Headers,
}
