//! The module's request handlers. The content handler copies what the work needs out of the
//! request, and leaves the rest to a future that a timer starts.

use std::rc::Rc;

use http::StatusCode;
use nginx_sys::{NGX_DECLINED, ngx_http_request_t, ngx_int_t};
use ngx::http::HttpModuleLocationConf;

use super::compute::Compute;
use super::config::{Content, FanoutConf};
use super::handle::FanoutHandle;
use super::lookup::Module;
use super::{snapshot, worker};
use crate::attempt::JobContext;
use crate::format;
use crate::job::{self, AdminRequest, Sink};
use crate::log::Log;
use crate::nginx::request::ClientRequest;
use crate::nginx::response::Responder;
use crate::nginx::{driver, guard, process};
use crate::request::Scope;
use crate::request::batch::caller;
use crate::source::Refusal;
use crate::telemetry::{Recorder, Summary, TraceContext};

/// What is left to do for a request. It refers to nothing in the request.
enum Prepared {
    Fanout(Rc<JobContext>),
    Compute(&'static Compute, String),
    Job(Vec<u8>),
    Admin(AdminRequest),
    Metrics,
}

pub unsafe extern "C" fn content(r: *mut ngx_http_request_t) -> ngx_int_t {
    // Even a body that nothing needs is read. Discarding it would take the read handler, which
    // watches for the client's leaving.
    // SAFETY: nginx passes a live request.
    unsafe { ClientRequest::new(r) }.read_body(start)
}

unsafe extern "C" fn start(r: *mut ngx_http_request_t) {
    // SAFETY: nginx passes the live request whose body it has read.
    let request = unsafe { ClientRequest::new(r) };
    let content = Module::location_conf(request.raw()).and_then(|conf| conf.content.as_ref());

    // A responder may be dropped only by a future of the driver, so every path spawns one.
    let Some(responder) = guard(|| Responder::new(&request)).flatten() else { return };
    let prepared = guard(|| Some(prepare(&request, content?, &responder))).flatten();
    let prepared =
        prepared.unwrap_or_else(|| Err(Refusal::internal("the request could not be prepared")));

    guard(|| match prepared {
        Ok(Prepared::Fanout(job)) => {
            driver::spawn_with(|| job::run(worker::current(), job, responder))
        }
        other => driver::spawn(answer(other, content, responder)),
    });
}

fn prepare(
    request: &ClientRequest,
    content: &'static Content,
    responder: &Responder,
) -> Result<Prepared, Refusal> {
    let reads = || matches!(request.method(), b"GET" | b"HEAD");
    Ok(match content {
        Content::Fanout(fanout) => Prepared::Fanout(job_context(request, fanout, responder)?),
        Content::Compute(compute) => Prepared::Compute(compute, compute.key(request)?),
        &Content::Admin { prefix, may_write } => Prepared::Admin(AdminRequest {
            path: request.raw().uri.as_bytes().get(prefix..).unwrap_or_default().into(),
            writes: !reads(),
            deletes: request.method() == b"DELETE",
            may_write,
            has_origin: request.headers().any(|(name, _)| name.eq_ignore_ascii_case(b"origin")),
        }),
        _ if !reads() => return Err(Refusal::NoGet),
        Content::Job { id, variables, .. } => {
            let variables = &snapshot::evaluate(request, variables);
            let id = id.render(&Scope { variables, ..Scope::default() });
            Prepared::Job(id.unwrap_or_default().into())
        }
        Content::Metrics => Prepared::Metrics,
    })
}

fn job_context(
    request: &ClientRequest,
    fanout: &'static FanoutConf,
    responder: &Responder,
) -> Result<Rc<JobContext>, Refusal> {
    let handle = FanoutHandle { fanout, conf: worker::conf() };
    let snapshot = snapshot::take(request, &fanout.location, &fanout.variables)?;
    let summary = Rc::new(Summary::new(handle.conf.ranks_tasks));
    request.attach(summary.clone()).map_err(Refusal::internal)?;

    let watch = fanout.watching.as_ref().map(|watching| {
        let id = String::from_utf8_lossy(request.evaluate(watching.request_id).unwrap_or_default());
        let context = TraceContext::read(request.headers());
        handle.watch(watching, &snapshot.variables, id.into(), context)
    });
    let (log, counters, detached) = (Log::new(responder.log()), handle.counters(), false.into());
    let recorder = Recorder { log, counters, summary, watch, detached };
    Ok(Rc::new_cyclic(|_| JobContext::new(&fanout.location, snapshot, recorder)))
}

/// Answers every request that does not become a fan-out.
async fn answer(
    prepared: Result<Prepared, Refusal>,
    content: Option<&'static Content>,
    sink: Responder,
) {
    let (log, conf) = (Log::new(sink.log()), worker::conf());
    let answered = match prepared {
        Ok(Prepared::Fanout(_)) => unreachable!("a fan-out has a future of its own"),
        Ok(Prepared::Compute(compute, key)) => compute.run(&key, &sink, &log).await,
        Ok(Prepared::Job(id)) => job::show(worker::current(), &id, &sink).await,
        Ok(Prepared::Admin(request)) => job::administer(worker::current(), &request, &sink),
        Ok(Prepared::Metrics) => {
            let metrics = conf.metrics().expect("this location made the zone");
            let text = metrics.render(&conf.hosts.upstreams.statuses(), process::is_alive);
            let head = format::head(StatusCode::OK, format::PROMETHEUS, true);
            return sink.send(&head, vec![text.into()]);
        }
        Err(refusal) => Err(refusal),
    };

    if let Err(refusal) = answered {
        if let Some(Content::Fanout(fanout)) = content {
            let counters = FanoutHandle { fanout, conf }.counters();
            counters.inspect(|it| it.count_request(refusal.status()));
        }
        sink.refuse(&refusal, &log, content.is_some_and(Content::intercepts_errors));
    }
}

/// Gives a batch's item the address of the batch's caller, so that nginx checks both alike.
/// This runs for every request if any location has `fanout_batch`.
pub unsafe extern "C" fn post_read(r: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request.
    let request = unsafe { ClientRequest::new(r) };
    match guard(|| restore_address(&request)).unwrap_or(Err(StatusCode::INTERNAL_SERVER_ERROR)) {
        Ok(()) => NGX_DECLINED as ngx_int_t,
        Err(status) => status.as_u16() as ngx_int_t,
    }
}

fn restore_address(request: &ClientRequest) -> Result<(), StatusCode> {
    let proof = request.take_header(caller::HEADER).filter(|_| request.is_from_this_machine());
    let Some(proof) = proof else { return Ok(()) };

    // During a binary upgrade the other master has another key. Its items must not pass as local.
    let address = caller::verify(&proof).ok_or(StatusCode::FORBIDDEN)?;
    request.set_remote_address(address).or(Err(StatusCode::INTERNAL_SERVER_ERROR))
}
