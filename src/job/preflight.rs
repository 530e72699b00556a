//! Refuses a request that would be accepted at once, although one of its tasks cannot be made.
//! Such a client does not wait for any result, so it would never hear of the failure.

use foldhash::HashSet;

use super::location::{Group, Kind};
use super::refusal::Refusal;
use super::session::{self, Session};
use super::tasks::{Input, Tasks};
use super::worker::Runtime;
use crate::engine::{Cause, Expansion, Failure, Plan};
use crate::request::{Slot, Template};

/// For a task whose `failure` is known before any task has been sent.
pub fn refuse_if_unmade<R: Runtime>(
    session: &Session<'_, R>,
    group: &Group,
    failure: &Failure,
) -> Result<(), Refusal> {
    if !session.location.settings.accepts_at_once() || group.rules.optional {
        return Ok(());
    }
    let task = group.name.as_ref().map_or("a task".into(), |name| format!("task {name:?}"));
    match failure.cause {
        Cause::Invalid | Cause::Dependency => Err(Refusal::Unmade(task, failure.message.clone())),
        Cause::Overloaded => Err(Refusal::Overloaded(failure.message.to_string().into())),
        _ => Ok(()),
    }
}

/// Makes each request of a detached job once, as far as the client's values allow. A stored job
/// makes them anyway, to store them.
pub async fn check<R: Runtime>(
    tasks: &Tasks<'_, R>,
    plan: &mut Plan<'_, Input>,
) -> Result<(), Refusal> {
    for (index, group) in tasks.groups.iter().enumerate().filter(|(_, it)| !it.rules.optional) {
        // The lookup of a list takes the fields of its items, and waits for no server.
        if let (Kind::Map(_), Expansion::Lookup(_, lookup)) = (&group.kind, &mut plan[index].1) {
            plan[index].1 = lookup.await;
        }
        if let Err(failure) = check_group(tasks, index, &plan[index].1).await {
            if !may_be_left_out(tasks, plan, index) {
                refuse_if_unmade(tasks.session, group, &failure)?;
            }
        }
    }
    Ok(())
}

async fn check_group<R: Runtime>(
    tasks: &Tasks<'_, R>,
    index: usize,
    expansion: &Expansion<'_, Input>,
) -> Result<(), Failure> {
    let (group, values) = (&tasks.groups[index], &tasks.examiner.values);
    let is_late = |slot: &Slot| values.is_late(*slot);
    let is_known = !group.pattern.slots().any(|slot| is_late(&slot));

    let check = async |input: Option<&Input>| -> Result<(), Failure> {
        match input.filter(|_| is_known) {
            Some(input) => _ = session::paced(tasks.request(index, input)).await?,
            // Other values come later, so only those of the client can be looked for.
            None => {
                let scope = values.scope(input.and_then(Input::item));
                let slots = group.pattern.slots().filter(|it| input.is_some() || !it.is_of_item());
                slots.filter(|slot| !is_late(slot)).try_for_each(|it| scope.value(it).map(drop))?;
            }
        }
        Ok(())
    };

    match (expansion, &group.kind) {
        (Expansion::LeftOut, _) => Ok(()),
        (Expansion::Failed(_, failure), _) => Err(failure.clone()),
        (_, Kind::Task | Kind::Each) => check(Some(&Input::Alone)).await,
        (Expansion::Tasks { tasks, .. }, Kind::Map(_)) => {
            for (_, item) in tasks {
                check(Some(item)).await?;
            }
            Ok(())
        }
        (_, Kind::Map(_)) => check(None).await,
    }
}

/// Whether an `if=` leaves out the group or one that it waits for, or may yet do so.
fn may_be_left_out<R: Runtime>(tasks: &Tasks<'_, R>, plan: &Plan<'_, Input>, index: usize) -> bool {
    let (mut rest, mut seen) = (vec![index], HashSet::default());
    while let Some(index) = rest.pop() {
        let group = &tasks.groups[index];
        let mut condition = group.condition.iter().flat_map(Template::slots);
        if matches!(plan[index].1, Expansion::LeftOut)
            || condition.any(|slot| tasks.examiner.values.is_late(slot))
        {
            return true;
        }
        rest.extend(group.rules.after.iter().filter(|&&after| seen.insert(after)));
    }
    false
}
