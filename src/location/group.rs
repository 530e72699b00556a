//! The tasks that `fanout_task`, `fanout_each` and `fanout_map` declare.

use std::cell::OnceCell;
use std::rc::Rc;

use super::call::{Call, Setters};
use super::fetching::{Caching, Fetching, Split};
use crate::engine::Rules;
use crate::request::{Pattern, Request, Slot, Template};
use crate::zone::Rate;

/// The task directives of a location, and the values that pass between them.
#[derive(Default)]
pub struct TaskList {
    pub groups: Vec<Group>,
    /// `Slot::Set` and `Slot::Field` are indexes into this list.
    pub sets: Vec<SetVariable>,
    /// These are in the order of their directives, since a program can use the values above it.
    pub from_request: Vec<(RequestPart, Setters)>,
    /// The program of `fanout_format jq`, and the groups whose `from_group` values it needs.
    pub shape: Option<Call>,
    pub shape_awaits: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RequestPart {
    Body,
    /// The slot is that of `$args`.
    Arguments(Slot),
}

pub struct SetVariable {
    pub name: String,
    /// Whether the variable is the list of a `fanout_map`.
    pub is_list: bool,
    /// Whether its value comes from a task or a group.
    pub is_late: bool,
}

/// The tasks of one directive.
pub struct Group {
    pub name: Option<Rc<str>>,
    /// The target as it was written, without its query.
    pub target: String,
    pub kind: Kind,
    /// The most items of its list that go in one request.
    pub chunk: Option<usize>,
    pub pattern: Pattern,
    /// The request, built in advance if it is the same for every client that is not a fan-out.
    pub constant: Option<Rc<Request>>,
    pub condition: Option<Template>,
    pub rules: Rules,
    pub handling: Handling,
    /// The values that come from all of the group's tasks together, and from each item of its list.
    pub from_group: Setters,
    pub from_item: Setters,
    /// The groups whose `from_group` values this group needs.
    pub awaits: Vec<usize>,
}

pub enum Kind {
    Task,
    Each,
    Map(Template),
}

/// How the responses of some tasks are read and judged.
#[derive(Default)]
pub struct Handling {
    /// The directive's name, or else its target.
    pub label: Rc<str>,
    pub hidden: bool,
    pub rate: Option<Rate>,
    pub success_if: Option<Call>,
    pub agree: Option<Call>,
    /// The values that come from each task.
    pub from_task: Setters,
    /// Whether values come from all of the tasks together.
    pub feeds_group: bool,
    /// Whether a pointer or a program needs the bodies, whatever the format does.
    pub reads_body: bool,
    /// Whether a response counts as a success as soon as its head has arrived.
    pub streams: bool,
    /// If the tasks make no requests of their own, this says how they get their responses, and `sender`
    /// is for the attempts that do make them.
    pub fetching: Option<Box<Fetching>>,
    pub sender: Option<Box<Handling>>,
    /// Whether this is such a `sender`. Its responses are kept whole, and are not judged.
    pub is_sender: bool,
    /// The groups with a `cache_for=` whose values the tasks use.
    pub token_groups: Vec<usize>,
    /// For each phase, the indexes of the filters that apply. The first attempt works them out.
    pub filters: [OnceCell<Vec<usize>>; 2],
}

impl Group {
    pub fn label(&self) -> &str {
        &self.handling.label
    }
}

impl Handling {
    /// The programs that run on each response.
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.own_calls().chain(self.from_task.calls.iter().map(|it| &it.1))
    }

    /// Those of them that set no variable.
    pub fn own_calls(&self) -> impl Iterator<Item = &Call> {
        self.success_if
            .iter()
            .chain(&self.agree)
            .chain(self.fetching.iter().flat_map(|it| it.calls()))
    }

    pub fn caching(&self) -> Option<&Caching> {
        self.fetching.as_ref()?.caching()
    }

    pub fn split(&self) -> Option<(&Fetching, &Split)> {
        let fetching = self.fetching.as_deref()?;
        Some((fetching, fetching.split.as_ref()?))
    }
}
