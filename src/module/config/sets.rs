//! Gives each `fanout_set` to its source, and checks that no value is used before it can be there.

use std::collections::BTreeSet;

use super::declared::{Declared, Getter, Set, Source};
use super::error::Error;
use super::variables::{Reach, Variables};
use crate::engine::find_unordered;
use crate::json::Pointer;
use crate::location::{Call, Group, Kind, SetVariable, Setters, TaskList};
use crate::program::Program;
use crate::request::{Slot, Template, list};

/// A `fanout_set`, compiled.
struct Setter<'a> {
    set: &'a Set,
    /// Its source, if that is a task or a group.
    group: Option<usize>,
    how: How<'a>,
}

enum How<'a> {
    Pick(&'a Pointer),
    Call(Call),
}

pub fn link(
    list: &mut TaskList,
    declared: &Declared,
    variables: &mut Variables,
) -> Result<(), Error> {
    let setters = (0..declared.sets.len()).map(|index| compile(index, list, declared, variables));
    let setters = setters.collect::<Result<Vec<_>, _>>()?;

    // Each with the user's group, and the variable.
    let mut uses = Vec::new();
    for (index, setter) in setters.iter().enumerate() {
        let name = setter.set.variable.clone();
        let mut needs = setter.needs();

        let is_late = match (setter.group, &setter.set.source) {
            (Some(source), _) => {
                let Group { kind, handling, from_group, .. } = &mut list.groups[source];
                setter.add(
                    index,
                    if let Kind::Task = kind { &mut handling.from_task } else { from_group },
                );
                uses.extend(
                    needs.filter(|&it| setters[it].group != Some(source)).map(|it| (source, it)),
                );
                true
            }
            (None, Source::Item) => needs.any(|it| list.sets[it].is_late),
            (None, _) => {
                if let Some(late) = needs.find(|&it| list.sets[it].is_late) {
                    return Err(
                        Error::SetTooLate(list.sets[late].name.clone()).at(&setter.set.position)
                    );
                }
                setter.add(index, &mut list.from_request);
                false
            }
        };
        list.sets.push(SetVariable { name, is_list: false, is_late });
    }

    for (index, group) in list.groups.iter_mut().enumerate() {
        let mut used = BTreeSet::from_iter(sets(slots(group)));
        for set in used.clone() {
            add_needs_of_field(set, &setters, &mut used);
        }
        for &set in &used {
            if setters[set].set.source == Source::Item {
                setters[set].add(set, &mut group.from_item);
            }
        }
        uses.extend(used.into_iter().map(|set| (index, set)));

        if let Some(set) = list_of(group).and_then(list::only_set) {
            list.sets[set].is_list = true;
        }
    }

    uses.retain(|&(_, set)| setters[set].group.is_some());
    check_order(&uses, &setters, list, declared)?;

    let of_many =
        |set: usize| setters[set].group.filter(|&it| !list.groups[it].from_group.is_empty());
    let awaits =
        BTreeSet::from_iter(uses.iter().filter_map(|&(user, set)| Some((user, of_many(set)?))));
    let for_shape = sets(list.shape.iter().flat_map(Call::slots)).filter_map(of_many);
    list.shape_awaits = Vec::from_iter(BTreeSet::from_iter(for_shape));
    awaits.into_iter().for_each(|(user, source)| list.groups[user].awaits.push(source));
    Ok(())
}

fn compile<'a>(
    index: usize,
    list: &TaskList,
    declared: &'a Declared,
    variables: &mut Variables,
) -> Result<Setter<'a>, Error> {
    let set = &declared.sets[index];
    let group = match &set.source {
        Source::Named(name) => Some(declared.find(name).map_err(|error| error.at(&set.position))?),
        Source::Item | Source::RequestBody => None,
    };
    let is_task = group.is_some_and(|it| matches!(list.groups[it].kind, Kind::Task));
    let reach = if set.source == Source::Item { Reach::Item } else { Reach::Sets };

    let name = format!("fanout_set ${}", set.variable);
    let how = match &set.getter {
        Getter::Program(script) => {
            How::Call(variables.call(&name, script, reach, is_task.then_some("result"))?)
        }
        // A group has no one text to look into.
        Getter::Pointer(pointer) if group.is_some() && !is_task => {
            variables.has_programs = true;
            How::Call(Call {
                name,
                program: Program::following(pointer).into(),
                arguments: Vec::new(),
            })
        }
        Getter::Pointer(pointer) => How::Pick(pointer),
    };

    let setter = Setter { set, group, how };
    let below = setter.needs().find(|&it| it >= index);
    below.map_or(Ok(setter), |it| {
        Err(Error::SetBelow(declared.sets[it].variable.clone()).at(&set.position))
    })
}

impl Setter<'_> {
    /// The variables that its program uses.
    fn needs(&self) -> impl Iterator<Item = usize> {
        let call = if let How::Call(call) = &self.how { Some(call) } else { None };
        sets(call.into_iter().flat_map(Call::slots))
    }

    fn add(&self, index: usize, to: &mut Setters) {
        match &self.how {
            How::Pick(pointer) => to.picks.add(index, pointer),
            How::Call(call) => to.calls.push((index, call.clone())),
        }
    }
}

/// A field is worked out by the group that uses it, which therefore needs what that does.
fn add_needs_of_field(set: usize, setters: &[Setter], used: &mut BTreeSet<usize>) {
    if setters[set].set.source == Source::Item {
        for need in setters[set].needs() {
            if used.insert(need) {
                add_needs_of_field(need, setters, used);
            }
        }
    }
}

fn check_order(
    uses: &[(usize, usize)],
    setters: &[Setter],
    list: &TaskList,
    declared: &Declared,
) -> Result<(), Error> {
    let pairs =
        Vec::from_iter(uses.iter().filter_map(|&(user, set)| Some((user, setters[set].group?))));
    let after = |index: usize| &list.groups[index].rules.after[..];
    let Some(index) = find_unordered(list.groups.len(), after, &pairs) else { return Ok(()) };

    let ((user, source), variable) = (pairs[index], setters[uses[index].1].set.variable.clone());
    let task = list.groups[source].label().into();
    Err(Error::SetTooEarly { variable, task }.at(&declared.tasks[user].position))
}

fn list_of(group: &Group) -> Option<&Template> {
    if let Kind::Map(list) = &group.kind { Some(list) } else { None }
}

/// Those that a group's tasks need, to be sent and to be judged.
fn slots(group: &Group) -> impl Iterator<Item = Slot> {
    let templates = group.condition.iter().chain(list_of(group)).flat_map(Template::slots);
    let programs =
        group.handling.success_if.iter().chain(&group.handling.agree).flat_map(Call::slots);
    group.pattern.slots().chain(templates).chain(programs)
}

fn sets(slots: impl Iterator<Item = Slot>) -> impl Iterator<Item = usize> {
    slots.filter_map(
        |slot| if let Slot::Set(set) | Slot::Field(set) = slot { Some(set) } else { None },
    )
}
