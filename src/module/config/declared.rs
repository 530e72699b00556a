//! The directives that give a location its content, as they were written. Their variables and
//! names are looked up later, since they may refer to directives further down.

use std::time::Duration;

use foldhash::HashMap;

use super::declared_fetching::DeclaredFetching;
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
    /// The position of the first of these directives.
    pub position: Position,
    pub tasks: Vec<DeclaredTask>,
    pub sets: Vec<DeclaredSet>,
    /// These map each name to its index in `tasks` or `sets`.
    pub task_names: HashMap<String, usize>,
    pub set_names: HashMap<String, usize>,
    pub exclusive: Option<Exclusive>,
}

/// The directives that share their location with no other.
pub enum Exclusive {
    Batch(Bounds),
    Compute(DeclaredCompute),
    Metrics,
    Job(String),
    Admin { may_write: bool },
}

#[derive(Default, PartialEq)]
pub enum DeclaredKind {
    #[default]
    Task,
    Each,
    Map(String),
}

/// A `fanout_task`, `fanout_each` or `fanout_map` directive.
#[derive(Default)]
pub struct DeclaredTask {
    pub position: Position,
    pub kind: DeclaredKind,
    pub name: Option<String>,
    pub target: String,
    pub method: Option<String>,
    pub body: Option<String>,
    pub headers: Vec<(String, String)>,
    pub forward: bool,
    pub timeout: Option<Duration>,
    pub retries: Option<usize>,
    pub hash: Option<String>,
    /// The time between attempts that `rate=` asks for. `Some(None)` stands for `off`.
    pub rate: Option<Option<Duration>>,
    pub ssl_name: Option<String>,
    pub http_version: Option<Protocol>,
    pub optional: bool,
    pub hidden: bool,
    pub allowed: Vec<Prefix>,
    /// This overrides `fanout_success_if`. `Some(None)` stands for `off`.
    pub success_if: Option<Option<Script>>,
    pub condition: Option<String>,
    pub after: Vec<String>,
    pub fetching: DeclaredFetching,
}

pub struct DeclaredSet {
    pub position: Position,
    /// The name is in lower case, without the `$`.
    pub variable: String,
    pub source: SetSource,
    pub getter: Getter,
}

#[derive(PartialEq)]
pub enum SetSource {
    /// The name of a task or a group.
    Named(String),
    Item,
    RequestBody,
    Arguments,
}

pub enum Getter {
    Pointer(Pointer),
    Program(Script),
}

#[derive(Default)]
pub struct DeclaredCompute {
    pub key: String,
    pub rounds: Option<usize>,
    pub iterations: Option<usize>,
    pub pause: Option<Duration>,
    pub thread_pool: Option<String>,
}

impl Declared {
    pub fn is_batch(&self) -> bool {
        matches!(self.exclusive, Some(Exclusive::Batch(_)))
    }

    pub fn find(&self, name: &str) -> Result<usize, Error> {
        self.task_names.get(name).copied().ok_or_else(|| Error::UnknownTask(name.into()))
    }

    /// Reads one of the directives that give a location its content.
    pub fn read(&mut self, directive: &str, args: &[&str], conf: &Conf) -> Result<(), Error> {
        use DeclaredKind::{Each, Map, Task};
        match directive {
            "fanout_task" => self.add_task(Task, Some(values::name(args[0])?), &args[1..], conf),
            "fanout_each" => self.add_task(Each, None, args, conf),
            "fanout_map" => self.add_task(Map(args[0].into()), None, &args[1..], conf),
            "fanout_set" => self.add_set(args, conf),
            "fanout_batch" => self.set_exclusive(Exclusive::Batch(read_batch(args)?)),
            "fanout_compute" => self.set_exclusive(Exclusive::Compute(read_compute(args)?)),
            "fanout_metrics" => self.set_exclusive(Exclusive::Metrics),
            "fanout_job" => self.set_exclusive(Exclusive::Job(args[0].into())),
            "fanout_admin" => self.set_exclusive(read_admin(args)?),
            _ => unreachable!("{directive} gives a location no content"),
        }?;
        let has_others = !self.tasks.is_empty() || !self.sets.is_empty();
        if self.exclusive.is_some() && has_others { Err(Error::NotAlone) } else { Ok(()) }
    }

    fn set_exclusive(&mut self, directive: Exclusive) -> Result<(), Error> {
        self.exclusive.replace(directive).map_or(Ok(()), |_| Err(Error::NotAlone))
    }

    fn add_set(&mut self, args: &[&str], conf: &Conf) -> Result<(), Error> {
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
            "$fanout_item" => SetSource::Item,
            "$request_body" => SetSource::RequestBody,
            "$args" => SetSource::Arguments,
            other if other.starts_with('$') => {
                return Err(values::invalid(
                    args[1],
                    "a name, $args, $fanout_item or $request_body",
                ));
            }
            _ => SetSource::Named(args[1].into()),
        };
        let getter = match Pointer::parse(args[2]) {
            Some(pointer) => Getter::Pointer(pointer),
            None if args[2].starts_with('/') => {
                return Err(values::invalid(args[2], "a JSON Pointer, such as /user/id"));
            }
            None => Getter::Program(values::script(args[2], conf)?),
        };
        self.sets.push(DeclaredSet { position: conf.position(), variable, source, getter });
        Ok(())
    }

    /// `args` starts at the target.
    fn add_task(
        &mut self,
        kind: DeclaredKind,
        name: Option<String>,
        args: &[&str],
        conf: &Conf,
    ) -> Result<(), Error> {
        let (position, target) = (conf.position(), args[0].to_owned());
        let mut task = DeclaredTask { position, kind, name, target, ..DeclaredTask::default() };
        args[1..].iter().try_for_each(|text| task.read(text, conf))?;

        if let Some(name) = &task.name {
            if self.task_names.insert(name.clone(), self.tasks.len()).is_some() {
                return Err(Error::DuplicateTask(name.clone()));
            }
        }
        self.tasks.push(task);
        Ok(())
    }
}

impl DeclaredTask {
    fn read(&mut self, text: &str, conf: &Conf) -> Result<(), Error> {
        match parameter(text) {
            ("forward", None) => self.forward = true,
            ("optional", None) => self.optional = true,
            ("hidden", None) => self.hidden = true,
            ("allow", Some(prefix)) => self.allowed.push(Prefix::parse(prefix)?),
            ("success_if", Some(program)) => {
                once(&mut self.success_if, values::script_or_off(program, conf)?, "success_if=")?;
            }
            ("name", Some(name)) if self.kind != DeclaredKind::Task => {
                once(&mut self.name, values::name(name)?, text)?;
            }
            ("method", Some(method)) => once(&mut self.method, method.into(), text)?,
            ("body", Some(body)) => once(&mut self.body, body.into(), text)?,
            ("timeout", Some(time)) => once(&mut self.timeout, timeout(time)?, text)?,
            ("retries", Some(number)) => once(&mut self.retries, count(number)?, text)?,
            ("hash", Some(key)) if self.kind != DeclaredKind::Each && !key.is_empty() => {
                once(&mut self.hash, key.into(), text)?
            }
            ("rate", Some(rate)) => once(&mut self.rate, values::rate_interval(rate)?, text)?,
            ("ssl_name", Some(name)) => once(&mut self.ssl_name, name.into(), text)?,
            ("http_version", Some(version)) => {
                once(&mut self.http_version, values::http_version(version)?, text)?
            }
            ("if", Some(value)) => once(&mut self.condition, value.into(), text)?,
            ("after", Some(names)) => self.after.extend(names.split(',').map(str::to_owned)),
            ("header", Some(line)) => {
                let invalid = || values::invalid(text, "header=Name: value");
                let (name, value) = line.split_once(':').ok_or_else(invalid)?;
                self.headers.push(values::header(name, value.trim_matches([' ', '\t']))?);
            }
            _ => self.fetching.read(text, conf)?,
        }
        Ok(())
    }
}

fn read_batch(args: &[&str]) -> Result<Bounds, Error> {
    let dialects = [("graph", Dialect::Graph), ("odata", Dialect::OData)];
    let (base, mut allowed, mut dialect) = (Prefix::parse(args[0])?, Vec::new(), None);
    for text in &args[1..] {
        match parameter(text) {
            ("allow", Some(prefix)) => allowed.push(Prefix::parse(prefix)?),
            ("dialect", Some(name)) => once(&mut dialect, values::choice(name, &dialects)?, text)?,
            _ => return Err(Error::Parameter(text.to_string())),
        }
    }
    Ok(Bounds { base, allowed, dialect: dialect.unwrap_or_default() })
}

fn read_admin(args: &[&str]) -> Result<Exclusive, Error> {
    let may_write = match args.first().map(|text| parameter(text)) {
        None => false,
        Some(("write", Some(value))) => values::flag(value)?,
        Some(_) => return Err(Error::Parameter(args[0].into())),
    };
    Ok(Exclusive::Admin { may_write })
}

fn read_compute(args: &[&str]) -> Result<DeclaredCompute, Error> {
    let mut compute = DeclaredCompute { key: args[0].to_owned(), ..DeclaredCompute::default() };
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
    Ok(compute)
}
