//! The content handler: copies what the work needs out of the request, and leaves the rest to a task.

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use nginx_sys::{ngx_http_request_t, ngx_int_t};
use ngx::http::HttpModuleLocationConf;

use super::answer::{self, Refusal};
use super::batch::Batch;
use super::config::{Content, Location, Source};
use super::session::Session;
use super::tasks::Tasks;
use super::worker::Worker;
use super::{Module, job};
use crate::nginx::conf::Handler;
use crate::nginx::log::Level;
use crate::nginx::request::Request;
use crate::nginx::response::Responder;
use crate::nginx::{driver, guard, process};

/// What is left to do for a request, which refers to nothing in it.
type Rest = Box<dyn FnOnce(Responder) -> LocalBoxFuture<'static, ()>>;

pub unsafe extern "C" fn content(r: *mut ngx_http_request_t) -> ngx_int_t {
    // Even a body that nobody wants is read: discarding it would need the read handler, which
    // watches for the client's leaving.
    // SAFETY: nginx passes a live request.
    unsafe { Request::new(r) }.read_body(start)
}

/// Whether a location's handler leaves its content to this module.
pub fn is_ours(handler: Option<Handler>) -> bool {
    handler.is_none_or(|handler| std::ptr::fn_addr_eq(handler, content as Handler))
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
            match rest {
                Ok(rest) => rest(responder).await,
                Err(refusal) => {
                    let location =
                        if let Some(Content::Fanout(it)) = content { Some(&**it) } else { None };
                    refuse(&responder, location, &refusal);
                }
            }
        });
    });
}

fn prepare(request: &Request, content: &'static Content) -> Result<Rest, Refusal> {
    match content {
        Content::Fanout(location) => {
            let session = Session::new(request, location)?;
            match &location.source {
                Source::Tasks { groups, sets } => {
                    let tasks = Tasks::new(session, groups, sets, request)?;
                    Ok(Box::new(|responder| job::run(tasks, responder).boxed_local()))
                }
                Source::Batch { bounds, envelope } => {
                    let batch = Batch::new(session, bounds, envelope, request)?;
                    Ok(Box::new(|responder| job::run(batch, responder).boxed_local()))
                }
            }
        }
        Content::Compute(compute) => {
            let key = compute.key(request)?;
            Ok(Box::new(|responder| compute.run(key, responder).boxed_local()))
        }
        Content::Metrics => Ok(Box::new(|responder| {
            let board = Worker::current().conf.board().expect("this location made the zone");
            let head = answer::head(StatusCode::OK, answer::PROMETHEUS, true);
            responder.answer(&head, answer::whole(board.render(process::is_alive)));
            std::future::ready(()).boxed_local()
        })),
    }
}

pub fn refuse(responder: &Responder, location: Option<&'static Location>, refusal: &Refusal) {
    let level = if refusal.status.is_server_error() { Level::Error } else { Level::Info };
    responder.log(level, format_args!("fanout refused: {}", refusal.message));

    if let Some(counters) = location.and_then(super::session::counters) {
        counters.count_request(refusal.status);
    }
    let (head, body) = refusal.render();
    responder.answer(&head, body);
}
