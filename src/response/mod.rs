//! How an attempt ends: with a server's response, whole or streamed, or with a failure.

mod collector;
mod decode;
mod failure;
mod message;
mod outcome;

pub use collector::{BodyCollector, SMALL_BODY};
pub use decode::decode;
pub use failure::{Cause, ErrorSource, Failure, RetrySafety};
pub use message::{AttemptResult, Body, BodyStream, CacheUse, Response, Vote};
pub use outcome::Outcome;
