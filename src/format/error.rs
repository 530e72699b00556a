//! Why a format cannot take a body.

use std::str::Utf8Error;

use crate::engine::{Cause, Failure};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the body is not JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the body is nested deeper than {0} levels")]
    TooDeep(usize),
    #[error("the body is not Prometheus text: {0}")]
    Encoding(#[from] Utf8Error),
    #[error("the body is not Prometheus text: {cause} in line {line}")]
    Sample { cause: SampleError, line: usize },
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum SampleError {
    #[error("invalid metric name")]
    Name,
    #[error("invalid label name")]
    LabelName,
    #[error("invalid label value")]
    LabelValue,
    #[error("unclosed labels")]
    UnclosedLabels,
    #[error("duplicate label")]
    DuplicateLabel,
    #[error("invalid value")]
    Value,
    #[error("invalid timestamp")]
    Timestamp,
    #[error("text after the timestamp")]
    TrailingText,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(Cause::Protocol, error)
    }
}
