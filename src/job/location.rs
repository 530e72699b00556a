//! All that can be known of a fan-out before it starts.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use super::bind::LocalAddress;
use super::call::{Call, Setters};
use super::settings::Settings;
use super::stored::LocationId;
use crate::engine::Rules;
use crate::format::Format;
use crate::request::batch::Gateway;
use crate::request::{Pattern, Request, Scheme, Template};
use crate::upstream::Resolver;

/// A location that fans out.
pub struct Location {
    pub name: String,
    pub settings: Settings,
    pub source: Source,
    pub format: Box<dyn Format>,
    /// The headers to keep of each response; none for its whole head.
    pub kept_headers: Option<Vec<String>>,
    pub bind: Option<LocalAddress>,
    pub body_variable: Option<BodyVariable>,
    pub resolver: Option<Box<dyn Resolver>>,
    pub persist: Option<Box<Persist>>,
    /// Its jobs in this worker that may outlive their sinks.
    pub detached: Cell<usize>,
}

/// `$request_body`, in a location that uses it. nginx has no value for it if the body is in a file.
#[derive(Clone, Copy)]
pub struct BodyVariable {
    /// What `Slot::Variable` counts.
    pub index: usize,
    /// False if the location sets a `Content-Encoding`, and so passes on the coded bytes.
    pub is_decoded: bool,
}

/// What only a location with `fanout_stragglers persist` has.
pub struct Persist {
    pub place: LocationId,
    pub stored_place: Arc<str>,
    /// The names of what `Slot::Variable` counts, and those of them that are stored with a job.
    pub variables: Vec<String>,
    pub kept: Vec<usize>,
    /// For a stored task whose directive has left the location.
    pub rules: Rules,
    pub success_if: Option<Call>,
}

/// Where the tasks come from.
pub enum Source {
    Tasks(TaskList),
    Batch(Gateway),
}

/// The tasks that a location declares, and the values that pass between them.
#[derive(Default)]
pub struct TaskList {
    pub groups: Vec<Group>,
    /// What `Slot::Set` and `Slot::Field` count.
    pub sets: Vec<SetVariable>,
    pub from_request: Setters,
    /// The program of `fanout_format jq`.
    pub shape: Option<Call>,
    /// The groups whose `from_group` values it needs.
    pub shape_awaits: Vec<usize>,
}

pub struct SetVariable {
    pub name: String,
    /// Whether it is the list of a `fanout_map`.
    pub is_list: bool,
    /// Whether its value comes from a task or a group.
    pub is_late: bool,
}

/// The tasks of one directive.
pub struct Group {
    pub name: Option<Rc<str>>,
    /// The target as it was written, less its query.
    pub target: String,
    pub kind: Kind,
    pub pattern: Pattern,
    /// The request, if nothing in a snapshot can change it but its depth.
    pub constant: Option<Rc<Request>>,
    pub condition: Option<Template>,
    pub rules: Rules,
    pub success_if: Option<Call>,
    pub agree: Option<Call>,
    /// The values that come from each task, from all of them together, and from each item.
    pub from_task: Setters,
    pub from_group: Setters,
    pub from_item: Setters,
    /// The groups whose `from_group` values it needs.
    pub awaits: Vec<usize>,
    /// Whether a pointer or a program needs its bodies, whatever the format does.
    pub reads_body: bool,
    /// Whether its successes count at their heads.
    pub streams: bool,
}

impl Location {
    /// The name that each directive gives its tasks, if any. Then none, for the items of a batch or
    /// a stored task whose directive has left.
    pub fn names(&self) -> Vec<Rc<str>> {
        let has_others = self.persist.is_some() || matches!(self.source, Source::Batch(_));
        let names = self.source.groups().iter().map(|group| group.name.clone().unwrap_or_default());
        names.chain(has_others.then(Rc::default)).collect()
    }
}

impl Source {
    pub fn groups(&self) -> &[Group] {
        if let Self::Tasks(list) = self { &list.groups } else { &[] }
    }
}

impl TaskList {
    pub fn may_call_grpc(&self) -> bool {
        self.groups.iter().any(|group| group.pattern.target.may_be(Scheme::is_grpc))
    }
}

impl Group {
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.target)
    }

    /// Those that run on each of its responses.
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.success_if.iter().chain(&self.agree).chain(self.from_task.calls.iter().map(|it| &it.1))
    }
}

pub enum Kind {
    Task,
    Each,
    Map(Template),
}
