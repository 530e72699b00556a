//! The content handler: copies what the work needs out of the request, and leaves the rest to a task.

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use nginx_sys::{ngx_http_request_t, ngx_int_t};
use ngx::http::HttpModuleLocationConf;

use super::config::{Content, MainConf, Watching};
use super::lookup::Module;
use super::{snapshot, spans, worker};
use crate::format;
use crate::job::{self, Location, Refusal};
use crate::log::Log;
use crate::nginx::request::Request;
use crate::nginx::response::Responder;
use crate::nginx::{driver, guard, process};
use crate::request::{Scope, Snapshot};
use crate::telemetry::{LocationCounters, Recorder, Summary, Trace, TraceContext, Watch};

/// What is left to do for a request, which refers to nothing in it.
type Rest = Box<dyn FnOnce(Responder, Log) -> LocalBoxFuture<'static, ()>>;

pub unsafe extern "C" fn content(r: *mut ngx_http_request_t) -> ngx_int_t {
    // Even a body that nobody wants is read: discarding it would need the read handler, which
    // watches for the client's leaving.
    // SAFETY: nginx passes a live request.
    unsafe { Request::new(r) }.read_body(start)
}

unsafe extern "C" fn start(r: *mut ngx_http_request_t) {
    // SAFETY: nginx passes the live request whose body it has read.
    let request = unsafe { Request::new(r) };
    let content = Module::location_conf(request.raw()).and_then(|conf| conf.content.as_ref());

    let rest = guard(|| prepare(&request, content?).into()).flatten();
    let rest = rest.unwrap_or_else(|| Err(Refusal::internal("the request could not be prepared")));

    guard(|| {
        let Some(responder) = Responder::new(request) else { return };
        driver::spawn(async move {
            let log = Log::new(responder.log());
            match rest {
                Ok(rest) => rest(responder, log).await,
                Err(refusal) => {
                    let intercept = content.is_some_and(Content::intercepts_errors);
                    content.and_then(counters).inspect(|it| it.count_request(refusal.status()));
                    refusal.send(&responder, &log, intercept);
                }
            }
        });
    });
}

fn prepare(request: &Request, content: &'static Content) -> Result<Rest, Refusal> {
    match content {
        Content::Fanout { location, variables, watching, .. } => {
            let snapshot = snapshot::take(request, location, variables)?;
            let summary = Rc::new(Summary::new(conf().ranks_tasks));
            request.attach(summary.clone()).map_err(Refusal::internal)?;
            let watch = watching.as_ref().map(|it| watch(request, &snapshot, location, it).into());

            Ok(Box::new(move |responder, log| {
                let (counters, detached) = (counters(content), false.into());
                let recorder = Recorder { log, counters, summary, watch, detached };
                async move {
                    job::run(worker::current(), location, snapshot, &responder, &recorder).await
                }
                .boxed_local()
            }))
        }
        Content::Compute(compute) => {
            let key = compute.key(request)?;
            Ok(Box::new(|responder, log| compute.run(key, responder, log).boxed_local()))
        }
        Content::Metrics => Ok(Box::new(|responder, _| {
            let text =
                conf().metrics().expect("this location made the zone").render(process::is_alive);
            responder
                .answer(&format::head(StatusCode::OK, format::PROMETHEUS, true), vec![text.into()]);
            std::future::ready(()).boxed_local()
        })),
    }
}

fn watch(
    request: &Request,
    snapshot: &Snapshot,
    location: &'static Location,
    Watching { request_id, logs, trace }: &'static Watching,
) -> Watch<'static> {
    let scope = Scope { variables: &snapshot.variables, ..Scope::default() };
    let logs = logs.iter().filter(|(_, condition)| condition.iter().all(|it| it.holds(&scope)));
    let request_id = String::from_utf8_lossy(request.evaluate(*request_id).unwrap_or_default());

    let context = TraceContext::read(request.headers());
    let trace_id = context.as_ref().map(|context| context.trace_id);
    let trace = trace.map(|(collector, ratio)| {
        Trace::new(
            spans::exporter(collector),
            context.unwrap_or_else(|| TraceContext::start(ratio)),
        )
    });
    Watch::new(&location.name, request_id.into(), logs.map(|it| &*it.0).collect(), trace, trace_id)
}

fn conf() -> &'static MainConf {
    worker::current().client.network().conf
}

fn counters(content: &'static Content) -> Option<&'static LocationCounters<'static>> {
    let Content::Fanout { location, counters, .. } = content else { return None };
    let metrics = conf().metrics()?;
    Some(counters.get_or_init(|| metrics.location(&location.name, &location.source.names())))
}
