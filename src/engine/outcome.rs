//! How a task ends: with a server's response, or with a failure.

use std::cell::OnceCell;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use http::StatusCode;

use super::body::Body;
use super::failure::{Cause, Failure};
use crate::json;
use crate::memory::Charge;
use crate::proto::{Head, Media, grpc};

#[derive(Clone, Debug, Default)]
pub enum Outcome {
    /// Queued or running. Only a detaching fan-out ever reports this.
    #[default]
    Pending,
    /// Boxed, so that a task which has none yet is small.
    Responded(Box<Response>),
    Failed(Failure),
}

impl Outcome {
    pub fn succeeded(&self) -> bool {
        matches!(self, Self::Responded(response) if response.ok)
    }

    /// Neither a success nor a failure: pending, handed over or cancelled.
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

    /// The status, or the error.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vote {
    /// The digest of a value.
    For([u64; 2]),
    /// It has no value, and agrees with none.
    Void,
}

/// Where the body of a response is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arrival {
    /// It has been read.
    #[default]
    Whole,
    /// Its server has yet to send it, and waits for the verdict.
    Held,
    /// It goes nowhere, so the response cannot be passed on.
    Dropped,
}

/// A complete response, or the head of one that is streamed.
#[derive(Clone, Debug, Default)]
pub struct Response {
    /// With only what the answer or a program may need.
    pub head: Head,
    /// Whether it counts as a success.
    pub ok: bool,
    /// Whether it does not, though its status would.
    pub rejected: bool,
    /// Of a success that is compared with the others, and how that turned out.
    pub vote: Option<Vote>,
    pub agrees: Option<bool>,
    pub media: Media,
    pub body: Body,
    pub arrival: Arrival,
    /// Why the body was not read to its end. Nothing needed it, so the status has decided.
    pub body_error: Option<Cause>,
    pub sets_cookie: bool,
    /// Of a gRPC call that has ended.
    pub grpc: Option<Box<grpc::Status>>,
    /// Where the body's value lies if it is well-formed JSON, once somebody has looked.
    pub value: OnceCell<Option<Range<usize>>>,
    /// For a head that is large.
    pub charge: Option<Rc<Charge>>,
    pub retry_after: Option<Duration>,
    /// Whether the server has asked for no retry, as gRPC's can.
    pub forbids_retry: bool,
    /// Whether it is a 409 to a key that the module added: an earlier attempt may still be running.
    pub is_key_in_use: bool,
}

impl Response {
    /// The status that says how it went, which for gRPC is not the one in the head.
    pub fn meaning(&self) -> StatusCode {
        self.grpc.as_ref().map_or(self.head.status, |status| status.as_http())
    }

    /// Whether it has failed, but has a status that a client would take for a success.
    pub fn looks_like_success(&self) -> bool {
        !self.ok && self.meaning().is_success()
    }

    /// Whether its body is at hand, or can be had, to be passed on.
    pub fn can_be_passed(&self) -> bool {
        self.arrival != Arrival::Dropped && self.body_error.is_none()
    }

    /// Whether it is of a gRPC call, and has a status other than 0.
    pub fn is_failed_call(&self) -> bool {
        self.grpc.as_ref().is_some_and(|status| status.code != grpc::OK)
    }

    /// The body, if it says that it is JSON and is. Only the first call reads it.
    pub async fn json(&self) -> Option<&[u8]> {
        if self.media == Media::Json && self.value.get().is_none() {
            let value = json::walk(&self.body, &mut ()).await;
            self.value.get_or_init(|| value.ok());
        }
        Some(&self.body[self.value.get()?.clone()?])
    }
}
