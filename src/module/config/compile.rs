//! Turns a location's directives into all that can be known before a request comes.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use indexmap::IndexMap;

use super::content::Content;
use super::declared::{self, Alone, Declared};
use super::error::Error;
use super::main::MainConf;
use super::tls;
use crate::engine::{Require, Retries, RetryBudget, Rules, Stragglers, find_cycle, find_unordered};
use crate::format::{self, Name};
use crate::job::{Group, Kind, LocalAddress, Location, Settings, Source};
use crate::json::Picks;
use crate::module::compute::Compute;
use crate::nginx::conf::{Conf, Position, Variable};
use crate::nginx::thread::ThreadPool;
use crate::request::batch::{Bounds, Gateway};
use crate::request::{
    Envelope, Pattern, Scope, Slot, Snapshot, Target, Template, TlsTemplate, list, without_query,
};

struct Compiler<'a> {
    declared: &'a Declared,
    settings: &'a Settings,
    main: &'a mut MainConf,
    conf: &'a Conf,
    has_resolver: bool,
    variables: IndexMap<String, Variable>,
}

/// Which of the module's own variables a template may use.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Reach {
    None,
    Sets,
    Item,
}

fn at(position: &Position) -> impl Fn(Error) -> Error {
    |error| error.at(position)
}

pub fn content(
    declared: &Declared,
    mut settings: Settings,
    main: &mut MainConf,
    conf: &Conf,
) -> Result<Content, Error> {
    let here = at(&declared.position);
    let is_batch = matches!(declared.alone, Some(Alone::Batch(_)));
    let streams = settings.format == Name::Ndjson;
    // A batch answers for every item, in its own format.
    if is_batch {
        (settings.require, settings.stragglers) = (Require::All, Stragglers::Wait);
        settings.format = if streams { Name::Ndjson } else { Name::Json };
    }

    // Each location has a budget of its own, wherever the directive stands.
    settings.retries.budget =
        settings.retries.budget.map(|budget| RetryBudget::new(budget.percent));

    let resolver = conf.block().resolver();
    let (has_resolver, variables) = (resolver.is_some(), IndexMap::new());
    let mut compiler =
        Compiler { declared, settings: &settings, main, conf, has_resolver, variables };
    let source = match &declared.alone {
        Some(Alone::Metrics) => return Ok(Content::Metrics),
        Some(Alone::Compute(compute)) => return compiler.compute(compute).map_err(here),
        Some(Alone::Batch(bounds)) => compiler.batch(bounds).map_err(&here)?,
        None => compiler.tasks()?,
    };
    let (address, transparent) = settings.bind.clone();
    let address = compiler.optional(Some(&*address).filter(|it| !it.is_empty()), Reach::None);
    let bind = address.map_err(&here)?.map(|address| LocalAddress { address, transparent });
    let variables = compiler.variables.into_values().collect();
    check(&settings).map_err(here)?;

    let format = match is_batch {
        true => Box::new(format::Batch { streams, bodies: settings.report_body }),
        false => settings.format.format(settings.detail()),
    };
    let (name, resolver) = (conf.block().name(), resolver.map(|it| Box::new(it) as _));
    main.labels.push(name.clone());
    main.max_buffered = main.max_buffered.max(settings.max_buffered);

    let location =
        Box::new(Location { name, settings, source, format, bind, resolver, detached: 0.into() });
    Ok(Content::Fanout { location, variables, counters: OnceCell::new() })
}

/// Refuses the combinations that can do nothing useful.
fn check(settings: &Settings) -> Result<(), Error> {
    let Settings { require, stragglers, format, report_body, .. } = *settings;

    if require == Require::Count(0) && matches!(stragglers, Stragglers::Cancel | Stragglers::Drain)
    {
        Err(Error::NothingSent(if stragglers == Stragglers::Cancel { "cancel" } else { "drain" }))
    } else if format == Name::Ndjson && stragglers == Stragglers::Detach {
        Err(Error::FormatWith(format.as_str(), "fanout_stragglers detach"))
    } else if !report_body && !matches!(format, Name::Json | Name::Ndjson | Name::Html) {
        Err(Error::FormatWith(format.as_str(), "fanout_report_body off"))
    } else {
        Ok(())
    }
}

impl Compiler<'_> {
    fn compute(mut self, compute: &declared::Compute) -> Result<Content, Error> {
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

    fn batch(&mut self, bounds: &Bounds) -> Result<Source, Error> {
        for origin in bounds.origins() {
            self.main.hosts.declare(origin, self.has_resolver, false)?;
        }
        let tls = bounds.origins().any(|origin| origin.tls);
        let envelope = self.envelope(&declared::Task::default(), tls, Reach::None)?;
        Ok(Source::Batch(Gateway { bounds: bounds.clone(), envelope }))
    }

    fn tasks(&mut self) -> Result<Source, Error> {
        let Declared { tasks, sets, .. } = self.declared;
        let groups = tasks.iter().map(|task| self.group(task).map_err(at(&task.position)));
        let mut groups = groups.collect::<Result<Vec<_>, _>>()?;

        if let Some(index) = find_cycle(groups.len(), |index| &groups[index].rules.after) {
            let name = groups[index].name.as_deref().unwrap_or_default();
            return Err(Error::Cycle(name.into()).at(&tasks[index].position));
        }

        // A response that is passed on whole must not be one that was meant for another task.
        if self.settings.format == Name::Raw {
            for awaited in Vec::from_iter(groups.iter().flat_map(|group| group.rules.after.clone()))
            {
                groups[awaited].rules.step = true;
            }
        }

        let mut sources = Vec::new();
        for (index, set) in sets.iter().enumerate() {
            let source = self.find(&set.task).map_err(at(&set.position))?;
            if tasks[source].kind != declared::Kind::Task {
                return Err(Error::SetFromMany(set.task.clone()).at(&set.position));
            }
            groups[source].picks.add(index, &set.pointer);
            sources.push(source);
        }

        let uses = groups
            .iter()
            .enumerate()
            .flat_map(|(user, group)| sets_of(group).map(move |set| (user, set)));
        let (pairs, used): (Vec<_>, Vec<_>) =
            uses.map(|(user, set)| ((user, sources[set]), &sets[set])).unzip();
        if let Some(index) =
            find_unordered(groups.len(), |index| &groups[index].rules.after, &pairs)
        {
            let (variable, task) = (used[index].variable.clone(), used[index].task.clone());
            return Err(Error::SetTooEarly { variable, task }.at(&tasks[pairs[index].0].position));
        }

        let mut sets: Vec<_> = sets.iter().map(|set| (set.variable.clone(), false)).collect();
        groups
            .iter()
            .filter_map(|group| list::only_set(list_of(group)?))
            .for_each(|set| sets[set].1 = true);
        Ok(Source::Tasks { groups, sets })
    }

    fn group(&mut self, task: &declared::Task) -> Result<Group, Error> {
        if task.name.is_none() && self.declared.tasks.len() > 1 {
            return Err(Error::Nameless(task.target.clone()));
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
            self.main.hosts.declare(origin, self.has_resolver, matches!(kind, Kind::Each))?;
        }

        let pattern = Pattern {
            method: self.optional(task.method.as_deref(), reach)?,
            body: self.optional(task.body.as_deref(), reach)?,
            hash: self.optional(task.hash.as_deref(), reach)?,
            forward: task.forward,
            envelope: self.envelope(task, target.is_tls(), reach)?,
            target,
        };
        if pattern.method.as_ref().is_some_and(|method| method.literal().is_some()) {
            pattern.method(&Scope::default(), &Snapshot::default())?;
        }

        let Settings { ref retries, task_timeout, .. } = *self.settings;
        let rules = Rules {
            after: task.after.iter().map(|name| self.find(name)).collect::<Result<_, _>>()?,
            optional: task.optional,
            step: false,
            timeout: task.timeout.or(task_timeout),
            retries: Retries { count: task.retries.unwrap_or(retries.count), ..retries.clone() },
        };

        Ok(Group {
            name: task.name.as_deref().map(Rc::from),
            target: without_query(&task.target).into(),
            kind,
            constant: pattern.constant().map(Rc::new),
            pattern,
            condition: self.optional(task.condition.as_deref(), reach)?,
            rules,
            picks: Picks::default(),
        })
    }

    fn envelope(
        &mut self,
        task: &declared::Task,
        tls: bool,
        reach: Reach,
    ) -> Result<Envelope, Error> {
        let settings = self.settings;
        // A scraper's own Accept may ask for a format that cannot be joined.
        let scrape = [("Accept".to_owned(), "text/plain; version=0.0.4".to_owned())];
        let scrape = if settings.format == Name::Prometheus { &scrape[..] } else { &[] };

        let mut headers: Vec<(String, Template)> = Vec::new();
        for (layer, reach) in
            [(scrape, reach), (&settings.headers, Reach::None), (&task.headers, reach)]
        {
            headers
                .retain(|(name, _)| layer.iter().all(|(own, _)| !own.eq_ignore_ascii_case(name)));
            for (name, value) in layer {
                headers.push((name.clone(), self.template(value, reach)?));
            }
        }

        Ok(Envelope { headers, tls: tls.then(|| self.tls(task, reach)).transpose()? })
    }

    fn tls(&mut self, task: &declared::Task, reach: Reach) -> Result<TlsTemplate, Error> {
        let settings = self.settings;
        let name = match &task.ssl_name {
            Some(name) => self.template(name, reach)?,
            None => self.template(&settings.ssl_name, Reach::None)?,
        };
        if let Some(name) = name.literal().filter(|name| !name.is_empty()) {
            TlsTemplate::host(name.as_bytes())?;
        }

        let (fixed, identity) = match tls::identity(settings)? {
            Some([certificate, key]) if certificate.contains('$') || key.contains('$') => (
                None,
                Some([self.template(certificate, Reach::None)?, self.template(key, Reach::None)?]),
            ),
            fixed => (fixed, None),
        };

        let context = self.main.tls.find(settings, fixed, self.conf)?;
        Ok(TlsTemplate { context, name, identity })
    }

    fn find(&self, name: &str) -> Result<usize, Error> {
        self.declared.task_names.get(name).copied().ok_or_else(|| Error::UnknownTask(name.into()))
    }

    fn optional(&mut self, source: Option<&str>, reach: Reach) -> Result<Option<Template>, Error> {
        source.map(|source| self.template(source, reach)).transpose()
    }

    fn template(&mut self, source: &str, reach: Reach) -> Result<Template, Error> {
        Template::parse(source, |name| self.lookup(name, reach))
    }

    fn lookup(&mut self, name: &str, reach: Reach) -> Result<Slot, Error> {
        let name = name.to_ascii_lowercase();

        if name == "fanout_item" {
            return if reach >= Reach::Item { Ok(Slot::Item) } else { Err(Error::ItemOutsideMap) };
        }
        if let Some(&index) = self.declared.set_names.get(&name) {
            return if reach >= Reach::Sets {
                Ok(Slot::Set(index))
            } else {
                Err(Error::SetOutsideTask(name))
            };
        }

        Ok(Slot::Variable(match self.variables.get_index_of(&name) {
            Some(index) => index,
            None => self.variables.insert_full(name.clone(), self.conf.variable(&name)?).0,
        }))
    }
}

fn list_of(group: &Group) -> Option<&Template> {
    if let Kind::Map(list) = &group.kind { Some(list) } else { None }
}

/// The `fanout_set` values that a group uses.
fn sets_of(group: &Group) -> impl Iterator<Item = usize> {
    let templates = group.pattern.templates().chain(&group.condition).chain(list_of(group));
    templates
        .flat_map(Template::slots)
        .filter_map(|slot| if let Slot::Set(set) = slot { Some(set) } else { None })
}
