//! A location, for work that no request has started.

use crate::location::Location;
use crate::request::Variable;
use crate::spool::StoredContext;
use crate::telemetry::Recorder;

pub trait LocationHandle: 'static {
    fn location(&self) -> &'static Location;

    /// Returns the variables and the recorder of a job that has only this `context`.
    fn resume(&self, context: &StoredContext) -> (Vec<Variable>, Recorder<'static>);
}
