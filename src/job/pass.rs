//! What `fanout_pass_status` and `fanout_pass_header` take from the tasks.

use super::settings::Settings;
use crate::engine::{Ledger, Record, TaskId};
use crate::proto::Head;

/// The task whose failure is the answer.
pub fn failure(settings: &Settings, ledger: &Ledger) -> Option<TaskId> {
    settings.pass_status.first()?;
    ledger.ids().find(|&task| {
        let reply = ledger[task].outcome.reply().filter(|_| !ledger[task].optional);
        reply.is_some_and(|reply| !reply.ok && settings.passes(reply.head.status))
    })
}

/// Adds the headers of those `names` to the head of an answer, which may be that of a `relayed` task.
pub fn headers(names: &[String], ledger: &Ledger, relayed: Option<&Record>, head: &mut Head) {
    let is_other = |task: &&Record| relayed.is_none_or(|it| !std::ptr::eq(it, *task));

    for name in names {
        let mut sources = (ledger.iter().filter(is_other).filter_map(Record::shown))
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
