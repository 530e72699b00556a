//! What a location answers with.

use std::cell::OnceCell;
use std::rc::Rc;

use super::watching::Watching;
use crate::location::Location;
use crate::module::compute::Compute;
use crate::nginx::conf::VariableId;
use crate::nginx::log::ErrorLog;
use crate::request::Template;
use crate::telemetry::LocationCounters;

pub enum Content {
    Fanout(Rc<FanoutConf>),
    Compute(Compute),
    Metrics,
    Job { id: Template, variables: Vec<VariableId>, intercepts_errors: bool },
}

pub struct FanoutConf {
    pub location: Location,
    /// What `Slot::Variable` counts.
    pub variables: Vec<VariableId>,
    pub watching: Option<Watching>,
    /// For work that has no request.
    pub error_log: ErrorLog,
    /// Found by each worker when it first needs them.
    pub counters: OnceCell<LocationCounters<'static>>,
}

impl Content {
    pub fn intercepts_errors(&self) -> bool {
        match self {
            Self::Fanout(fanout) => fanout.location.settings.intercept_errors,
            Self::Job { intercepts_errors, .. } => *intercepts_errors,
            Self::Compute(_) | Self::Metrics => false,
        }
    }
}
