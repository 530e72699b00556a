//! `fanout_log` and `fanout_trace`: as they are written, and as a location uses them.

use std::cell::OnceCell;
use std::rc::Rc;

use super::error::Error;
use super::values::{self, once, parameter};
use super::variables::{Reach, Variables};
use crate::module::log_file::{LogKind, LogTarget};
use crate::module::variables::VARIABLES;
use crate::nginx::conf::{Conf, Position, VariableId};
use crate::nginx::log_file::{OpenFile, Syslog};
use crate::request::{Prefix, Template};
use crate::telemetry::TaskLog;

/// What one block, or a block around it, has set.
#[derive(Default)]
pub struct WatchDirectives {
    /// An inner `None` stands for `off`.
    logs: Option<Vec<Option<Rc<LogDirective>>>>,
    trace: Option<Option<Rc<TraceDirective>>>,
}

struct LogDirective {
    log: Rc<TaskLog>,
    condition: Option<String>,
    position: Position,
}

pub struct TraceDirective {
    pub url: Prefix,
    pub service: String,
    ratio: f64,
    pub position: Position,
    /// The index of its collector in `MainConf::collectors`.
    pub collector: OnceCell<usize>,
}

pub struct Watching {
    pub request_id: VariableId,
    pub logs: Vec<(Rc<TaskLog>, Option<Template>)>,
    /// The index of the collector, and the share of new traces that are sent to it.
    pub trace: Option<(usize, f64)>,
}

impl WatchDirectives {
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
        logs.push(Some(LogDirective { log, condition, position: conf.position() }.into()));
        Ok(())
    }

    pub fn read_trace(&mut self, args: &[&str], conf: &Conf) -> Result<(), Error> {
        let trace = (!is_off(args)?).then(|| TraceDirective::read(args, conf).map(Rc::new));
        once(&mut self.trace, trace.transpose()?, "fanout_trace")
    }

    pub(super) fn inherit(&mut self, parent: &Self) {
        self.logs = self.logs.take().or_else(|| parent.logs.clone());
        self.trace = self.trace.take().or_else(|| parent.trace.clone());
    }

    pub(super) fn trace(&self) -> Option<&TraceDirective> {
        self.trace.as_ref()?.as_deref()
    }

    /// Returns `None` if both logging and tracing are off.
    pub(super) fn compile(
        &self,
        variables: &mut Variables,
        conf: &Conf,
    ) -> Result<Option<Watching>, Error> {
        // One `fanout_log off` turns off every log of its block.
        let written: Option<Vec<_>> = self.logs.iter().flatten().map(Option::as_deref).collect();
        let mut logs = Vec::new();
        for LogDirective { log, condition, position } in written.unwrap_or_default() {
            let condition = condition.as_deref().map(|it| log_condition(it, variables));
            logs.push((log.clone(), condition.transpose().map_err(|it| it.at(position))?));
        }

        let trace = self.trace().and_then(|trace| Some((*trace.collector.get()?, trace.ratio)));
        if logs.is_empty() && trace.is_none() {
            return Ok(None);
        }
        Ok(Some(Watching { request_id: conf.variable("request_id")?, logs, trace }))
    }
}

impl TraceDirective {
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
}

fn is_off(args: &[&str]) -> Result<bool, Error> {
    match args {
        ["off", other, ..] => Err(Error::Parameter(other.to_string())),
        _ => Ok(args == ["off"]),
    }
}

/// Unlike the `if=` of `access_log`, this condition is evaluated before the first task starts.
fn log_condition(source: &str, variables: &mut Variables) -> Result<Template, Error> {
    Template::parse(source, |name| {
        let mut late_variables = VARIABLES.iter().map(|(name, _)| *name).chain(["status"]);
        match late_variables.any(|late| name.eq_ignore_ascii_case(late)) {
            true => Err(Error::SetTooLate(name.into())),
            false => variables.lookup(name, Reach::None),
        }
    })
}
