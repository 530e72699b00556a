//! Turns a location's directives into all that can be known before a request comes.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use http::HeaderName;
use http::header::ACCEPT;
use indexmap::IndexMap;

use super::declared::{self, Alone, Declared};
use super::settings::{Format, Settings};
use super::{Content, MainConf, tls};
use crate::client::{Blueprint, Call, Envelope, Inbound, TlsBlueprint};
use crate::engine::{Retries, Rules, find_cycle};
use crate::module::compute::Compute;
use crate::nginx::conf::{Conf, Position, Variable};
use crate::nginx::resolver::Resolver;
use crate::nginx::thread::ThreadPool;
use crate::wire::batch::Bounds;
use crate::wire::metrics::Counters;
use crate::wire::pointer::Pointer;
use crate::wire::target::Target;
use crate::wire::template::{Scope, Slot, Template};

/// A location that fans out.
pub struct Location {
    pub name: String,
    pub settings: Settings,
    pub source: Source,
    /// What `Slot::Variable` counts.
    pub variables: Vec<Variable>,
    pub resolver: Option<Resolver>,
    /// Found by each worker when it first needs them.
    pub counters: OnceCell<&'static Counters>,
}

impl Location {
    pub fn is_batch(&self) -> bool {
        matches!(self.source, Source::Batch { .. })
    }
}

pub enum Source {
    Tasks {
        groups: Vec<Group>,
        /// The names of what `Slot::Set` counts.
        sets: Vec<String>,
    },
    Batch {
        bounds: Rc<Bounds>,
        envelope: Envelope,
    },
}

/// One task directive.
pub struct Group {
    pub name: Option<Rc<str>>,
    /// The target as it was written.
    pub target: String,
    pub kind: Kind,
    pub blueprint: Blueprint,
    /// The call, if no request can change it.
    pub constant: Option<Rc<Call>>,
    pub condition: Option<Template>,
    pub rules: Rules,
    /// The `fanout_set` values that come from this task.
    pub picks: Vec<(usize, Pointer)>,
}

pub enum Kind {
    Task,
    Each,
    Map(Template),
}

struct Compiler<'a> {
    declared: &'a Declared,
    settings: &'a Settings,
    main: &'a mut MainConf,
    conf: &'a Conf,
    resolver: Option<Resolver>,
    variables: IndexMap<String, Variable>,
}

/// Which of the module's own variables a template may use.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Reach {
    None,
    Sets,
    Item,
}

fn at(position: &Position) -> impl Fn(String) -> String {
    move |error| format!("{error} in {position}")
}

pub fn content(
    declared: &Declared,
    mut settings: Settings,
    main: &mut MainConf,
    conf: &Conf,
) -> Result<Content, String> {
    let here = at(&declared.position);
    if matches!(declared.alone, Some(Alone::Batch(_))) {
        settings.adapt_to_batch();
    }

    let (resolver, variables) = (conf.block().resolver(), IndexMap::new());
    let mut compiler = Compiler { declared, settings: &settings, main, conf, resolver, variables };
    let source = match &declared.alone {
        Some(Alone::Metrics) => return Ok(Content::Metrics),
        Some(Alone::Compute(compute)) => return compiler.compute(compute).map_err(here),
        Some(Alone::Batch(bounds)) => compiler.batch(bounds).map_err(&here)?,
        None => compiler.tasks()?,
    };
    let variables = compiler.variables.into_values().collect();
    settings.check().map_err(here)?;

    let (name, counters) = (conf.block().name(), OnceCell::new());
    main.labels.push(name.clone());
    Ok(Content::Fanout(Location { name, settings, source, variables, resolver, counters }.into()))
}

impl Compiler<'_> {
    fn compute(mut self, compute: &declared::Compute) -> Result<Content, String> {
        let pool = compute.thread_pool.as_ref().map(|name| ThreadPool::named(self.conf, name));
        Ok(Content::Compute(Compute {
            key: self.template(&compute.key, Reach::None)?,
            variables: self.variables.into_values().collect(),
            rounds: compute.rounds.unwrap_or(3),
            iterations: compute.iterations.unwrap_or(500_000),
            // A timer of no delay would fire before nginx looks for other work.
            pause: compute.pause.map(|pause| pause.max(Duration::from_millis(1))),
            thread_pool: pool.transpose()?,
        }))
    }

    fn batch(&mut self, bounds: &Rc<Bounds>) -> Result<Source, String> {
        for origin in bounds.origins() {
            self.main.hosts.declare(origin, self.resolver, false)?;
        }
        let tls = bounds.origins().any(|origin| origin.tls);
        let envelope = self.envelope(&declared::Task::default(), tls, Reach::None)?;
        Ok(Source::Batch { bounds: bounds.clone(), envelope })
    }

    fn tasks(&mut self) -> Result<Source, String> {
        let Declared { tasks, sets, .. } = self.declared;
        let groups = tasks.iter().map(|task| self.group(task).map_err(at(&task.position)));
        let mut groups = groups.collect::<Result<Vec<_>, _>>()?;

        if let Some(index) = find_cycle(groups.len(), |index| &groups[index].rules.after) {
            let name = groups[index].name.as_deref().unwrap_or_default();
            let error = format!("task \"{name}\" is in a cycle of \"after=\"");
            return Err(at(&tasks[index].position)(error));
        }

        for (index, set) in sets.iter().enumerate() {
            let source = self.find(&set.task).map_err(at(&set.position))?;
            if tasks[source].kind != declared::Kind::Task {
                let error = format!("\"fanout_set\" needs a fanout_task, not \"{}\"", set.task);
                return Err(at(&set.position)(error));
            }
            groups[source].picks.push((index, set.pointer.clone()));

            let too_early = |&user: &usize| {
                groups[user].uses(|slot| slot == Slot::Set(index)) && !waits(&groups, user, source)
            };
            if let Some(user) = (0..groups.len()).find(too_early) {
                let error = format!("\"${}\" needs \"after={}\"", set.variable, set.task);
                return Err(at(&tasks[user].position)(error));
            }
        }

        Ok(Source::Tasks { groups, sets: sets.iter().map(|set| set.variable.clone()).collect() })
    }

    fn group(&mut self, task: &declared::Task) -> Result<Group, String> {
        if task.name.is_none() && self.declared.tasks.len() > 1 {
            return Err(format!("\"{}\" needs \"name=\" beside other tasks", task.target));
        }

        let (kind, reach) = match &task.kind {
            declared::Kind::Task => (Kind::Task, Reach::Sets),
            declared::Kind::Each => (Kind::Each, Reach::Sets),
            declared::Kind::Map(list) => {
                (Kind::Map(self.template(list, Reach::Sets)?), Reach::Item)
            }
        };

        let target = Target::parse(&task.target, |name| self.lookup(name, reach))?;
        if let Some(origin) = target.fixed_origin() {
            self.main.hosts.declare(origin, self.resolver, matches!(kind, Kind::Each))?;
        }

        let blueprint = Blueprint {
            method: self.optional(task.method.as_deref(), reach)?,
            body: self.optional(task.body.as_deref(), reach)?,
            forward: task.forward,
            envelope: self.envelope(task, target.is_tls(), reach)?,
            target,
        };
        if blueprint.method.as_ref().is_some_and(|method| method.literal().is_some()) {
            let method = blueprint.method(&Scope::default(), &Inbound::default());
            method.map_err(|failure| failure.message)?;
        }

        let Settings { retries, task_timeout, .. } = *self.settings;
        let rules = Rules {
            after: task.after.iter().map(|name| self.find(name)).collect::<Result<_, _>>()?,
            optional: task.optional,
            timeout: task.timeout.or(task_timeout),
            retries: Retries { count: task.retries.unwrap_or(retries.count), ..retries },
        };

        Ok(Group {
            name: task.name.as_deref().map(Rc::from),
            target: task.target.clone(),
            kind,
            constant: blueprint.constant().map(Rc::new),
            blueprint,
            condition: self.optional(task.condition.as_deref(), reach)?,
            rules,
            picks: Vec::new(),
        })
    }

    fn envelope(
        &mut self,
        task: &declared::Task,
        tls: bool,
        reach: Reach,
    ) -> Result<Envelope, String> {
        let settings = self.settings;
        // A scraper's own Accept may ask for a format that cannot be joined.
        let scrape = [(ACCEPT, "text/plain; version=0.0.4".to_owned())];
        let scrape = if settings.format == Format::Prometheus { &scrape[..] } else { &[] };

        let mut headers: Vec<(HeaderName, Template)> = Vec::new();
        for (layer, reach) in
            [(scrape, reach), (&settings.headers, Reach::None), (&task.headers, reach)]
        {
            headers.retain(|(name, _)| layer.iter().all(|(own, _)| own != name));
            for (name, value) in layer {
                headers.push((name.clone(), self.template(value, reach)?));
            }
        }

        Ok(Envelope { headers, tls: tls.then(|| self.tls(task, reach)).transpose()? })
    }

    fn tls(&mut self, task: &declared::Task, reach: Reach) -> Result<TlsBlueprint, String> {
        let settings = self.settings;
        let name = match &task.ssl_name {
            Some(name) => self.template(name, reach)?,
            None => self.template(&settings.ssl_name, Reach::None)?,
        };
        if let Some(name) = name.literal().filter(|name| !name.is_empty()) {
            TlsBlueprint::host(name.as_bytes())?;
        }

        let (fixed, identity) = match tls::identity(settings)? {
            Some([certificate, key]) if certificate.contains('$') || key.contains('$') => (
                None,
                Some([self.template(certificate, Reach::None)?, self.template(key, Reach::None)?]),
            ),
            fixed => (fixed, None),
        };

        let context = self.main.tls.find(settings, fixed, self.conf)?;
        Ok(TlsBlueprint { context, name, identity })
    }

    fn find(&self, name: &str) -> Result<usize, String> {
        let found = self.declared.tasks.iter().position(|task| task.name.as_deref() == Some(name));
        found.ok_or_else(|| format!("unknown task \"{name}\""))
    }

    fn optional(&mut self, source: Option<&str>, reach: Reach) -> Result<Option<Template>, String> {
        source.map(|source| self.template(source, reach)).transpose()
    }

    fn template(&mut self, source: &str, reach: Reach) -> Result<Template, String> {
        Template::parse(source, |name| self.lookup(name, reach))
    }

    fn lookup(&mut self, name: &str, reach: Reach) -> Result<Slot, String> {
        let name = name.to_ascii_lowercase();

        if name == "fanout_item" {
            let error = "\"$fanout_item\" works only in the target and parameters of fanout_map";
            return if reach >= Reach::Item { Ok(Slot::Item) } else { Err(error.into()) };
        }
        if let Some(index) = self.declared.sets.iter().position(|set| set.variable == name) {
            let error = format!("\"${name}\" works only in a task's arguments");
            return if reach >= Reach::Sets { Ok(Slot::Set(index)) } else { Err(error) };
        }

        Ok(Slot::Variable(match self.variables.get_index_of(&name) {
            Some(index) => index,
            None => self.variables.insert_full(name.clone(), self.conf.variable(&name)?).0,
        }))
    }
}

impl Group {
    fn uses(&self, wanted: impl Fn(Slot) -> bool) -> bool {
        let list = if let Kind::Map(list) = &self.kind { Some(list) } else { None };
        let templates = self.blueprint.templates().chain(&self.condition).chain(list);
        templates.flat_map(Template::slots).any(wanted)
    }
}

/// Whether group `from` runs after group `to`, directly or not.
fn waits(groups: &[Group], from: usize, to: usize) -> bool {
    let mut seen = vec![false; groups.len()];
    let mut next = groups[from].rules.after.clone();
    while let Some(group) = next.pop() {
        if !std::mem::replace(&mut seen[group], true) {
            next.extend(&groups[group].rules.after);
        }
    }
    seen[to]
}
