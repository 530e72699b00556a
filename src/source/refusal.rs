//! Requests that are turned down before anything is sent.

use std::error::Error;

use http::StatusCode;
use serde_json::json;

use crate::format;
use crate::json::MAX_DEPTH;
use crate::memory::Full;
use crate::program;
use crate::proto::{Head, Header};
use crate::request::{batch, quote};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("invalid header \"{}\"", .0.escape_ascii())]
    Header(Vec<u8>),
    #[error("invalid HTTP method")]
    Method,
    #[error("the Fanout-Depth header is not a number")]
    Depth,
    #[error("the request comes from a fan-out, and fanout_max_depth is {0}")]
    Loop(usize),
    #[error("more items than fanout_max_tasks allows ({0})")]
    TooManyItems(usize),
    #[error("a batch must be a POST")]
    NoPost,
    #[error("only GET and HEAD are allowed here")]
    NoGet,
    #[error("only DELETE is allowed here")]
    NoDelete,
    #[error("{0} cannot be made: {1}")]
    Unmade(String, Box<str>),
    #[error("the {what} exceeds {directive} ({limit})")]
    Large { what: &'static str, directive: &'static str, limit: usize },
    #[error("cannot decode Content-Encoding {}", quote(.0))]
    Coding(Box<str>),
    #[error("the {0} does not match its Content-Encoding: {1}")]
    Decoding(&'static str, String),
    #[error("the request's body is not JSON of at most {MAX_DEPTH} levels")]
    NotJson,
    #[error(transparent)]
    Batch(batch::Error),
    #[error("no such job")]
    NoJob,
    #[error("no such path")]
    NoPath,
    #[error("a request with an Origin header may not change anything here")]
    FromBrowser,
    #[error("too many fan-outs are detached: fanout_max_detached is reached")]
    TooManyDetached,
    #[error(transparent)]
    Overloaded(Box<dyn Error>),
    #[error(transparent)]
    Late(program::Error),
    #[error(transparent)]
    Internal(Box<dyn Error>),
}

impl From<Full> for Refusal {
    fn from(full: Full) -> Self {
        Self::Overloaded(full.into())
    }
}

impl From<batch::Error> for Refusal {
    fn from(error: batch::Error) -> Self {
        if let batch::Error::Memory(full) = error { full.into() } else { Self::Batch(error) }
    }
}

impl Refusal {
    pub fn internal(error: impl Into<Box<dyn Error>>) -> Self {
        Self::Internal(error.into())
    }

    pub fn status(&self) -> StatusCode {
        self.kind().0
    }

    /// Returns the head and the body of the answer.
    pub fn answer(&self) -> (Head, String) {
        let (status, code) = self.kind();
        let mut head = format::head(status, format::JSON, true);
        head.headers.extend(match self {
            Self::NoPost => Some(Header::trusted("Allow", "POST")),
            Self::NoGet => Some(Header::trusted("Allow", "GET, HEAD")),
            Self::NoDelete => Some(Header::trusted("Allow", "DELETE")),
            Self::Coding(_) => Some(Header::trusted("Accept-Encoding", "gzip, deflate")),
            _ => None,
        });
        let body = json!({"error": {"code": code, "message": self.to_string()}});
        (head, format!("{body}\n"))
    }

    fn kind(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Header(_)
            | Self::Method
            | Self::Depth
            | Self::NotJson
            | Self::Unmade(..)
            | Self::Decoding(..)
            | Self::Batch(_) => (StatusCode::BAD_REQUEST, "invalid"),
            Self::Loop(_) => (StatusCode::LOOP_DETECTED, "loop"),
            Self::TooManyItems(_) => (StatusCode::BAD_REQUEST, "too_large"),
            Self::NoJob | Self::NoPath => (StatusCode::NOT_FOUND, "not_found"),
            Self::FromBrowser => (StatusCode::FORBIDDEN, "forbidden"),
            Self::NoPost | Self::NoGet | Self::NoDelete => {
                (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed")
            }
            Self::Coding(_) => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "invalid"),
            Self::Large { .. } => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::TooManyDetached | Self::Overloaded(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, "overloaded")
            }
            Self::Late(_) => (StatusCode::GATEWAY_TIMEOUT, "timeout"),
            Self::Internal(_) => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
        }
    }
}
