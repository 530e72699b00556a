//! Why a task has no response. Each layer's errors end here, as a cause and a message.

use crate::memory::Full;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {}", cause.name(), self.detail())]
pub struct Failure {
    pub cause: Cause,
    /// Any client may read it, so it names no host or address, and quotes no value.
    pub message: Box<str>,
    /// The same for the logs, if they can say more.
    detail: Option<Box<str>>,
    pub retry_safety: RetrySafety,
    /// Why it is not to count against the server.
    pub error_source: Option<ErrorSource>,
    /// The error code with which the server reset an HTTP/2 stream.
    pub reset: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorSource {
    /// This machine could not begin to connect.
    Local,
    /// It has been counted already.
    Counted,
}

impl Failure {
    /// A failure that another attempt would not mend.
    pub fn new(cause: Cause, message: impl ToString) -> Self {
        let message = message.to_string().into();
        Self {
            cause,
            message,
            detail: None,
            retry_safety: RetrySafety::Never,
            error_source: None,
            reset: None,
        }
    }

    /// For an `error` whose text may name a host or quote a value. If it does, clients get the
    /// `public` text in its place.
    pub fn redacted(cause: Cause, error: impl ToString, public: Option<impl ToString>) -> Self {
        match public {
            Some(public) => {
                Self { detail: Some(error.to_string().into()), ..Self::new(cause, public) }
            }
            None => Self::new(cause, error),
        }
    }

    /// The message for the logs.
    pub fn detail(&self) -> &str {
        self.detail.as_ref().unwrap_or(&self.message)
    }

    pub(super) fn handed_over() -> Self {
        Self::new(Cause::HandedOver, "goes on from the spool")
    }

    /// Whether the worker has turned the task away, and no server.
    pub fn is_refusal(&self, sent: bool) -> bool {
        let is_short =
            self.cause == Cause::Overloaded || self.error_source == Some(ErrorSource::Local);
        self.cause == Cause::Unavailable || is_short && !sent
    }

    pub fn retry_safety(self, retry_safety: RetrySafety) -> Self {
        Self { retry_safety, ..self }
    }

    /// Names the server in the logs, if there was one and the fault may be its.
    pub fn at(self, server: Option<&str>) -> Self {
        let Some(server) =
            server.filter(|_| !matches!(self.cause, Cause::Internal | Cause::Overloaded))
        else {
            return self;
        };
        Self { detail: Some(format!("{server}: {}", self.detail()).into()), ..self }
    }
}

impl From<Full> for Failure {
    fn from(full: Full) -> Self {
        Self::new(Cause::Overloaded, full)
    }
}

/// Which requests may be tried again after a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetrySafety {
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
    /// `fanout_breaker` lets nothing through to the task's servers.
    Unavailable,
    /// The worker has no memory for it.
    Overloaded,
    Internal,
    Cancelled,
    /// The task has left this fan-out for the spool, and goes on from there.
    HandedOver,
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
            Self::Unavailable => "unavailable",
            Self::Overloaded => "overloaded",
            Self::Internal => "internal",
            Self::Cancelled => "cancelled",
            Self::HandedOver => "pending",
        }
    }
}
