//! What goes wrong on the way to a server and back.

use std::io;
use std::time::Duration;

use crate::proto::{h1, h2};
use crate::response::{Cause, ErrorSource, Failure, RetrySafety};
use crate::runtime::ConnectError;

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
    #[error("cannot decode Content-Encoding {0:?}")]
    Coding(Box<str>),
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
            Error::Response(TooLarge) => (Cause::TooLarge, RetrySafety::Never),
            Error::Response(_) | Error::Coding(_) => (Cause::Protocol, RetrySafety::Never),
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

impl From<ConnectError> for Failure {
    fn from(error: ConnectError) -> Self {
        let cause = if error.is_in_handshake { Cause::Tls } else { Cause::Connect };
        let mut failure = Self::redacted(cause, error.text, error.public_text);
        if error.is_local {
            failure.error_source = ErrorSource::Local;
        }
        failure.retry_safety(RetrySafety::Any)
    }
}
