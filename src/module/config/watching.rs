//! `fanout_log` and `fanout_trace`: as they are written, and as a location uses them.

use std::cell::OnceCell;
use std::rc::Rc;

use indexmap::IndexMap;

use super::error::Error;
use super::tls::{self, Contexts};
use super::values::{self, once, parameter};
use super::variables::{Reach, Variables};
use crate::job::{Overrides, Settings};
use crate::module::log_file::{Destination, Kind};
use crate::module::variables::VARIABLES;
use crate::nginx::conf::{Conf, Position, Variable};
use crate::nginx::log_file::{OpenFile, Syslog};
use crate::nginx::resolver::Resolver;
use crate::proto::Tls;
use crate::request::{Prefix, Template, TlsTemplate};
use crate::telemetry::{Collector, TaskLog};
use crate::upstream::Hosts;

/// OpenTelemetry's conventions name this list, and the variable that replaces it.
const KNOWN_METHODS: &str = "GET,HEAD,POST,PUT,DELETE,CONNECT,OPTIONS,TRACE,PATCH,QUERY";
const KNOWN_METHODS_VARIABLE: &str = "OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS";

/// What one block, or a block around it, has set.
#[derive(Default)]
pub struct Directives {
    /// None stands for `off`.
    logs: Option<Vec<Option<Rc<Log>>>>,
    trace: Option<Option<Rc<Trace>>>,
}

struct Log {
    log: Rc<TaskLog>,
    condition: Option<String>,
    position: Position,
}

struct Trace {
    url: Prefix,
    service: String,
    ratio: f64,
    position: Position,
    collector: OnceCell<usize>,
}

/// By their URL, service, TLS and resolver. Blocks that say the same share one, and so its queue.
pub type Collectors = IndexMap<(String, String, Option<Rc<Tls>>, Option<Resolver>), Collector>;

pub struct Watching {
    pub request_id: Variable,
    pub logs: Vec<(Rc<TaskLog>, Option<Template>)>,
    /// The number of the collector, and the share of new traces that it gets.
    pub trace: Option<(usize, f64)>,
}

impl Directives {
    pub fn read_log(&mut self, args: &[&str], conf: &Conf) -> Result<(), Error> {
        let logs = self.logs.get_or_insert_default();
        if is_off(args)? {
            logs.push(None);
            return Ok(());
        }

        let (mut failed, mut condition) = (None, None);
        for text in &args[1..] {
            match parameter(text) {
                ("failed", None) => once(&mut failed, (), text)?,
                ("if", Some(value)) if !value.is_empty() => {
                    once(&mut condition, value.into(), text)?
                }
                _ => return Err(Error::Parameter(text.to_string())),
            }
        }

        let name = args[0].to_owned();
        let kind = match &*name {
            syslog if syslog.starts_with("syslog:") => Kind::Syslog(Syslog::new(conf)?),
            path if path.is_empty() || path.contains('$') => {
                return Err(values::invalid(path, "a path without variables"));
            }
            path => Kind::File(OpenFile::new(conf, path)?),
        };
        let log = TaskLog::new(Box::new(Destination::new(name, kind)), failed.is_some()).into();
        logs.push(Some(Log { log, condition, position: conf.position() }.into()));
        Ok(())
    }

    pub fn read_trace(&mut self, args: &[&str], conf: &Conf) -> Result<(), Error> {
        let trace = (!is_off(args)?).then(|| Trace::read(args, conf).map(Rc::new));
        once(&mut self.trace, trace.transpose()?, "fanout_trace")
    }

    pub(super) fn inherit(&mut self, parent: &Self) {
        self.logs = self.logs.take().or_else(|| parent.logs.clone());
        self.trace = self.trace.take().or_else(|| parent.trace.clone());
    }

    /// Makes the collector of a `fanout_trace`, with the `overrides` of the block where it stands.
    pub(super) fn add_collector(
        &self,
        overrides: &Overrides,
        (collectors, hosts, contexts): (&mut Collectors, &mut Hosts, &mut Contexts),
        conf: &Conf,
    ) -> Result<(), Error> {
        let Some(Some(trace)) = &self.trace else { return Ok(()) };
        if trace.collector.get().is_none() {
            let collector = trace.collector(&overrides.settle(), hosts, contexts, conf);
            let collector = collector.map_err(|error| error.at(&trace.position))?;
            let Collector { url, service, tls, .. } = &collector;
            let url = format!("{}{}", url.origin, url.path);
            let key = (url, service.clone(), tls.clone(), conf.block().resolver());

            let entry = collectors.entry(key);
            trace.collector.get_or_init(|| entry.index());
            entry.or_insert(collector);
        }
        Ok(())
    }

    /// None if neither is on.
    pub(super) fn compile(
        &self,
        variables: &mut Variables,
        conf: &Conf,
    ) -> Result<Option<Watching>, Error> {
        let logs = self.logs.iter().flatten().map(Option::as_ref).collect::<Option<Vec<_>>>();
        let compile = |Log { log, condition, position }: &Log, variables: &mut Variables| {
            let condition = condition.as_deref().map(|it| self::condition(it, variables));
            Ok::<_, Error>((log.clone(), condition.transpose().map_err(|it| it.at(position))?))
        };
        let logs = logs.into_iter().flatten().map(|log| compile(log, variables));
        let logs = logs.collect::<Result<Vec<_>, _>>()?;

        let trace = self.trace.iter().flatten().next();
        let trace = trace.and_then(|trace| Some((*trace.collector.get()?, trace.ratio)));
        if logs.is_empty() && trace.is_none() {
            return Ok(None);
        }
        Ok(Some(Watching { request_id: conf.variable("request_id")?, logs, trace }))
    }
}

impl Trace {
    fn read(args: &[&str], conf: &Conf) -> Result<Self, Error> {
        let url = Prefix::parse(args[0]).ok().filter(|url| !url.origin.scheme.is_grpc());
        let expected = "an http:// or https:// URL, with no variable and no query";
        let url = url.ok_or_else(|| values::invalid(args[0], expected))?;

        let (mut service, mut ratio) = (None, None);
        for text in &args[1..] {
            match parameter(text) {
                ("service", Some(name)) if name.is_empty() || name.contains('$') => {
                    return Err(values::invalid(text, "a name without variables"));
                }
                ("service", Some(name)) => once(&mut service, name, text)?,
                ("ratio", Some(value)) => {
                    let number = value.parse().ok().filter(|it| (0.0..=1.0).contains(it));
                    let invalid = || values::invalid(value, "a number from 0 to 1");
                    once(&mut ratio, number.ok_or_else(invalid)?, text)?;
                }
                _ => return Err(Error::Parameter(text.to_string())),
            }
        }

        let (service, ratio) = (service.unwrap_or("nginx").into(), ratio.unwrap_or(1.0));
        Ok(Self { url, service, ratio, position: conf.position(), collector: OnceCell::new() })
    }

    fn collector(
        &self,
        settings: &Settings,
        hosts: &mut Hosts,
        contexts: &mut Contexts,
        conf: &Conf,
    ) -> Result<Collector, Error> {
        let (origin, resolver) = (&self.url.origin, conf.block().resolver());
        hosts.declare(origin, resolver.is_some(), false)?;

        // Spans belong to no request, so the settings that have variables are left out.
        let tls = origin.scheme.is_tls().then(|| {
            let identity = tls::identity(settings)?.filter(|files| !files.concat().contains('$'));
            let context = contexts.find(settings, identity, conf)?;
            let name =
                Template::parse(&settings.ssl_name, |it| Err(Error::UnknownVariable(it.into())));
            let template = TlsTemplate { context, name: name.unwrap_or_default(), identity: None };
            Ok::<_, Error>(Rc::new(template.build(origin, &<_>::default())?))
        });

        let methods = std::env::var(KNOWN_METHODS_VARIABLE).unwrap_or(KNOWN_METHODS.into());
        Ok(Collector {
            url: self.url.clone(),
            tls: tls.transpose()?,
            resolver: resolver.map(|it| Box::new(it) as _),
            service: self.service.clone(),
            methods: methods.split(',').map(|method| method.trim().into()).collect(),
        })
    }
}

fn is_off(args: &[&str]) -> Result<bool, Error> {
    match args {
        ["off", other, ..] => Err(Error::Parameter(other.to_string())),
        _ => Ok(args == ["off"]),
    }
}

/// It is evaluated before the first task starts, unlike that of `access_log`.
fn condition(source: &str, variables: &mut Variables) -> Result<Template, Error> {
    Template::parse(source, |name| {
        let mut of_answer = VARIABLES.iter().map(|(name, _)| *name).chain(["status"]);
        match of_answer.any(|late| name.eq_ignore_ascii_case(late)) {
            true => Err(Error::SetTooLate(name.into())),
            false => variables.lookup(name, Reach::None),
        }
    })
}
