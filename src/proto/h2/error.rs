//! How a stream can end without its response.

use std::error::Error as _;

use h2::Reason;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0} cannot be sent over HTTP/2")]
    Unfit(&'static str),
    #[error("cannot read the request's body")]
    Upload,
    /// The server promises that it has not acted on the request, here and in `GoingAway`.
    #[error("the server refused the stream")]
    Refused,
    #[error("the server takes no more streams on its connection")]
    GoingAway,
    #[error("the server reset the stream with {0:?}")]
    Reset(Reason),
    #[error("invalid HTTP/2 response: {0}")]
    Malformed(Reason),
    /// The connection failed, perhaps because of another stream.
    #[error("connection lost before the response was complete: {0}")]
    Lost(String),
}

impl Error {
    /// A server that has begun its response has acted, whatever it says later.
    pub fn after_head(self) -> Self {
        match self {
            Self::Refused => Self::Reset(Reason::REFUSED_STREAM),
            Self::GoingAway => Self::Lost("the server sent GOAWAY".into()),
            other => other,
        }
    }
}

impl From<hyper::Error> for Error {
    fn from(error: hyper::Error) -> Self {
        let Some(cause) = error.source().and_then(|it| it.downcast_ref::<h2::Error>()) else {
            return Self::Lost(error.source().map_or(error.to_string(), ToString::to_string));
        };
        match cause.reason() {
            // A stream that the server has accepted does not get this error from a GOAWAY.
            Some(_) if cause.is_go_away() && cause.is_remote() => Self::GoingAway,
            Some(Reason::REFUSED_STREAM) if cause.is_remote() => Self::Refused,
            Some(reason) if cause.is_remote() => Self::Reset(reason),
            Some(reason) if cause.is_reset() && cause.is_library() => Self::Malformed(reason),
            Some(_) if cause.is_reset() => Self::Upload,
            _ => Self::Lost(cause.to_string()),
        }
    }
}
