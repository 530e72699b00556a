//! What `fanout_pass_status`, `fanout_pass_header` and a gRPC client take from the tasks.

use super::settings::Settings;
use crate::engine::{Arrival, Ledger, Reply, Role, TaskId};
use crate::proto::Head;

/// The task whose failure is the answer.
pub fn failure(settings: &Settings, ledger: &Ledger) -> Option<TaskId> {
    if settings.pass_status.is_empty() {
        return None;
    }
    first_failure(ledger, false, |reply| settings.pass_status.contains(reply.meaning()))
}

/// The task whose status a gRPC client gets when the requirement is unmet.
pub fn grpc_failure(ledger: &Ledger) -> Option<TaskId> {
    let optional = ledger.answering_role() == Role::Optional;
    first_failure(ledger, optional, Reply::is_failed_call)
}

/// In declared order, and with the `optional` tasks or without.
fn first_failure(ledger: &Ledger, optional: bool, fits: impl Fn(&Reply) -> bool) -> Option<TaskId> {
    ledger.ids().find(|&task| {
        let reply = ledger[task].outcome.reply().filter(|_| optional || !ledger[task].optional);
        reply.is_some_and(|reply| !reply.ok && reply.arrival == Arrival::Whole && fits(reply))
    })
}

/// Adds the headers of those `names` to the head of an answer, which may be that of a `relayed` task.
pub fn headers(names: &[String], ledger: &Ledger, relayed: Option<TaskId>, head: &mut Head) {
    let others = ledger.ids().filter(|&task| Some(task) != relayed);

    for name in names {
        let mut sources = (others.clone().filter_map(|task| ledger[task].shown()))
            .map(|reply| &reply.head.headers)
            .filter(|headers| headers.get(name).is_some())
            .map(|headers| headers.iter().filter(|header| header.is(name)));

        if name == "set-cookie" {
            head.headers.extend(sources.flatten());
        } else if head.headers.get(name).is_none() || name == "content-type" && !head.relayed {
            let Some(first) = sources.next() else { continue };
            head.headers.retain(|header| !header.is(name));
            head.headers.extend(first);
        }
    }
}
