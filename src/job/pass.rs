//! What `fanout_pass_status`, `fanout_pass_header` and a gRPC client take from the tasks.

use super::caching;
use super::settings::Settings;
use crate::engine::{Ledger, Reply, Role, TaskId};
use crate::format::{Format, Grpc, Results};
use crate::proto::{Head, Headers, grpc};

/// The task whose failure is the answer.
pub fn failure(settings: &Settings, ledger: &Ledger) -> Option<TaskId> {
    if settings.pass_status.is_empty() {
        return None;
    }
    first_failure(ledger, false, |reply| settings.pass_status.contains(reply.meaning()))
}

/// What a gRPC client gets when no success can answer it.
pub fn grpc_failure(Results { ledger, status }: Results) -> Box<dyn Format> {
    let optional = ledger.answering_role() == Role::Optional;
    let with_status = first_failure(ledger, optional, Reply::is_failed_call);
    let is_unavailable = |task: TaskId| {
        ledger[task]
            .outcome
            .reply()
            .and_then(|it| it.grpc.as_ref())
            .is_some_and(|it| it.code == grpc::UNAVAILABLE)
    };
    let own = Grpc::unmet(status, ledger.iter().filter(|task| optional || !task.optional));

    match (with_status, own) {
        (Some(task), Some(own)) if is_unavailable(task) => Box::new(own),
        (Some(task), _) => Grpc::failure(ledger, task),
        (None, own) => Box::new(own.unwrap_or_else(Grpc::unavailable)),
    }
}

/// In declared order, and with the `optional` tasks or without.
fn first_failure(ledger: &Ledger, optional: bool, fits: impl Fn(&Reply) -> bool) -> Option<TaskId> {
    ledger.ids().find(|&task| {
        let reply = ledger[task].outcome.reply().filter(|_| optional || !ledger[task].optional);
        reply.is_some_and(|reply| !reply.ok && reply.can_be_passed() && fits(reply))
    })
}

/// Adds the headers of those `names` to the head of an answer, which may be that of a `relayed` task.
pub fn headers(names: &[String], ledger: &Ledger, relayed: Option<TaskId>, head: &mut Head) {
    let others = ledger.ids().filter(|&task| Some(task) != relayed);
    let parts = others.filter_map(|task| Some(&ledger[task].shown()?.head.headers));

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
