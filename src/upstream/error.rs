//! What goes wrong on the way to a server and back.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use crate::engine::{Cause, Failure, RetrySafety};
use crate::proto::{h1, h2};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("fanout_breaker lets nothing through after repeated failures")]
    Unavailable,
    #[error("not connected in {0:?}")]
    ConnectTimeout(Duration),
    #[error("connected, but the server allowed no HTTP/2 stream in {0:?}")]
    NoStream(Duration),
    #[error("the server did not begin HTTP/2")]
    NoHttp2,
    #[error(transparent)]
    Stream(h2::Error),
    #[error(transparent)]
    Socket(io::Error),
    #[error("cannot read the request's body: {0}")]
    Payload(io::Error),
    #[error(transparent)]
    Response(#[from] h1::Error),
    #[error(transparent)]
    Decoding(io::Error),
    #[error("cannot decode Content-Encoding {0:?}")]
    Coding(Box<str>),
    #[error("body exceeds fanout_max_body ({0} bytes)")]
    LargeBody(usize),
    #[error("the body did not end in time")]
    LateBody,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use h1::Error::{Chunk, Incomplete, TooLarge};
        use h2::Error::{GoingAway, Lost, Malformed, Refused, Reset, Unfit, Upload};

        let (cause, retry_safety) = match error {
            Error::Unavailable => (Cause::Unavailable, RetrySafety::Never),
            Error::LateBody => (Cause::Timeout, RetrySafety::Idempotent),
            Error::ConnectTimeout(_) | Error::NoStream(_) => (Cause::Timeout, RetrySafety::Any),
            Error::NoHttp2 | Error::Stream(Refused | GoingAway) => {
                (Cause::Protocol, RetrySafety::Any)
            }
            Error::Stream(Reset(_) | Lost(_)) => (Cause::Protocol, RetrySafety::Idempotent),
            Error::Stream(Malformed(_)) => (Cause::Protocol, RetrySafety::Never),
            Error::Stream(Unfit(_)) => (Cause::Invalid, RetrySafety::Never),
            Error::Socket(ref error) if error.kind() == io::ErrorKind::PermissionDenied => {
                (Cause::Tls, RetrySafety::Any)
            }
            Error::Socket(_) | Error::Response(Chunk | Incomplete) => {
                (Cause::Protocol, RetrySafety::Idempotent)
            }
            Error::Payload(_) | Error::Stream(Upload) => (Cause::Internal, RetrySafety::Never),
            Error::Response(TooLarge) | Error::LargeBody(_) => {
                (Cause::TooLarge, RetrySafety::Never)
            }
            Error::Response(_) | Error::Decoding(_) | Error::Coding(_) => {
                (Cause::Protocol, RetrySafety::Never)
            }
        };
        let mut failure = Self::new(cause, &error).retry_safety(retry_safety);
        if let Error::Stream(Reset(code)) = error {
            failure.reset = Some(u32::from(code).try_into().unwrap_or(u8::MAX));
        }
        failure
    }
}

impl From<h1::Error> for Failure {
    fn from(error: h1::Error) -> Self {
        Error::from(error).into()
    }
}

/// Why a name stands for no server.
#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("upstream \"{0}\" may not have port {1}")]
    Port(Rc<str>, u16),
    #[error("\"{0}\" is no upstream, and there is no \"resolver\" to follow it")]
    NoUpstream(Rc<str>),
    #[error("host not found: \"{0}\"")]
    NotFound(Rc<str>),
    #[error("no resolver to resolve \"{0}\"")]
    NoResolver(Rc<str>),
    #[error("no live server in \"{0}\"")]
    AllDown(Rc<str>),
    #[error("no address for \"{0}\"")]
    NoAddress(Rc<str>),
    #[error("cannot resolve \"{0}\": {1}")]
    Lookup(Rc<str>, io::Error),
}

impl From<HostError> for Failure {
    fn from(error: HostError) -> Self {
        let lasts = matches!(error, HostError::NoResolver(_));
        let public = match &error {
            HostError::NoResolver(_) => "no resolver to resolve the host".into(),
            HostError::AllDown(_) => "the host has no live server".into(),
            HostError::Lookup(_, reason) => format!("cannot resolve the host: {reason}"),
            _ => "the host has no address".into(),
        };
        let retry_safety = if lasts { RetrySafety::Never } else { RetrySafety::Any };
        Self::redacted(Cause::Resolve, error, Some(public)).retry_safety(retry_safety)
    }
}
