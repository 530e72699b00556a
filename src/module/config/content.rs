//! What a location answers with.

use std::cell::OnceCell;

use super::watching::Watching;
use crate::job::Location;
use crate::module::compute::Compute;
use crate::nginx::conf::Variable;
use crate::telemetry::LocationCounters;

pub enum Content {
    Fanout {
        location: Box<Location>,
        /// What `Slot::Variable` counts.
        variables: Vec<Variable>,
        watching: Option<Watching>,
        /// Found by each worker when it first needs them.
        counters: OnceCell<LocationCounters<'static>>,
    },
    Compute(Compute),
    Metrics,
}

impl Content {
    pub fn intercepts_errors(&self) -> bool {
        matches!(self, Self::Fanout { location, .. } if location.settings.intercept_errors)
    }
}
