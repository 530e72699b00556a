//! Attaches each `fanout_set` to its source, and checks that no value is used before it is set.

use std::collections::BTreeSet;

use super::declared::{Declared, DeclaredKind, DeclaredSet, DeclaredTask, Getter, SetSource};
use super::error::Error;
use super::variables::{Reach, Variables};
use crate::engine::find_unordered;
use crate::json::Pointer;
use crate::location::{Call, Group, Kind, RequestPart, SetVariable, Setters, TaskList};
use crate::program::Program;
use crate::request::{Slot, Template, list};

/// A compiled `fanout_set` directive.
struct Setter<'a> {
    set: &'a DeclaredSet,
    /// The index of the source's group, if the source is a task or a group.
    group: Option<usize>,
    getter: CompiledGetter<'a>,
}

enum CompiledGetter<'a> {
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

    // Each entry is the index of a group, and the index of a variable that the group uses.
    let mut uses = Vec::new();
    for (index, setter) in setters.iter().enumerate() {
        let name = setter.set.variable.clone();
        let mut needs = setter.needs();

        let is_late = match (setter.group, &setter.set.source) {
            (Some(source), _) => {
                let Group { kind, handling, from_group, .. } = &mut list.groups[source];
                let is_task = matches!(kind, Kind::Task);
                setter.add(index, if is_task { &mut handling.from_task } else { from_group });
                let from_others = needs.filter(|&it| setters[it].group != Some(source));
                uses.extend(from_others.map(|set| (source, set)));
                true
            }
            (None, SetSource::Item) => needs.any(|it| list.sets[it].is_late),
            (None, source) => {
                if let Some(late) = needs.find(|&it| list.sets[it].is_late) {
                    let late = list.sets[late].name.clone();
                    return Err(Error::SetTooLate(late).at(&setter.set.position));
                }
                let part = match source {
                    SetSource::Arguments => {
                        RequestPart::Arguments(variables.nginx_variable("args".into())?)
                    }
                    _ => RequestPart::Body,
                };
                if list.from_request.last().is_none_or(|(last, _)| *last != part) {
                    list.from_request.push((part, Setters::default()));
                }
                setter.add(index, &mut list.from_request.last_mut().expect("it has been added").1);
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
            if setters[set].set.source == SetSource::Item {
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

    let sources = BTreeSet::from_iter(
        uses.iter().filter_map(|&(user, set)| Some((user, setters[set].group?))),
    );
    for (user, source) in sources {
        if list.groups[source].handling.caching().is_some_and(|it| it.lifetime.is_some()) {
            list.groups[user].handling.token_groups.push(source);
        }
    }

    let source_group =
        |set: usize| setters[set].group.filter(|&it| !list.groups[it].from_group.is_empty());
    let awaits = BTreeSet::from_iter(
        uses.iter().filter_map(|&(user, set)| Some((user, source_group(set)?))),
    );
    let for_shape = sets(list.shape.iter().flat_map(Call::slots)).filter_map(source_group);
    list.shape_awaits = Vec::from_iter(BTreeSet::from_iter(for_shape));
    awaits.into_iter().for_each(|(user, source)| list.groups[user].awaits.push(source));
    Ok(())
}

/// Whether `task` can use each `fanout_set` variable that the `template` has.
pub fn can_use_all(declared: &Declared, task: &DeclaredTask, template: &str) -> bool {
    let mut can = true;
    // A fault in the template shows when it is compiled.
    let _ = Template::parse(template, |name| {
        can &= can_use(declared, task, name, usize::MAX);
        Ok::<_, Error>(Slot::Item)
    });
    can
}

/// Any name is usable that is not one of the first `sets` variables of `fanout_set`.
fn can_use(declared: &Declared, task: &DeclaredTask, name: &str, sets: usize) -> bool {
    let Some(&set) = declared.set_names.get(&name.to_ascii_lowercase()).filter(|&&it| it < sets)
    else {
        return true;
    };
    match (&declared.sets[set].source, &declared.sets[set].getter) {
        (SetSource::Named(source), _) => {
            let (mut earlier, mut rest) = (BTreeSet::new(), Vec::from_iter(&task.after));
            while let Some(name) = rest.pop() {
                if let (true, Ok(index)) = (earlier.insert(name), declared.find(name)) {
                    rest.extend(&declared.tasks[index].after);
                }
            }
            earlier.contains(source)
        }
        (SetSource::Item, _) if !matches!(task.kind, DeclaredKind::Map(_)) => false,
        (SetSource::Item, Getter::Program(script)) => {
            script.program.variables.iter().all(|it| can_use(declared, task, &it.name, set))
        }
        _ => true,
    }
}

fn compile<'a>(
    index: usize,
    list: &TaskList,
    declared: &'a Declared,
    variables: &mut Variables,
) -> Result<Setter<'a>, Error> {
    let set = &declared.sets[index];
    let group = match &set.source {
        SetSource::Named(name) => {
            Some(declared.find(name).map_err(|error| error.at(&set.position))?)
        }
        SetSource::Item | SetSource::RequestBody | SetSource::Arguments => None,
    };
    let is_task = group.is_some_and(|it| matches!(list.groups[it].kind, Kind::Task));
    let reach = if set.source == SetSource::Item { Reach::Item } else { Reach::Sets };

    let name = format!("fanout_set ${}", set.variable);
    let getter = match &set.getter {
        Getter::Program(script) => CompiledGetter::Call(variables.call(
            &name,
            script,
            reach,
            is_task.then_some("result"),
        )?),
        // A group has no single body for a pointer to search, so a program follows the pointer.
        Getter::Pointer(pointer) if group.is_some() && !is_task => {
            let program =
                Program::following(pointer).map_err(|it| Error::from(it).at(&set.position))?.into();
            CompiledGetter::Call(Call { name, program, arguments: Vec::new() })
        }
        Getter::Pointer(pointer) => CompiledGetter::Pick(pointer),
    };

    let setter = Setter { set, group, getter };
    let below = setter.needs().find(|&it| it >= index);
    below.map_or(Ok(setter), |it| {
        Err(Error::SetBelow(declared.sets[it].variable.clone()).at(&set.position))
    })
}

impl Setter<'_> {
    /// Returns the indexes of the `fanout_set` variables that this setter's program uses.
    fn needs(&self) -> impl Iterator<Item = usize> {
        let call = if let CompiledGetter::Call(call) = &self.getter { Some(call) } else { None };
        sets(call.into_iter().flat_map(Call::slots))
    }

    fn add(&self, index: usize, to: &mut Setters) {
        match &self.getter {
            CompiledGetter::Pick(pointer) => to.picks.add(index, pointer),
            CompiledGetter::Call(call) => to.calls.push((index, call.clone())),
        }
    }
}

/// The group that uses a field also computes it, so it needs every variable that the field needs.
fn add_needs_of_field(set: usize, setters: &[Setter], used: &mut BTreeSet<usize>) {
    if setters[set].set.source == SetSource::Item {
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

/// Returns the slots that are needed to send a group's tasks and to judge their responses.
fn slots(group: &Group) -> impl Iterator<Item = Slot> {
    let templates = group.condition.iter().chain(list_of(group)).flat_map(Template::slots);
    let (handling, sharing) =
        (&group.handling, group.handling.fetching.iter().flat_map(|it| &it.sharing));
    let programs = handling.own_calls().chain(handling.split().map(|(_, split)| &split.call));
    let key = sharing.flat_map(|it| &it.key).flat_map(Template::slots);
    group.pattern.slots().chain(templates).chain(key).chain(programs.flat_map(Call::slots))
}

fn sets(slots: impl Iterator<Item = Slot>) -> impl Iterator<Item = usize> {
    slots.filter_map(|slot| match slot {
        Slot::Set(set) | Slot::Field(set) => Some(set),
        _ => None,
    })
}
