//! A location that fans out.

use std::rc::Rc;

use super::call::Call;
use super::group::{Group, Handling, SetVariable, TaskList};
use super::persist::Persist;
use super::settings::Settings;
use crate::engine::Policy;
use crate::format::{self, Format, Name, Needs};
use crate::limit::Limit;
use crate::log::{Level, Log};
use crate::proto::Bind;
use crate::request::batch::Gateway;
use crate::request::{Scope, Template};
use crate::throttle;
use crate::upstream::Resolver;

pub struct Location {
    pub name: String,
    pub settings: Settings,
    pub tasks: Tasks,
    /// This applies to batch items, and to stored tasks whose directive has been removed.
    pub other_tasks: Handling,
    pub format: Box<dyn Format>,
    pub needs: Needs,
    /// The headers to keep of each response. With `None` its whole head is kept.
    pub kept_headers: Option<Vec<String>>,
    pub bind: Option<LocalAddress>,
    pub body_variable: Option<BodyVariable>,
    pub resolver: Option<Rc<dyn Resolver>>,
    pub persist: Option<Box<Persist>>,
    /// Whether the location has `fanout_trace`.
    pub is_traced: bool,
    /// Counts the location's jobs in this worker that may outlive their clients.
    pub detached: Rc<Limit>,
    /// Counts its attempts in this worker that wait for their turn under `fanout_rate`.
    pub rate_waiters: Rc<Limit>,
}

/// Where the tasks come from.
pub enum Tasks {
    Directives(TaskList),
    Batch(Gateway),
}

/// `$request_body`, in a location that uses it. nginx has no value for it if the body is in a file.
#[derive(Clone, Copy)]
pub struct BodyVariable {
    /// The index of `$request_body` among the location's variables.
    pub index: usize,
    /// This is false if the location sets a `Content-Encoding`, and so passes on the coded bytes.
    pub is_decoded: bool,
}

/// The arguments of `fanout_bind`.
pub struct LocalAddress {
    pub address: Template,
    pub transparent: bool,
}

impl Location {
    /// Makes a location with none of the optional parts.
    pub fn new(name: String, settings: Settings, tasks: Tasks) -> Self {
        let format = match &tasks {
            Tasks::Directives(_) => settings.format.format(settings.detail()),
            Tasks::Batch(Gateway { bounds, .. }) => Box::new(format::Batch {
                streams: settings.format == Name::Ndjson,
                bodies: settings.report_body,
                dialect: bounds.dialect,
            }),
        };

        let reads_result = |group: &Group| group.handling.calls().any(Call::reads_result);
        let needs_whole_head = format.needs().whole_head
            || !settings.pass_status.is_empty()
            || tasks.groups().iter().any(reads_result);
        let (reported, passed) = (&settings.report_headers, settings.pass_headers.iter());
        let kept = reported.iter().chain(passed.filter(|name| !reported.contains(name)));
        // A lifetime that is passed on must be shortened by the age of its response.
        let age =
            settings.pass_headers.iter().any(|name| name == "cache-control").then(|| "age".into());

        Self {
            kept_headers: (!needs_whole_head).then(|| kept.cloned().chain(age).collect()),
            needs: format.needs(),
            other_tasks: Handling::default(),
            bind: None,
            body_variable: None,
            resolver: None,
            persist: None,
            is_traced: false,
            detached: Limit::new(usize::MAX),
            rate_waiters: Limit::new(usize::MAX),
            name,
            settings,
            tasks,
            format,
        }
    }

    /// Returns the task name of each directive, then an empty name if `other_tasks` can apply.
    pub fn names(&self) -> Vec<Rc<str>> {
        let has_others = self.persist.is_some() || matches!(self.tasks, Tasks::Batch(_));
        let names = self.tasks.groups().iter().map(|group| group.name.clone().unwrap_or_default());
        names.chain(has_others.then(Rc::default)).collect()
    }

    pub fn has_rate(&self) -> bool {
        let groups = self.tasks.groups().iter().map(|group| &group.handling);
        groups.chain([&self.other_tasks]).any(|handling| handling.rate.is_some())
    }

    /// Whether the answer or a program can show any header of a response.
    pub fn shows_headers(&self) -> bool {
        self.kept_headers.as_ref().is_none_or(|names| !names.is_empty())
    }

    pub fn has_cache(&self) -> bool {
        self.tasks.groups().iter().any(|group| group.handling.caching().is_some())
    }

    #[inline]
    pub fn policy(&self) -> Policy {
        let Settings { concurrency, timeout, require, stragglers, stagger, .. } = self.settings;
        let (answer_timeout, reviews) = (None, self.needs.alike);
        Policy { concurrency, timeout, answer_timeout, require, stragglers, stagger, reviews }
    }

    pub fn sets(&self) -> &[SetVariable] {
        if let Tasks::Directives(list) = &self.tasks { &list.sets } else { &[] }
    }

    /// The program of `fanout_format jq`.
    pub fn shape(&self) -> Option<&Call> {
        if let Tasks::Directives(list) = &self.tasks { list.shape.as_ref() } else { None }
    }
}

impl Tasks {
    pub fn groups(&self) -> &[Group] {
        if let Self::Directives(list) = self { &list.groups } else { &[] }
    }
}

impl LocalAddress {
    /// As with `proxy_bind`, a value that is empty or no address binds nothing.
    pub fn evaluate(&self, scope: &Scope, log: &Log) -> Option<Rc<Bind>> {
        let value = self.address.render(scope).ok().filter(|value| !value.is_empty())?;
        let text = String::from_utf8_lossy(&value);

        let bind = Bind::parse(&text, self.transparent);
        if bind.is_none() && throttle::admits(log, Level::Error) {
            log.write(Level::Error, format_args!("fanout_bind: invalid local address {text:?}"));
        }
        bind.map(Rc::new)
    }
}
