//! How a task ends: with a server's reply, or with a failure.

use std::cell::OnceCell;
use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode};

use super::Body;

/// Header lines in the order they came.
pub type Headers = Vec<(HeaderName, HeaderValue)>;

#[derive(Debug, Default)]
pub enum Outcome {
    /// Queued or running. Only a detaching fan-out ever reports this.
    #[default]
    Pending,
    Replied(Reply),
    Failed(Failure),
}

impl Outcome {
    pub fn succeeded(&self) -> bool {
        matches!(self, Self::Replied(reply) if reply.ok)
    }

    /// Neither a success nor a failure: pending or cancelled.
    pub fn unfinished(&self) -> bool {
        matches!(self, Self::Pending | Self::Failed(Failure { cause: Cause::Cancelled, .. }))
    }

    pub fn failed(&self) -> bool {
        !self.succeeded() && !self.unfinished()
    }

    pub fn reply(&self) -> Option<&Reply> {
        match self {
            Self::Replied(reply) => Some(reply),
            _ => None,
        }
    }
}

/// A complete response.
#[derive(Debug, Default)]
pub struct Reply {
    pub status: StatusCode,
    /// Whether the status counts as a success.
    pub ok: bool,
    /// Only the headers that the answer will show.
    pub headers: Headers,
    pub media: Media,
    pub body: Body,
    /// Whether the body is well-formed JSON, once somebody has looked.
    pub is_json: OnceCell<bool>,
    pub retry_after: Option<Duration>,
}

/// What a `Content-Type` says of its body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Media {
    Json,
    Text,
    #[default]
    Other,
}

impl Media {
    pub fn of(content_type: &[u8]) -> Self {
        let essence = content_type.split(|&b| b == b';').next().unwrap_or_default().trim_ascii();
        let is = |part: &[u8], name: &str| part.eq_ignore_ascii_case(name.as_bytes());
        let suffix = &essence[essence.len().saturating_sub(5)..];

        if is(suffix, "/json") || is(suffix, "+json") {
            Self::Json
        } else if essence.get(..5).is_some_and(|prefix| is(prefix, "text/")) {
            Self::Text
        } else {
            Self::Other
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", cause.name())]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
    pub replay: Replay,
}

impl Failure {
    /// A failure that another attempt would not mend.
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into(), replay: Replay::Never }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Cause::Invalid, message)
    }

    pub fn replay(self, replay: Replay) -> Self {
        Self { replay, ..self }
    }
}

/// Which requests may be tried again after a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replay {
    Never,
    /// The server may have acted on the request.
    Idempotent,
    /// Nothing was sent.
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Resolve,
    Connect,
    Tls,
    Timeout,
    Protocol,
    TooLarge,
    Invalid,
    /// A batch item whose URL is out of bounds.
    Forbidden,
    Dependency,
    Internal,
    Cancelled,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Resolve => "resolve",
            Self::Connect => "connect",
            Self::Tls => "tls",
            Self::Timeout => "timeout",
            Self::Protocol => "protocol",
            Self::TooLarge => "too_large",
            Self::Invalid => "invalid",
            Self::Forbidden => "forbidden",
            Self::Dependency => "dependency",
            Self::Internal => "internal",
            Self::Cancelled => "cancelled",
        }
    }
}
