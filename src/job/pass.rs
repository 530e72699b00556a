//! What `fanout_pass_status`, `fanout_pass_header` and a gRPC client take from the tasks.

use super::caching;
use crate::engine::{Results, Role, TaskId};
use crate::format::{Decision, Format, Grpc};
use crate::location::Settings;
use crate::proto::{Head, Headers, grpc};
use crate::response::Response;

/// The task whose failure is the answer.
pub fn failure(settings: &Settings, results: &Results) -> Option<TaskId> {
    if settings.pass_status.is_empty() {
        return None;
    }
    first_failure(results, false, |response| settings.pass_status.contains(response.meaning()))
}

/// What a gRPC client gets when no success can answer it.
pub fn grpc_failure(Decision { results, status }: Decision) -> Box<dyn Format> {
    let optional = results.answering_role() == Role::Optional;
    let with_status = first_failure(results, optional, Response::is_failed_call);
    let is_unavailable = |task: TaskId| {
        let status = results[task].outcome.response().and_then(|it| it.grpc.as_ref());
        status.is_some_and(|it| it.code == grpc::UNAVAILABLE)
    };
    let own = Grpc::unmet(status, results.iter().filter(|task| optional || !task.optional));

    match (with_status, own) {
        (Some(task), Some(own)) if is_unavailable(task) => Box::new(own),
        (Some(task), _) => Grpc::failure(results, task),
        (None, own) => Box::new(own.unwrap_or_else(Grpc::unavailable)),
    }
}

/// Returns the first declared failure that `fits`. Optional tasks count only if `optional` is set.
fn first_failure(
    results: &Results,
    optional: bool,
    fits: impl Fn(&Response) -> bool,
) -> Option<TaskId> {
    results.ids().find(|&task| {
        let response =
            results[task].outcome.response().filter(|_| optional || !results[task].optional);
        response.is_some_and(|response| !response.ok && response.can_be_passed() && fits(response))
    })
}

/// Adds the tasks' headers in `names` to the answer's head, which may be a `relayed` task's own.
pub fn headers(names: &[String], results: &Results, relayed: Option<TaskId>, head: &mut Head) {
    let others = results.ids().filter(|&task| Some(task) != relayed);
    let parts = others.filter_map(|task| Some(&results[task].shown()?.head.headers));

    for name in names {
        let mut sources = (parts.clone().filter(|headers| headers.get(name).is_some()))
            .map(|headers| headers.iter().filter(|header| header.is(name)));
        let is_settled =
            head.headers.get(name).is_some() && (name != "content-type" || head.relayed);

        let passed = match name.as_str() {
            "set-cookie" => {
                head.headers.extend(sources.flatten());
                continue;
            }
            _ if is_settled || head.relayed && Headers::VALIDATORS.contains(&name.as_str()) => {
                continue;
            }
            "cache-control" => caching::strictest(parts.clone()),
            "expires" => caching::earliest(sources.flatten()),
            _ => sources.next().into_iter().flatten().collect(),
        };
        if passed.size() > 0 {
            head.headers.retain(|header| !header.is(name));
            head.headers.extend(passed.iter());
        }
    }
}
