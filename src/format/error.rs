//! Why a format cannot take a body.

use crate::json;
use crate::memory::Full;
use crate::response::{Cause, Failure};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the body is not JSON: {0}")]
    Json(#[from] json::Invalid),
    #[error("the body is nested deeper than {0} levels")]
    TooDeep(usize),
    #[error("the body is {kind}, which cannot be merged with {first}")]
    Kind { kind: &'static str, first: &'static str },
    #[error("the body is not Prometheus text: {cause} in line {line}")]
    Sample { cause: SampleError, line: usize },
    #[error(transparent)]
    Memory(#[from] Full),
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum SampleError {
    #[error("invalid metric name")]
    Name,
    #[error("invalid label name")]
    LabelName,
    #[error("invalid label value")]
    LabelValue,
    #[error("bytes that are not UTF-8")]
    Encoding,
    #[error("duplicate label")]
    DuplicateLabel,
    #[error("invalid value")]
    Value,
    #[error("invalid timestamp")]
    Timestamp,
    #[error("text after the timestamp")]
    TrailingText,
    #[error("more than {0} labels")]
    ManyLabels(usize),
    #[error("more than {0} bytes")]
    Long(usize),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Memory(full) => full.into(),
            _ => Self::new(Cause::Protocol, error),
        }
    }
}
