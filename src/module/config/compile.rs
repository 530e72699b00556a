//! Turns a location's directives into all that can be known before a request comes.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::declared::{
    Declared, DeclaredCompute, DeclaredKind, DeclaredTask, Exclusive, SetSource,
};
use super::error::Error;
use super::location::{Content, LocationConf};
use super::main::{FanoutConf, MainConf};
use super::variables::{Reach, Variables};
use super::{adjustments, balancing, checks, fetching, privacy, sets, tls};
use crate::engine::{Require, Retries, Rules, Stragglers, find_cycle};
use crate::format::Name;
use crate::location::{
    Call, Group, Handling, Kind, LocalAddress, Location, LocationId, Overrides, Persist, Script,
    Setters, Settings, TaskList, Tasks,
};
use crate::module::compute::Compute;
use crate::nginx::conf::Conf;
use crate::nginx::thread::ThreadPool;
use crate::proto::Statuses;
use crate::request::batch::{Bounds, Gateway};
use crate::request::{
    Adjustments, Destination, Envelope, Pattern, Piece, Scheme, Scope, Slot, Snapshot, Target,
    Template, TlsTemplate, without_query,
};
use crate::zone::Rate;

struct Compiler<'a> {
    declared: &'a Declared,
    settings: &'a Settings,
    main: &'a mut MainConf,
    conf: &'a Conf,
    has_resolver: bool,
    variables: Variables<'a>,
}

/// Compiles a block that has been merged. Returns `None` if it has no content from this module.
pub fn compile_content(
    block: &LocationConf,
    main: &mut MainConf,
    conf: &Conf,
) -> Result<Option<Content>, Error> {
    let LocationConf { overrides, declared: Some(declared), .. } = block else { return Ok(None) };
    let settings = if declared.is_batch() { batch_settings(overrides) } else { overrides.settle() };
    let here = |error: Error| error.at(&declared.position);

    let resolver = conf.block().resolver();
    let (has_resolver, variables) = (resolver.is_some(), Variables::new(declared, conf));
    let mut compiler =
        Compiler { declared, settings: &settings, main, conf, has_resolver, variables };
    let mut tasks = match &declared.exclusive {
        Some(Exclusive::Metrics) => return Ok(Some(Content::Metrics)),
        Some(Exclusive::Compute(compute)) => {
            return compiler.compute(compute).map(Some).map_err(here);
        }
        &Some(Exclusive::Admin { may_write }) => {
            return compiler.admin(may_write).map(Some).map_err(here);
        }
        Some(Exclusive::Job(id)) => return compiler.job(id).map(Some).map_err(here),
        Some(Exclusive::Batch(bounds)) => compiler.batch(bounds).map_err(here)?,
        None => compiler.tasks()?,
    };
    let (address, transparent) = settings.bind.clone();
    let address = (!address.is_empty()).then_some(address.as_str());
    let address = compiler.variables.optional(address, Reach::None).map_err(here)?;
    let bind = address.map(|address| LocalAddress { address, transparent });
    let period = block.period.as_ref().map(|(period, _)| *period);
    if period.is_some() {
        checks::without_client(tasks.groups(), declared, &compiler.variables.names())?;
    }
    // A run with no client has empty keys, so the balancers' variables are no reason to refuse it.
    balancing::link(&mut tasks, declared, &compiler.main.hosts, &mut compiler.variables)?;
    let watching = block.watching.compile(&mut compiler.variables, conf)?;

    // If the directive of a stored task has been removed, the location's own program judges it.
    let success_if = settings.success_if.as_ref().filter(|_| settings.persists);
    let success_if = compiler.call("fanout_success_if", success_if, Reach::Item, "result")?;
    let reads_body = success_if.as_ref().is_some_and(Call::reads_body);

    let conditions = watching.iter().flat_map(|it| &it.logs).filter_map(|(_, it)| it.as_ref());
    let kept = conditions.chain(bind.as_ref().map(|bind| &bind.address));
    let persist = settings.persists.then(|| compiler.persist(&block.nesting, kept));
    let persist = persist.transpose().map_err(here)?;
    let body_variable = adjustments::body_variable(&tasks, &compiler.variables.names());
    let variables = compiler.variables.finish();
    checks::settings(&settings).map_err(here)?;
    checks::validators(tasks.groups(), &settings).map_err(here)?;
    checks::requirement(tasks.groups(), &settings, &main.hosts).map_err(here)?;

    let location = Location {
        other_tasks: Handling {
            rate: settings.rate,
            success_if,
            reads_body,
            ..Handling::default()
        },
        bind,
        body_variable,
        resolver: resolver.map(|it| Rc::new(it) as _),
        persist,
        is_traced: watching.as_ref().is_some_and(|it| it.trace.is_some()),
        ..Location::new(conf.block().name(), settings, tasks)
    };
    let (error_log, counters) = (conf.block().error_log(), OnceCell::new());
    let fanout = Rc::new(FanoutConf { location, variables, period, watching, error_log, counters });
    main.fanouts.push(fanout.clone());
    Ok(Some(Content::Fanout(fanout)))
}

/// A batch answers for every item, in its own format. It ignores inherited settings that conflict.
fn batch_settings(inherited: &Overrides) -> Settings {
    let mut overrides = Overrides {
        require: Some(Require::All),
        stragglers: Some(Stragglers::Wait),
        persists: Some(false),
        format: inherited.format.filter(|&it| it == Name::Ndjson).or(Some(Name::Json)),
        pass_status: Some(Statuses::default()),
        buffering: Some(true),
        report_timing: Some(false),
        ..Overrides::default()
    };
    overrides.inherit(inherited);
    overrides.settle()
}

impl Compiler<'_> {
    fn compute(mut self, compute: &DeclaredCompute) -> Result<Content, Error> {
        let pool = compute.thread_pool.as_ref().map(|name| ThreadPool::named(self.conf, name));
        Ok(Content::Compute(Compute {
            key: self.variables.template(&compute.key, Reach::None)?,
            variables: self.variables.finish(),
            rounds: compute.rounds.unwrap_or(3),
            iterations: compute.iterations.unwrap_or(500_000),
            // A timer of no delay would fire before nginx looks for other work.
            pause: compute.pause.map(|pause| pause.max(Duration::from_millis(1))),
            thread_pool: pool.transpose()?,
        }))
    }

    fn admin(self, may_write: bool) -> Result<Content, Error> {
        let block = self.conf.block();
        if !block.is_prefix() {
            return Err(Error::NoPrefix(block.name()));
        }
        self.main.has_admin = true;
        Ok(Content::Admin { prefix: block.name_size(), may_write })
    }

    fn job(mut self, id: &str) -> Result<Content, Error> {
        self.main.spool.as_ref().ok_or(Error::NoSpool("fanout_job"))?;
        Ok(Content::Job {
            id: self.variables.template(id, Reach::None)?,
            variables: self.variables.finish(),
            intercepts_errors: self.settings.intercept_errors,
        })
    }

    /// The variables in the `kept` templates are stored with each job.
    fn persist<'t>(
        &mut self,
        nesting: &str,
        kept: impl Iterator<Item = &'t Template>,
    ) -> Result<Box<Persist>, Error> {
        self.main.spool.as_ref().ok_or(Error::NoSpool("fanout_stragglers persist"))?;
        if let Some(task) = self.declared.tasks.iter().find(|task| !task.after.is_empty()) {
            return Err(Error::PersistAfter(task.after.join(",")).at(&task.position));
        }

        let [server, address] = self.conf.server();
        let id = LocationId { server, name: self.conf.block().name(), within: address + nesting };
        let index = |slot| if let Slot::Variable(index) = slot { Some(index) } else { None };
        Ok(Box::new(Persist {
            stored_id: serde_json::to_string(&id).expect("only text").into(),
            id,
            variables: self.variables.names(),
            kept: kept.flat_map(Template::slots).filter_map(index).collect(),
        }))
    }

    fn batch(&mut self, bounds: &Bounds) -> Result<Tasks, Error> {
        for origin in bounds.origins() {
            if origin.scheme.is_grpc() {
                return Err(Error::BatchGrpc(origin.to_string()));
            }
            self.main.hosts.declare(origin, self.has_resolver, false)?;
        }
        let tls = bounds.origins().any(|origin| origin.scheme.is_tls());
        let envelope = self.envelope(&DeclaredTask::default(), tls, Reach::None)?;
        Ok(Tasks::Batch(Gateway { bounds: bounds.clone(), envelope }))
    }

    fn tasks(&mut self) -> Result<Tasks, Error> {
        let Declared { tasks, sets, .. } = self.declared;
        let group = |(index, task): (_, &DeclaredTask)| {
            self.group(index, task).map_err(|it| it.at(&task.position))
        };
        let groups = tasks.iter().enumerate().map(group);
        let mut groups = groups.collect::<Result<Vec<_>, _>>()?;

        if let Some(index) = find_cycle(groups.len(), |index| &groups[index].rules.after) {
            let name = groups[index].name.as_deref().unwrap_or_default();
            return Err(Error::Cycle(name.into()).at(&tasks[index].position));
        }

        checks::headers(self.declared, self.settings)
            .map_err(|it| it.at(&self.declared.position))?;

        let shape =
            self.call("fanout_format", self.settings.shape.as_ref(), Reach::Sets, "results")?;
        checks::answer_keys(&groups, shape.as_ref())
            .map_err(|it| it.at(&self.declared.position))?;
        let awaited = BTreeSet::from_iter(groups.iter().flat_map(|it| it.rules.after.clone()));
        let is_source = |name: &str| {
            sets.iter().any(|it| matches!(&it.source, SetSource::Named(own) if own == name))
        };

        let is_raw = self.settings.format == Name::Raw;
        for (index, group) in groups.iter_mut().enumerate() {
            let (rules, is_awaited) = (&mut group.rules, awaited.contains(&index));
            // A response that is passed on whole must not be one that was meant for another task.
            rules.step = is_raw && (is_awaited || rules.hidden);

            // A task that only prepares other tasks does not vote against their answers.
            if group.handling.agree.is_some()
                && is_awaited
                && (is_raw || group.name.as_deref().is_some_and(is_source))
            {
                (rules.abstains, group.handling.agree) = (true, None);
            }
        }
        checks::groups(&groups, self.settings).map_err(|it| it.at(&self.declared.position))?;

        let mut list = TaskList { groups, shape, ..TaskList::default() };
        sets::link(&mut list, self.declared, &mut self.variables)?;
        for (group, task) in list.groups.iter_mut().zip(tasks) {
            let handling = &mut group.handling;
            handling.feeds_group = !group.from_group.is_empty();
            let has_sets = handling.feeds_group || !handling.from_task.picks.is_empty();
            handling.reads_body = has_sets || handling.calls().any(Call::reads_body);
            handling.streams = !self.settings.buffering && !group.rules.step;
            if handling.streams && (handling.reads_body || handling.fetching.is_some()) {
                return Err(Error::ReadsStream(group.label().into()).at(&task.position));
            }
        }
        privacy::apply(&mut list, self.declared, self.settings);
        adjustments::apply(&mut list, self.settings, &self.variables.names());
        Ok(Tasks::Directives(list))
    }

    fn group(&mut self, index: usize, task: &DeclaredTask) -> Result<Group, Error> {
        if task.name.is_none() && self.declared.tasks.len() > 1 {
            return Err(Error::Nameless(task.target.clone()));
        }

        let (kind, reach) = match &task.kind {
            DeclaredKind::Task => (Kind::Task, Reach::Sets),
            DeclaredKind::Each => (Kind::Each, Reach::Sets),
            DeclaredKind::Map(list) => {
                (Kind::Map(self.variables.template(list, Reach::Sets)?), Reach::Item)
            }
        };

        let condition = self.variables.optional(task.condition.as_deref(), reach)?;

        self.variables.has_pages = matches!(task.fetching.next, Some(Some(_)));
        let target = self.destination(task, reach)?;
        if target.may_be(Scheme::is_grpc) {
            checks::grpc(task)?;
        }
        let linked = task.allowed.iter().map(|prefix| &prefix.origin);
        for origin in target.origins().chain(linked.clone()) {
            self.main.hosts.declare(origin, self.has_resolver, matches!(kind, Kind::Each))?;
        }

        let is_tls = target.may_be(Scheme::is_tls) || linked.clone().any(|it| it.scheme.is_tls());
        let pattern = Pattern {
            method: self.variables.optional(task.method.as_deref(), reach)?,
            body: self.variables.optional(task.body.as_deref(), reach)?,
            hash: self.variables.optional(task.hash.as_deref(), reach)?,
            forward: task.forward || matches!(kind, Kind::Each) && task.method.is_none(),
            envelope: self.envelope(task, is_tls, reach)?,
            target,
            adjustments: Adjustments::default(),
        };
        if pattern.method.as_ref().is_some_and(|method| method.literal().is_some()) {
            pattern.method(&Scope::default(), &Snapshot::default())?;
        }

        let defaults = self.settings.rules();
        let count = task.retries.unwrap_or(defaults.retries.count);
        let after = task.after.iter().map(|name| self.declared.find(name));
        let rules = Rules {
            after: after.collect::<Result<_, _>>()?,
            optional: task.optional,
            hidden: task.hidden,
            is_named: task.name.is_some(),
            timeout: task.timeout.or(defaults.timeout),
            retries: Retries { count, ..defaults.retries },
            ..Rules::default()
        };
        let success_if = task.success_if.as_ref().unwrap_or(&self.settings.success_if);
        let burst = self.settings.rate.map_or(1, |rate| rate.burst);
        let rate =
            task.rate.map_or(self.settings.rate, |it| it.map(|interval| Rate { interval, burst }));

        let mut group = Group {
            name: task.name.as_deref().map(Rc::from),
            target: without_query(&task.target).into(),
            kind,
            constant: None,
            pattern,
            condition,
            chunk: None,
            rules,
            handling: Handling {
                label: task.name.as_deref().unwrap_or(without_query(&task.target)).into(),
                hidden: task.hidden,
                rate,
                success_if: self.call("fanout_success_if", success_if.as_ref(), reach, "result")?,
                agree: self.call("fanout_agree", self.settings.agree.as_ref(), reach, "result")?,
                ..Handling::default()
            },
            from_group: Setters::default(),
            from_item: Setters::default(),
            awaits: Vec::new(),
        };
        fetching::compile(&mut group, index, task, self.settings, &mut self.variables, reach)?;
        self.variables.has_pages = false;
        Ok(group)
    }

    fn envelope(
        &mut self,
        task: &DeclaredTask,
        tls: bool,
        reach: Reach,
    ) -> Result<Envelope, Error> {
        let settings = self.settings;
        // A scraper's own Accept may ask for a format that cannot be joined.
        let scrape = [("Accept".to_owned(), "text/plain; version=0.0.4".to_owned())];
        let scrape = if settings.format == Name::Prometheus { &scrape[..] } else { &[] };

        let mut headers: Vec<(String, Template)> = Vec::new();
        let applies =
            |(_, value): &&(String, String)| sets::can_use_all(self.declared, task, value);
        let inherited = Vec::from_iter(settings.headers.iter().filter(applies).cloned());
        for (layer, is_inherited) in [(scrape, false), (&inherited, true), (&task.headers, false)] {
            headers.retain(|(old, _)| layer.iter().all(|(new, _)| !new.eq_ignore_ascii_case(old)));
            for (name, value) in layer {
                let template = self.variables.template(value, reach)?;
                if is_inherited && template.slots().any(|slot| slot == Slot::Item) {
                    return Err(Error::ItemOutsideMap("fanout_item".into()));
                }
                headers.push((name.clone(), template));
            }
        }

        let protocol = task.http_version.unwrap_or(settings.http_version);
        let tls = tls.then(|| self.tls(task, reach)).transpose()?;
        Ok(Envelope { headers, protocol, tls, ..Envelope::default() })
    }

    fn tls(&mut self, task: &DeclaredTask, reach: Reach) -> Result<TlsTemplate, Error> {
        let settings = self.settings;
        let name = match &task.ssl_name {
            Some(name) => self.variables.template(name, reach)?,
            None => self.variables.template(&settings.ssl_name, Reach::None)?,
        };
        if let Some(name) = name.literal().filter(|name| !name.is_empty()) {
            TlsTemplate::host(name.as_bytes())?;
        }

        let (fixed, identity) = match tls::identity(settings)? {
            Some(files) if files.iter().any(|file| file.contains('$')) => {
                let mut template = |file| self.variables.template(file, Reach::None);
                (None, Some([template(files[0])?, template(files[1])?]))
            }
            fixed => (fixed, None),
        };

        let context = self.main.tls.find(settings, fixed, self.conf)?;
        Ok(TlsTemplate { context, name, identity })
    }

    fn destination(&mut self, task: &DeclaredTask, reach: Reach) -> Result<Destination, Error> {
        let (source, variables) = (&task.target, &mut self.variables);
        // Beside a written target, `allow=` can only be for links.
        if task.allowed.is_empty() || task.fetching.follows_links() && !source.starts_with('$') {
            if source.starts_with('$') {
                return Err(Error::NoAllow(source.clone()));
            }
            let target = Target::parse(source, |name| variables.lookup(name, reach))?;
            return Ok(Destination::Written(target));
        }
        match variables.template(source, reach)?.pieces() {
            [Piece::Slot(slot)] => Ok(Destination::Allowed(*slot, task.allowed.clone())),
            _ => Err(Error::AllowWith(source.clone())),
        }
    }

    fn call(
        &mut self,
        name: &str,
        script: Option<&Script>,
        reach: Reach,
        result: &str,
    ) -> Result<Option<Call>, Error> {
        script.map(|script| self.variables.call(name, script, reach, Some(result))).transpose()
    }
}
