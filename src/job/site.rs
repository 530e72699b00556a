//! A location, for work that no request has started.

use super::location::Location;
use super::stored::Context;
use crate::request::Variable;
use crate::telemetry::Recorder;

pub trait LocationHandle {
    fn location(&self) -> &Location;

    /// The variables and the recorder of a job that has only this `context`.
    fn resume(&self, context: &Context) -> (Vec<Variable>, Recorder<'_>);
}
