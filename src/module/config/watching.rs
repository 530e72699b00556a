//! `fanout_log` and `fanout_trace`: as they are written, and as a location uses them.

use std::rc::Rc;

use super::error::Error;
use super::trace::Trace;
use super::values::{self, once, parameter};
use super::variables::{Reach, Variables};
use crate::module::log_file::{LogKind, LogTarget};
use crate::module::variables::VARIABLES;
use crate::nginx::conf::{Conf, Position, VariableId};
use crate::nginx::log_file::{OpenFile, Syslog};
use crate::request::Template;
use crate::telemetry::TaskLog;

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

pub struct Watching {
    pub request_id: VariableId,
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
            syslog if syslog.starts_with("syslog:") => LogKind::Syslog(Syslog::new(conf)?),
            path if path.is_empty() || path.contains('$') => {
                return Err(values::invalid(path, "a path without variables"));
            }
            path => LogKind::File(OpenFile::new(conf, path)?),
        };
        let log = TaskLog::new(Box::new(LogTarget::new(name, kind)), failed.is_some()).into();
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

    pub(super) fn trace(&self) -> Option<&Trace> {
        self.trace.as_ref()?.as_deref()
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

        let trace = self.trace().and_then(Trace::get);
        if logs.is_empty() && trace.is_none() {
            return Ok(None);
        }
        Ok(Some(Watching { request_id: conf.variable("request_id")?, logs, trace }))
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
