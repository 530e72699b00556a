//! Why a task has no response. The errors of every layer end here, as a cause and a message.

use std::rc::Rc;

use crate::memory::Full;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {}", cause.name(), self.detail())]
pub struct Failure {
    pub cause: Cause,
    /// The message and the detail. They are boxed, so that every `Result` with a failure is small.
    texts: Box<(String, Option<String>)>,
    pub retry_safety: RetrySafety,
    pub error_source: ErrorSource,
    /// The error code with which the server reset an HTTP/2 stream.
    pub reset: Option<u8>,
    /// Whether it is that of a request which another task has made.
    pub is_shared: bool,
}

/// Decides whether a failure counts against the health of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorSource {
    Server,
    /// This machine could not begin to connect.
    Local,
    /// A shared connection has failed, and another of its tasks has reported that.
    SharedConnection,
    /// The request is larger than servers usually take.
    Request,
}

impl Failure {
    /// Makes a failure that is not worth another attempt.
    #[cold]
    pub fn new(cause: Cause, message: impl ToString) -> Self {
        let (retry_safety, error_source) = (RetrySafety::Never, ErrorSource::Server);
        let texts = Box::new((message.to_string(), None));
        Self { cause, texts, retry_safety, error_source, reset: None, is_shared: false }
    }

    /// Makes a failure of an `error` that may name a host or quote a value. If there is a `public`
    /// text, clients get that instead.
    pub fn redacted(cause: Cause, error: impl ToString, public: Option<impl ToString>) -> Self {
        let Some(public) = public else { return Self::new(cause, error) };
        let mut failure = Self::new(cause, public);
        failure.texts.1 = Some(error.to_string());
        failure
    }

    /// Any client may read this text, so it names no host or address, and quotes no value.
    pub fn message(&self) -> &str {
        &self.texts.0
    }

    /// The text for the logs.
    pub fn detail(&self) -> &str {
        self.texts.1.as_deref().unwrap_or(self.message())
    }

    /// Whether the worker itself has turned the task away, and no server has.
    pub fn is_refusal(&self, sent: bool) -> bool {
        let is_short = self.cause == Cause::Overloaded || self.error_source == ErrorSource::Local;
        self.cause == Cause::Unavailable || is_short && !sent
    }

    pub fn retry_safety(self, retry_safety: RetrySafety) -> Self {
        Self { retry_safety, ..self }
    }

    /// Adds the server's name to the text for the logs, unless the fault is the worker's own.
    pub fn at(mut self, server: Option<Rc<str>>) -> Self {
        let is_own = matches!(self.cause, Cause::Internal | Cause::Overloaded);
        if let Some(server) = server.filter(|_| !is_own) {
            self.texts.1 = Some(format!("{server}: {}", self.detail()));
        }
        self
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
    /// `fanout_breaker` lets nothing through to the task's servers, or the task has been shed.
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
