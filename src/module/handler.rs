//! The content handler: copies what the work needs out of the request, and leaves the rest to a task.

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use nginx_sys::{ngx_http_request_t, ngx_int_t};
use ngx::http::HttpModuleLocationConf;

use super::config::{Content, FanoutConf, MainConf};
use super::lookup::Module;
use super::site::Site;
use super::{snapshot, worker};
use crate::format;
use crate::job::{self, Refusal};
use crate::log::Log;
use crate::nginx::request::ClientRequest;
use crate::nginx::response::Responder;
use crate::nginx::{driver, guard, process};
use crate::request::Scope;
use crate::telemetry::{Recorder, Summary, TraceContext};

/// What is left to do for a request, which refers to nothing in it.
type Rest = Box<dyn FnOnce(Responder, Log) -> LocalBoxFuture<'static, ()>>;

pub unsafe extern "C" fn content(r: *mut ngx_http_request_t) -> ngx_int_t {
    // Even a body that nobody wants is read: discarding it would need the read handler, which
    // watches for the client's leaving.
    // SAFETY: nginx passes a live request.
    unsafe { ClientRequest::new(r) }.read_body(start)
}

unsafe extern "C" fn start(r: *mut ngx_http_request_t) {
    // SAFETY: nginx passes the live request whose body it has read.
    let request = unsafe { ClientRequest::new(r) };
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
                    content
                        .and_then(site)
                        .and_then(Site::counters)
                        .inspect(|it| it.count_request(refusal.status()));
                    refusal.send(&responder, &log, intercept);
                }
            }
        });
    });
}

fn prepare(request: &ClientRequest, content: &'static Content) -> Result<Rest, Refusal> {
    match content {
        Content::FanoutConf(fanout) => {
            let (FanoutConf { location, variables, watching, .. }, conf) = (&**fanout, conf());
            let (site, snapshot) =
                (Site { fanout, conf }, snapshot::take(request, location, variables)?);
            let summary = Rc::new(Summary::new(conf.ranks_tasks));
            request.attach(summary.clone()).map_err(Refusal::internal)?;
            let watch = watching.as_ref().map(|watching| {
                let id = String::from_utf8_lossy(
                    request.evaluate(watching.request_id).unwrap_or_default(),
                );
                site.watch(
                    watching,
                    &snapshot.variables,
                    id.into(),
                    TraceContext::read(request.headers()),
                )
            });

            Ok(Box::new(move |responder, log| {
                let (counters, detached) = (site.counters(), false.into());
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
        Content::Job { .. } | Content::Metrics if !matches!(request.method(), b"GET" | b"HEAD") => {
            Err(Refusal::NoGet)
        }
        Content::Job { id, variables, intercepts_errors } => {
            let variables = &snapshot::evaluate(request, variables);
            let id = id
                .render(&Scope { variables, ..Scope::default() })
                .unwrap_or_default()
                .into_owned();
            Ok(Box::new(move |responder, log| {
                async move {
                    if let Err(refusal) = job::show(worker::current(), &id, &responder).await {
                        refusal.send(&responder, &log, *intercepts_errors);
                    }
                }
                .boxed_local()
            }))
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

fn conf() -> &'static MainConf {
    worker::current().client.network().conf
}

fn site(content: &'static Content) -> Option<Site> {
    if let Content::FanoutConf(fanout) = content {
        Some(Site { fanout, conf: conf() })
    } else {
        None
    }
}
