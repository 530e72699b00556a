//! Why a name stands for no server.

use std::io;
use std::rc::Rc;

use crate::response::{Cause, Failure, RetrySafety};

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("upstream \"{0}\" may not have port {1}")]
    Port(Rc<str>, u16),
    #[error("\"{0}\" is no upstream, and there is no \"resolver\" to follow it")]
    NoUpstream(Rc<str>),
    #[error("host not found: \"{0}\"")]
    NotFound(Rc<str>),
    #[error("no resolver to resolve \"{0}\"")]
    NoResolver(Rc<str>),
    #[error("no live server in \"{0}\"")]
    AllDown(Rc<str>),
    #[error("no address for \"{0}\"")]
    NoAddress(Rc<str>),
    #[error("cannot resolve \"{0}\": {1}")]
    Lookup(Rc<str>, io::Error),
}

impl From<HostError> for Failure {
    fn from(error: HostError) -> Self {
        let lasts = matches!(error, HostError::NoResolver(_));
        let public = match &error {
            HostError::NoResolver(_) => "no resolver to resolve the host".into(),
            HostError::AllDown(_) => "the host has no live server".into(),
            HostError::Lookup(_, reason) => format!("cannot resolve the host: {reason}"),
            _ => "the host has no address".into(),
        };
        let retry_safety = if lasts { RetrySafety::Never } else { RetrySafety::Any };
        Self::redacted(Cause::Resolve, error, Some(public)).retry_safety(retry_safety)
    }
}
