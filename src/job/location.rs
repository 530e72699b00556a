//! All that can be known of a fan-out before it starts.

use std::cell::Cell;
use std::rc::Rc;

use super::bind::LocalAddress;
use super::settings::Settings;
use crate::engine::Rules;
use crate::format::Format;
use crate::json::Picks;
use crate::request::batch::Gateway;
use crate::request::{Pattern, Prepared, Template};
use crate::upstream::Resolver;

/// A location that fans out.
pub struct Location {
    pub name: String,
    pub settings: Settings,
    pub source: Source,
    pub format: Box<dyn Format>,
    pub bind: Option<LocalAddress>,
    pub resolver: Option<Box<dyn Resolver>>,
    /// Its jobs in this worker that may outlive their sinks.
    pub detached: Cell<usize>,
}

/// Where the tasks come from.
pub enum Source {
    Tasks {
        groups: Vec<Group>,
        /// The names of what `Slot::Set` counts, each with whether it is the list of a `fanout_map`.
        sets: Vec<(String, bool)>,
    },
    Batch(Gateway),
}

/// The tasks of one directive.
pub struct Group {
    pub name: Option<Rc<str>>,
    /// The target as it was written, less its query.
    pub target: String,
    pub kind: Kind,
    pub pattern: Pattern,
    /// The request, if nothing in a snapshot can change it but its depth.
    pub constant: Option<Rc<Prepared>>,
    pub condition: Option<Template>,
    pub rules: Rules,
    /// The `fanout_set` values that come from this task.
    pub picks: Picks,
}

pub enum Kind {
    Task,
    Each,
    Map(Template),
}
