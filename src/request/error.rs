//! Why a request cannot be made.

use crate::memory::Full;
use crate::response::{Cause, Failure};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("invalid variable name in \"{0}\"")]
    VariableName(String),
    #[error(
        "invalid URL \"{0}\": it must start with http:// or https://, or with grpc:// or grpcs://"
    )]
    Scheme(String),
    #[error("invalid host \"{}\"", .0.escape_ascii())]
    Host(Vec<u8>),
    #[error("{0} in \"{1}\"")]
    InUrl(Box<Error>, String),
    #[error("\"{}\" would change the host", .0.escape_ascii())]
    ChangesHost(Vec<u8>),
    #[error("a variable would make the host a unix socket")]
    MakesSocket,
    #[error("dot segment in \"{}\"", .0.escape_ascii())]
    DotSegment(Vec<u8>),
    /// The URL is for the log alone, since it may be from a hidden body.
    #[error("the url is forbidden: {1}")]
    Forbidden(String, UrlError),
    #[error("the Link header is malformed")]
    Link,
    #[error("uri too long")]
    LongUri,
    #[error("invalid method \"{}\"", .0.escape_ascii())]
    Method(Vec<u8>),
    #[error("control character in header \"{0}\"")]
    HeaderValue(String),
    #[error("a value in the JSON body is not UTF-8")]
    BodyValue,
    #[error("an argument in a multipart body has a line break")]
    BodyBreak,
    #[error("a gRPC message must be under 4 GiB")]
    LongMessage,
    #[error("the upstream has \"{0}\", which fan-outs cannot follow")]
    Balancer(String),
    #[error("empty TLS name")]
    TlsName,
    #[error("a certificate's file name is not UTF-8")]
    CertificateName,
    #[error("no value for ${0}")]
    Unset(String),
    #[error("more items than fanout_max_tasks allows")]
    TooManyItems,
    #[error(transparent)]
    Memory(#[from] Full),
}

/// No message here names a path, because a client must not learn BASE from it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error("a host without a scheme")]
    NoScheme,
    #[error("not under an allowed prefix")]
    Outside,
    #[error("a backslash")]
    Backslash,
    #[error("a dot segment or too long a path")]
    Path,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let cause = match error {
            Error::Unset(_) => Cause::Dependency,
            Error::Link => Cause::Protocol,
            Error::TooManyItems => Cause::TooLarge,
            Error::Memory(_) => Cause::Overloaded,
            _ => Cause::Invalid,
        };
        // A value may be from a hidden body.
        let public = match error {
            Error::Host(_) => Some("invalid host"),
            Error::ChangesHost(_) => Some("a value would change the host"),
            Error::DotSegment(_) => Some("dot segment in the path"),
            Error::Method(_) => Some("invalid method"),
            _ => None,
        };
        Self::redacted(cause, error, public)
    }
}

/// Prepares a client's text for a message: escapes it, and cuts it short.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
