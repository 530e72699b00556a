//! How a task stands or has ended.

use std::fmt;

use super::failure::{Cause, Failure};
use super::message::{AttemptResult, CacheUse, Response};

#[derive(Clone, Default)]
pub enum Outcome {
    /// The task is queued or running. An answer shows this only if tasks go on after it.
    #[default]
    Pending,
    Responded(Box<Response>),
    Failed(Failure),
}

impl From<AttemptResult> for Outcome {
    fn from(result: AttemptResult) -> Self {
        result.map_or_else(Self::Failed, Self::Responded)
    }
}

impl Outcome {
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Pending)
    }

    pub fn succeeded(&self) -> bool {
        matches!(self, Self::Responded(response) if response.ok)
    }

    /// Whether it is neither a success nor a failure: pending, handed over or cancelled.
    pub fn unfinished(&self) -> bool {
        use Cause::{Cancelled, HandedOver};
        matches!(self, Self::Pending | Self::Failed(Failure { cause: Cancelled | HandedOver, .. }))
    }

    pub fn is_handed_over(&self) -> bool {
        matches!(self, Self::Failed(Failure { cause: Cause::HandedOver, .. }))
    }

    pub fn failed(&self) -> bool {
        !self.succeeded() && !self.unfinished()
    }

    /// Where it comes from, if not from the task's own request.
    pub fn cache(&self) -> Option<CacheUse> {
        match self {
            Self::Pending => None,
            Self::Responded(response) => response.cache,
            Self::Failed(failure) => failure.is_shared.then_some(CacheUse::Shared),
        }
    }

    /// The status code, or the name of the error.
    pub fn word(&self) -> &str {
        match self {
            Self::Pending => "pending",
            Self::Responded(response) => response.head.status.as_str(),
            Self::Failed(failure) => failure.cause.name(),
        }
    }

    pub fn response(&self) -> Option<&Response> {
        match self {
            Self::Responded(response) => Some(response),
            _ => None,
        }
    }

    /// The response, if it is a success.
    pub fn success(&self) -> Option<&Response> {
        self.response().filter(|response| response.ok)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pending => f.write_str("pending"),
            Self::Responded(response) => {
                let how = if response.rejected { "rejected: " } else { "" };
                match &response.grpc {
                    Some(status) => write!(f, "{how}grpc-status {}", status.code),
                    None => write!(f, "{how}status {}", response.head.status.as_u16()),
                }
            }
            Self::Failed(failure) => failure.fmt(f),
        }
    }
}
