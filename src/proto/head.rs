//! The head of a response.

use std::borrow::Cow;

use http::StatusCode;

use super::headers::Headers;

#[derive(Clone, Debug, Default)]
pub struct Head {
    pub status: StatusCode,
    /// Whether it is a server's own, to be passed on as a proxy would.
    pub relayed: bool,
    /// Whether its `Cache-Control` must outlast nginx's `expires`, which would replace it.
    pub keeps_cache_control: bool,
    pub reason: Cow<'static, [u8]>,
    pub headers: Headers,
    /// If any are to follow the body. They may not be known yet.
    pub trailers: Option<Headers>,
}
