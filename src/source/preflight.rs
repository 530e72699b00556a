//! Refuses a request that would be accepted at once, although one of its tasks cannot be made.
//! Such a client does not wait for any result, so it would never hear of the failure.

use foldhash::HashSet;

use super::directives::DirectiveSource;
use super::refusal::Refusal;
use super::seam::Source;
use crate::attempt::{JobContext, TaskInput};
use crate::engine::{Expansion, Plan, Rest};
use crate::location::{Group, Kind};
use crate::request::{Slot, Template};
use crate::response::{Cause, Failure};
use crate::slices::{self, SLICE};

/// Decides for a task whose `failure` is known before any task has been sent.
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
    for (index, group) in source.list.groups.iter().enumerate().filter(|(_, it)| !it.rules.optional)
    {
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
    let is_late = |slot: &Slot| job.is_late(*slot);
    let is_known = !group.pattern.slots().any(|slot| is_late(&slot));

    let check = async |input: Option<&TaskInput>| -> Result<(), Failure> {
        match input.filter(|_| is_known) {
            Some(input) => {
                let size = source.request(index, input).map(|request| request.size() as usize);
                slices::spend_if_large(*size.as_ref().unwrap_or(&SLICE)).await;
                size?;
            }
            // Other values come later, so only those of the client can be looked for.
            None => {
                let scope = job.scope(input.and_then(TaskInput::item));
                let slots = group.pattern.slots().filter(|it| input.is_some() || !it.is_of_item());
                slots.filter(|slot| !is_late(slot)).try_for_each(|it| scope.value(it).map(drop))?;
            }
        }
        Ok(())
    };

    match (&expansion.rest, &group.kind) {
        (Rest::LeftOut, _) => Ok(()),
        (Rest::Failed(_, failure), _) => Err(failure.clone()),
        (_, Kind::Task | Kind::Each) => check(Some(&TaskInput::Alone)).await,
        (Rest::None, Kind::Map(_)) => {
            for task in &expansion.tasks {
                check(task.input.as_ref()).await?;
            }
            Ok(())
        }
        (_, Kind::Map(_)) => check(None).await,
    }
}

/// Whether an `if=` leaves out the group or one that it waits for, or may yet do so.
fn may_be_left_out(source: &DirectiveSource<'_>, plan: &Plan<'_, TaskInput>, index: usize) -> bool {
    let (mut rest, mut seen) = (vec![index], HashSet::default());
    while let Some(index) = rest.pop() {
        let group = &source.list.groups[index];
        let mut condition = group.condition.iter().flat_map(Template::slots);
        if matches!(plan[index].1.rest, Rest::LeftOut)
            || condition.any(|slot| source.job.is_late(slot))
        {
            return true;
        }
        rest.extend(group.rules.after.iter().filter(|&&after| seen.insert(after)));
    }
    false
}
