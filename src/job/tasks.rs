//! The tasks of `fanout_task`, `fanout_each` and `fanout_map`.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;

use super::location::{Group, Kind};
use super::refusal::Refusal;
use super::session::{self, Session, Workload};
use super::worker::Runtime;
use crate::engine::{
    Attempts, Deadline, Expansion, Failure, Holder, Ledger, Plan, Reply, TaskId, Work,
};
use crate::memory::{Charge, Full};
use crate::request::list::{self, Item};
use crate::request::{
    Error, Origin, Prepared, Scope, Set, SharedBody, Slot, Template, is_idempotent, is_safe,
};
use crate::upstream::{Found, Member, Search, Tries};

pub struct Tasks<'a, R: Runtime> {
    session: Session<'a, R>,
    groups: &'a [Group],
    names: &'a [(String, bool)],
    sets: Vec<Set<'a>>,
    /// For each group.
    shared: Vec<Shared>,
    /// What is left of `fanout_max_tasks`.
    items_left: Cell<usize>,
    /// For the items of each list, and their keys.
    charges: RefCell<Vec<Charge>>,
}

/// What the tasks of a group have in common, once one of them has needed it.
#[derive(Default)]
struct Shared {
    request: OnceCell<Result<Rc<Prepared>, Error>>,
    body: SharedBody,
}

#[derive(Clone)]
pub enum Input {
    Server(Rc<Member>),
    Item(Item),
    Alone,
}

impl Input {
    fn item(&self) -> Option<&Item> {
        if let Self::Item(item) = self { Some(item) } else { None }
    }
}

impl<'a, R: Runtime> Tasks<'a, R> {
    pub fn new(session: Session<'a, R>, groups: &'a [Group], names: &'a [(String, bool)]) -> Self {
        Self {
            groups,
            names,
            sets: names.iter().map(|(name, _)| Set { name, ..Set::default() }).collect(),
            shared: groups.iter().map(|_| Shared::default()).collect(),
            items_left: Cell::new(session.location.settings.max_tasks),
            charges: RefCell::default(),
            session,
        }
    }

    fn scope<'b>(&'b self, item: Option<&'b Item>) -> Scope<'b> {
        let item = item.map(Item::value).unwrap_or_default();
        Scope { variables: &self.session.snapshot.variables, sets: &self.sets, item }
    }

    /// A group's tasks. Until its dependencies are `ready`, what needs their values must wait.
    fn tasks(&self, group: &'a Group, ready: bool) -> Result<Expansion<'_, Input>, Error> {
        let waits = |template: &Template| {
            !ready && template.slots().any(|slot| matches!(slot, Slot::Set(_)))
        };
        let for_items = |condition: &&Template| condition.slots().any(|slot| slot == Slot::Item);
        let scope = self.scope(None);

        if group.condition.as_ref().is_some_and(waits) {
            return Ok(Expansion::Later(stand_in(group)));
        }
        if !holds(group.condition.as_ref().filter(|condition| !for_items(condition)), &scope) {
            return Ok(Expansion::LeftOut);
        }

        let target = &group.pattern.target;
        Ok(match &group.kind {
            Kind::Task => vec![(stand_in(group), Input::Alone)].into(),
            Kind::Map(list) if waits(list) => Expansion::Later(stand_in(group)),
            Kind::Map(list) => {
                let items = list::items(list, &scope, self.items_left.get())?;
                let size =
                    items.iter().map(|(key, item)| key.len() + item.value().bytes.len()).sum();
                self.charges.borrow_mut().push(Charge::new(size)?);
                self.items_left.set(self.items_left.get() - items.len());

                let mut tasks = Vec::with_capacity(items.len());
                for (own, item) in items {
                    if holds(group.condition.as_ref().filter(for_items), &self.scope(Some(&item))) {
                        tasks.push((key(group, own), Input::Item(item)));
                    }
                }
                tasks.into()
            }
            Kind::Each => match target.fixed_origin() {
                Some(origin) => self.servers(group, origin),
                None if waits(target.template()) => Expansion::Later(stand_in(group)),
                None => self.servers(group, &target.render(&scope)?.origin),
            },
        })
    }

    fn servers(&self, group: &'a Group, origin: &Origin) -> Expansion<'_, Input> {
        let Session { worker, location, .. } = self.session;
        let first = if location.settings.stagger.is_zero() { 0 } else { worker.hosts.turn(origin) };
        let name = key(group, origin.host.to_string().into());
        let stand_in = name.clone();

        let expand = move |found: Found| match found {
            Ok(servers) => {
                let [primary, backup] = servers.distinct();
                let task = |it: &Rc<Member>| {
                    (key(group, it.server.name().clone()), Input::Server(it.clone()))
                };
                let tasks = primary.iter().chain(backup).map(task).collect();
                Expansion::Tasks { tasks, first, reserves: backup.len() }
            }
            Err(error) => Expansion::Failed(name, error.into()),
        };

        match self.session.search(origin, true) {
            Search::Done(found) => expand(found),
            Search::Lookup(lookup) => Expansion::Lookup(stand_in, lookup.map(expand).boxed_local()),
        }
    }

    fn request(&self, index: usize, input: &Input) -> Result<Rc<Prepared>, Error> {
        let (Group { pattern, constant, .. }, shared) = (&self.groups[index], &self.shared[index]);
        let snapshot = &self.session.snapshot;
        let prepare =
            |item| pattern.prepare(&self.scope(item), snapshot, &shared.body).map(Rc::new);

        match (constant, input) {
            (Some(request), _) if snapshot.depth == 0 => Ok(request.clone()),
            (_, Input::Item(item)) => prepare(Some(item)),
            _ => shared.request.get_or_init(|| prepare(None)).clone(),
        }
    }

    /// Lets the format judge a success, and takes the values of `fanout_set` from it.
    async fn examine(&self, group: &Group, reply: &mut Reply) -> Result<(), Failure> {
        let kept = OptionFuture::from(self.session.location.format.check(&reply.body))
            .await
            .transpose()?;
        if !group.picks.is_empty() {
            Box::pin(self.pick(group, reply)).await?;
        }
        kept.into_iter().for_each(|part| reply.body.narrow(part));
        Ok(())
    }

    async fn pick(&self, group: &Group, reply: &Reply) -> Result<(), Full> {
        // `1` and `"1"` are one item, and `null` and `""` are none.
        let spellings =
            self.session.location.settings.max_tasks.saturating_add(1).saturating_mul(2);

        for (set, value) in group.picks.find(&reply.body.share(&reply.body)).await? {
            if self.names[set].1 && value.is_array() {
                let elements = value.elements(spellings).await?;
                self.sets[set].elements.get_or_init(|| elements);
            }
            self.sets[set].value.get_or_init(|| value);
        }
        Ok(())
    }
}

impl<R: Runtime> Work for Tasks<'_, R> {
    type Clock = R::Clock;
    type Input = Input;

    fn expand(&self, group: usize) -> Expansion<'_, Input> {
        let group = &self.groups[group];
        self.tasks(group, true)
            .unwrap_or_else(|error| Expansion::Failed(stand_in(group), error.into()))
    }

    async fn attempt(
        &self,
        task: TaskId,
        index: usize,
        input: &Input,
        deadline: &Deadline,
    ) -> Result<Box<Reply>, Failure> {
        let group = &self.groups[index];
        let server = if let Input::Server(server) = input { Some(server) } else { None };
        let request = match server {
            Some(_) => self.request(index, input)?,
            None => session::paced(self.request(index, input)).await?,
        };

        let mut reply =
            self.session.send(task, &request, server, !group.picks.is_empty(), deadline).await?;
        if reply.ok {
            self.examine(group, &mut reply).await?;
        }
        Ok(reply)
    }

    fn attempts(&self) -> &impl Attempts {
        self.session.tries()
    }

    fn holder(&self, group: usize, input: &Input) -> Holder {
        let (target, depth) = (&self.groups[group].pattern.target, self.session.snapshot.depth);
        match target.fixed_origin() {
            Some(origin) => origin.holder(depth),
            None => target
                .render(&self.scope(input.item()))
                .map(|url| url.origin.holder(depth))
                .unwrap_or_default(),
        }
    }

    fn idempotent(&self, group: usize, input: &Input) -> bool {
        let method =
            self.groups[group].pattern.method(&self.scope(input.item()), &self.session.snapshot);
        method.is_ok_and(|method| is_idempotent(&method))
    }

    fn reviews(&self) -> bool {
        self.session.needs.alike
    }

    fn review(&self, ledger: &Ledger) -> Vec<(TaskId, Failure)> {
        let misfits = self.session.location.format.misfits(ledger);
        misfits.into_iter().map(|(task, error)| (task, error.into())).collect()
    }
}

impl<'a, R: Runtime> Workload for Tasks<'a, R> {
    fn plan(&self) -> Result<Plan<'_, Input>, Refusal> {
        let limit = self.session.location.settings.max_tasks;
        let plan = |group: &'a Group| match self.tasks(group, false) {
            Ok(expansion) => Ok((&group.rules, expansion)),
            Err(Error::TooManyItems) => Err(Refusal::TooManyItems(limit)),
            Err(error) => Ok((&group.rules, Expansion::Failed(stand_in(group), error.into()))),
        };
        self.groups.iter().map(plan).collect()
    }

    fn writes(&self) -> bool {
        // A method that is not known yet may be any.
        let method =
            |group: &Group| group.pattern.method(&self.scope(None), &self.session.snapshot);
        self.groups.iter().any(|group| !method(group).is_ok_and(|method| is_safe(&method)))
    }

    fn tries(&self) -> &Tries<'_> {
        self.session.tries()
    }

    fn describe(&self, group: usize, input: Option<&Input>) -> String {
        let Group { pattern, target, .. } = &self.groups[group];
        let describe = |input: &Input| {
            pattern.describe(&self.scope(input.item()), &self.session.snapshot).ok()
        };
        input.and_then(describe).unwrap_or_else(|| target.clone())
    }
}

/// The key of a result that stands for a whole group.
fn stand_in(group: &Group) -> Rc<str> {
    group.name.clone().unwrap_or_else(|| group.target.as_str().into())
}

fn key(group: &Group, own: Rc<str>) -> Rc<str> {
    group.name.as_ref().map_or_else(|| own.clone(), |name| format!("{name}/{own}").into())
}

fn holds(condition: Option<&Template>, scope: &Scope) -> bool {
    condition.is_none_or(|condition| condition.holds(scope))
}
