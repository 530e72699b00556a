//! Refuses a request that would be accepted at once, although one of its tasks cannot be made.
//! Such a client does not wait for any result, so it would never hear of the failure.

use foldhash::HashSet;

use super::directives::DirectiveSource;
use super::refusal::Refusal;
use super::seam::Source;
use crate::attempt::{JobContext, TaskInput};
use crate::engine::{Expansion, Plan, Rest};
use crate::location::{Group, Kind};
use crate::request::Template;
use crate::response::{Cause, Failure};
use crate::slices::{self, SLICE};

/// Decides whether to refuse the job for a task whose `failure` is known before anything is sent.
pub fn refuse_if_unmade(job: &JobContext, group: &Group, failure: &Failure) -> Result<(), Refusal> {
    if !job.settings().accepts_at_once() || group.rules.optional {
        return Ok(());
    }
    let task = group.name.as_ref().map_or("a task".into(), |name| format!("task {name:?}"));
    match failure.cause {
        Cause::Invalid | Cause::Dependency => Err(Refusal::Unmade(task, failure.message().into())),
        Cause::Overloaded => Err(Refusal::Overloaded(failure.message().into())),
        _ => Ok(()),
    }
}

/// Makes each request of a detached job once, as far as the client's values allow. A stored job
/// makes them anyway, to store them.
pub async fn check_requests(
    source: &DirectiveSource<'_>,
    plan: &mut Plan<'_, TaskInput>,
) -> Result<(), Refusal> {
    let groups = source.list.groups.iter().enumerate();
    for (index, group) in groups.filter(|(_, it)| !it.rules.optional) {
        // The lookup of a list takes the fields of its items, and waits for no server.
        if let (Kind::Map(_), Rest::Lookup(_, lookup)) = (&group.kind, &mut plan[index].1.rest) {
            plan[index].1 = lookup.await;
        }
        if let Err(failure) = check_group(source, index, &plan[index].1).await {
            if !may_be_left_out(source, plan, index) {
                refuse_if_unmade(source.job, group, &failure)?;
            }
        }
    }
    Ok(())
}

async fn check_group(
    source: &DirectiveSource<'_>,
    index: usize,
    expansion: &Expansion<'_, TaskInput>,
) -> Result<(), Failure> {
    let (group, job) = (&source.list.groups[index], source.job);
    let is_known = !group.pattern.slots().any(|slot| job.is_late(slot));

    let check = async |input: Option<&TaskInput>| -> Result<(), Failure> {
        if let Some(input) = input.filter(|_| is_known) {
            let size = source.request(index, input).map(|request| request.size() as usize);
            slices::spend_if_large(*size.as_ref().unwrap_or(&SLICE)).await;
            return size.map(drop);
        }
        // Some values come later, so only the client's values can be checked now.
        let scope = job.scope(input.and_then(TaskInput::item));
        let slots = group.pattern.slots().filter(|it| input.is_some() || !it.is_of_item());
        Ok(slots.filter(|&it| !job.is_late(it)).try_for_each(|it| scope.value(it).map(drop))?)
    };

    match (&expansion.rest, &group.kind) {
        (Rest::LeftOut, _) => Ok(()),
        (Rest::Failed(_, failure), _) => Err(failure.clone()),
        (_, Kind::Task | Kind::Each) => check(Some(&TaskInput::Alone)).await,
        (Rest::None, Kind::Map(_)) => {
            for input in expansion.tasks.iter().filter_map(|task| task.input.as_ref()) {
                check(Some(input)).await?;
            }
            Ok(())
        }
        (_, Kind::Map(_)) => check(None).await,
    }
}

/// Returns true if an `if=` leaves out the group or one that it waits for, or may do so later.
fn may_be_left_out(source: &DirectiveSource<'_>, plan: &Plan<'_, TaskInput>, index: usize) -> bool {
    let (mut rest, mut seen) = (vec![index], HashSet::default());
    while let Some(index) = rest.pop() {
        let group = &source.list.groups[index];
        let mut condition = group.condition.iter().flat_map(Template::slots);
        let is_left_out = matches!(plan[index].1.rest, Rest::LeftOut);
        if is_left_out || condition.any(|slot| source.job.is_late(slot)) {
            return true;
        }
        rest.extend(group.rules.after.iter().filter(|&&after| seen.insert(after)));
    }
    false
}
