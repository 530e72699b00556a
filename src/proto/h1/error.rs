//! How a response can be wrong.

/// This limit includes the heads of interim responses. Trailers may take as many bytes again.
pub const MAX_HEAD: usize = 64 * 1024;
pub const MAX_HEADERS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("invalid status line")]
    StatusLine,
    #[error("invalid header")]
    Header,
    #[error("response head or trailers over {MAX_HEAD} bytes or {MAX_HEADERS} lines")]
    TooLarge,
    #[error("the server switched protocols")]
    Upgrade,
    #[error("invalid or conflicting Content-Length")]
    ContentLength,
    #[error("unknown or conflicting Transfer-Encoding")]
    TransferEncoding,
    #[error("invalid chunk")]
    Chunk,
    #[error("connection closed before the response was complete")]
    Incomplete,
}
