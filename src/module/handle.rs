//! Makes the recorder of a location's job, whether or not a request has started the job.

use std::rc::Rc;

use super::config::{FanoutConf, MainConf, Watching};
use super::spans;
use crate::job;
use crate::location::Location;
use crate::log::Log;
use crate::request::{Scope, Variable};
use crate::spool::StoredContext;
use crate::telemetry::{LocationCounters, Recorder, Trace, TraceContext, Watch};

#[derive(Clone, Copy)]
pub struct FanoutHandle {
    pub fanout: &'static FanoutConf,
    pub conf: &'static MainConf,
}

impl FanoutHandle {
    pub fn counters(self) -> Option<&'static LocationCounters<'static>> {
        let (FanoutConf { location, counters, .. }, metrics) = (self.fanout, self.conf.metrics()?);
        Some(counters.get_or_init(|| metrics.location(&location.name, &location.names())))
    }

    pub fn watch(
        self,
        Watching { logs, trace, .. }: &'static Watching,
        variables: &[Variable],
        request_id: String,
        context: Option<TraceContext>,
    ) -> Box<Watch<'static>> {
        let scope = Scope { variables, ..Scope::default() };
        let logs = logs.iter().filter(|(_, condition)| condition.iter().all(|it| it.holds(&scope)));

        let trace_id = context.as_ref().map(|context| context.trace_id);
        let trace = trace.map(|(collector, ratio)| {
            let context = context.unwrap_or_else(|| TraceContext::start(ratio));
            Trace::new(spans::exporter(collector), context)
        });
        let name = &self.fanout.location.name;
        Watch::new(name, request_id, logs.map(|it| &*it.0).collect(), trace, trace_id).into()
    }
}

impl job::LocationHandle for FanoutHandle {
    fn location(&self) -> &'static Location {
        &self.fanout.location
    }

    fn resume(&self, context: &StoredContext) -> (Vec<Variable>, Recorder<'static>) {
        let FanoutConf { location, watching, error_log, .. } = self.fanout;
        let mut variables = vec![Variable::default(); self.fanout.variables.len()];
        let names = location.persist.iter().flat_map(|persist| &persist.variables);
        for (variable, name) in variables.iter_mut().zip(names) {
            variable.bytes = context.variables.get(name).cloned().unwrap_or_default().into();
        }

        let watch = watching.as_ref().map(|watching| {
            let StoredContext { request_id, traceparent, tracestate, .. } = context;
            let request_id = Some(request_id.clone()).filter(|id| !id.is_empty());
            let request_id = request_id.unwrap_or_else(|| format!("{:032x}", fastrand::u128(..)));
            let headers = [("traceparent", traceparent), ("tracestate", tracestate)];
            let headers =
                headers.into_iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
            self.watch(watching, &variables, request_id, TraceContext::read(headers))
        });
        let recorder = Recorder::new(Log::new(Rc::new(*error_log)));
        (variables, Recorder { counters: self.counters(), watch, ..recorder })
    }
}
