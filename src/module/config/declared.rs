//! The directives that give a location its content, as they were written. Their variables and
//! names are looked up later, since they may refer to directives further down.

use std::time::Duration;

use foldhash::HashMap;

use super::error::Error;
use super::values::{self, count, once, parameter, timeout, within};
use crate::json::Pointer;
use crate::location::Script;
use crate::nginx::conf::{Conf, Position};
use crate::proto::Protocol;
use crate::request::Prefix;
use crate::request::batch::{Bounds, Dialect};

#[derive(Default)]
pub struct Declared {
    /// Of the first directive.
    pub position: Position,
    pub tasks: Vec<Task>,
    pub sets: Vec<Set>,
    /// The places of those, by name.
    pub task_names: HashMap<String, usize>,
    pub set_names: HashMap<String, usize>,
    pub alone: Option<Alone>,
}

/// The directives that share their location with no other.
pub enum Alone {
    Batch(Bounds),
    Compute(Compute),
    Metrics,
    Job(String),
}

#[derive(Default, PartialEq)]
pub enum Kind {
    #[default]
    Task,
    Each,
    Map(String),
}

#[derive(Default)]
pub struct Task {
    pub position: Position,
    pub kind: Kind,
    pub name: Option<String>,
    pub target: String,
    pub method: Option<String>,
    pub body: Option<String>,
    pub headers: Vec<(String, String)>,
    pub forward: bool,
    pub timeout: Option<Duration>,
    pub retries: Option<usize>,
    pub hash: Option<String>,
    pub ssl_name: Option<String>,
    pub http_version: Option<Protocol>,
    pub optional: bool,
    pub hidden: bool,
    pub allowed: Vec<Prefix>,
    /// In place of `fanout_success_if`.
    pub success_if: Option<Option<Script>>,
    pub condition: Option<String>,
    pub after: Vec<String>,
}

pub struct Set {
    pub position: Position,
    /// In lower case, without the `$`.
    pub variable: String,
    pub source: Source,
    pub getter: Getter,
}

#[derive(PartialEq)]
pub enum Source {
    /// A task or a group.
    Named(String),
    Item,
    RequestBody,
}

pub enum Getter {
    Pointer(Pointer),
    Program(Script),
}

#[derive(Default)]
pub struct Compute {
    pub key: String,
    pub rounds: Option<usize>,
    pub iterations: Option<usize>,
    pub pause: Option<Duration>,
    pub thread_pool: Option<String>,
}

impl Declared {
    pub fn new(conf: &Conf) -> Self {
        Self { position: conf.position(), ..Self::default() }
    }

    pub fn find(&self, name: &str) -> Result<usize, Error> {
        self.task_names.get(name).copied().ok_or_else(|| Error::UnknownTask(name.into()))
    }

    pub fn task(&mut self, args: &[&str], conf: &Conf) -> Result<(), Error> {
        self.add(Kind::Task, Some(values::name(args[0])?), &args[1..], conf)
    }

    pub fn each(&mut self, args: &[&str], conf: &Conf) -> Result<(), Error> {
        self.add(Kind::Each, None, args, conf)
    }

    pub fn map(&mut self, args: &[&str], conf: &Conf) -> Result<(), Error> {
        self.add(Kind::Map(args[0].to_owned()), None, &args[1..], conf)
    }

    pub fn set(&mut self, args: &[&str], conf: &Conf) -> Result<(), Error> {
        let is_name = |name: &&str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let name = args[0].strip_prefix('$').filter(is_name);
        let variable = name.ok_or_else(|| values::invalid(args[0], "a variable"))?.to_lowercase();
        if variable == "fanout_item"
            || self.set_names.insert(variable.clone(), self.sets.len()).is_some()
        {
            return Err(Error::DuplicateVariable(args[0].into()));
        }

        let source = match args[1].to_ascii_lowercase().as_str() {
            "$fanout_item" => Source::Item,
            "$request_body" => Source::RequestBody,
            other if other.starts_with('$') => {
                return Err(values::invalid(args[1], "a name, $fanout_item or $request_body"));
            }
            _ => Source::Named(args[1].into()),
        };
        let getter = match Pointer::parse(args[2]) {
            Some(pointer) => Getter::Pointer(pointer),
            None if args[2].starts_with('/') => {
                return Err(values::invalid(args[2], "a JSON Pointer, such as /user/id"));
            }
            None => Getter::Program(values::script(args[2], conf)?),
        };
        self.sets.push(Set { position: conf.position(), variable, source, getter });
        self.check_company()
    }

    pub fn batch(&mut self, args: &[&str], _: &Conf) -> Result<(), Error> {
        let dialects = [("graph", Dialect::Graph), ("odata", Dialect::OData)];
        let (base, mut allowed, mut dialect) = (Prefix::parse(args[0])?, Vec::new(), None);
        for text in &args[1..] {
            match parameter(text) {
                ("allow", Some(prefix)) => allowed.push(Prefix::parse(prefix)?),
                ("dialect", Some(name)) => {
                    once(&mut dialect, values::choice(name, &dialects)?, text)?
                }
                _ => return Err(Error::Parameter(text.to_string())),
            }
        }
        self.claim(Alone::Batch(Bounds { base, allowed, dialect: dialect.unwrap_or_default() }))
    }

    pub fn compute(&mut self, args: &[&str], _: &Conf) -> Result<(), Error> {
        let mut compute = Compute { key: args[0].to_owned(), ..Compute::default() };
        for text in &args[1..] {
            match parameter(text) {
                ("rounds", Some(n)) => once(&mut compute.rounds, within(n, 1..=1000)?, text),
                ("iterations", Some(n)) => {
                    once(&mut compute.iterations, within(n, 1..=100_000_000)?, text)
                }
                ("yield", Some(time)) => once(&mut compute.pause, values::time(time)?, text),
                ("thread_pool", Some(name)) if !name.is_empty() => {
                    once(&mut compute.thread_pool, name.into(), text)
                }
                _ => Err(Error::Parameter(text.to_string())),
            }?;
        }
        self.claim(Alone::Compute(compute))
    }

    pub fn metrics(&mut self, _: &[&str], _: &Conf) -> Result<(), Error> {
        self.claim(Alone::Metrics)
    }

    pub fn job(&mut self, args: &[&str], _: &Conf) -> Result<(), Error> {
        self.claim(Alone::Job(args[0].into()))
    }

    /// `args` starts at the target.
    fn add(
        &mut self,
        kind: Kind,
        name: Option<String>,
        args: &[&str],
        conf: &Conf,
    ) -> Result<(), Error> {
        let (position, target) = (conf.position(), args[0].to_owned());
        let mut task = Task { position, kind, name, target, ..Task::default() };
        args[1..].iter().try_for_each(|text| task.read(text, conf))?;

        if let Some(name) = &task.name {
            if self.task_names.insert(name.clone(), self.tasks.len()).is_some() {
                return Err(Error::DuplicateTask(name.clone()));
            }
        }
        self.tasks.push(task);
        self.check_company()
    }

    fn claim(&mut self, alone: Alone) -> Result<(), Error> {
        match self.alone.replace(alone) {
            Some(_) => Err(Error::NotAlone),
            None => self.check_company(),
        }
    }

    fn check_company(&self) -> Result<(), Error> {
        let crowded = self.alone.is_some() && !(self.tasks.is_empty() && self.sets.is_empty());
        if crowded { Err(Error::NotAlone) } else { Ok(()) }
    }
}

impl Task {
    fn read(&mut self, text: &str, conf: &Conf) -> Result<(), Error> {
        match parameter(text) {
            ("forward", None) => self.forward = true,
            ("optional", None) => self.optional = true,
            ("hidden", None) => self.hidden = true,
            ("allow", Some(prefix)) => self.allowed.push(Prefix::parse(prefix)?),
            ("success_if", Some(program)) => {
                once(&mut self.success_if, values::script_or_off(program, conf)?, "success_if=")?;
            }
            ("name", Some(name)) if self.kind != Kind::Task => {
                once(&mut self.name, values::name(name)?, text)?;
            }
            ("method", Some(method)) => once(&mut self.method, method.into(), text)?,
            ("body", Some(body)) => once(&mut self.body, body.into(), text)?,
            ("timeout", Some(time)) => once(&mut self.timeout, timeout(time)?, text)?,
            ("retries", Some(number)) => once(&mut self.retries, count(number)?, text)?,
            ("hash", Some(key)) if self.kind != Kind::Each && !key.is_empty() => {
                once(&mut self.hash, key.into(), text)?
            }
            ("ssl_name", Some(name)) => once(&mut self.ssl_name, name.into(), text)?,
            ("http_version", Some(version)) => {
                once(&mut self.http_version, values::http_version(version)?, text)?
            }
            ("if", Some(value)) => once(&mut self.condition, value.into(), text)?,
            ("after", Some(names)) => self.after.extend(names.split(',').map(str::to_owned)),
            ("header", Some(line)) => {
                let (name, value) = line
                    .split_once(':')
                    .ok_or_else(|| values::invalid(text, "header=Name: value"))?;
                self.headers.push(values::header(name, value.trim_matches([' ', '\t']))?);
            }
            _ => return Err(Error::Parameter(text.to_string())),
        }
        Ok(())
    }
}
