//! The tasks of `fanout_task`, `fanout_each` and `fanout_map`.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use http::Method;

use super::chunks;
use super::refusal::Refusal;
use super::seam::Source;
use super::sets::GroupValues;
use crate::attempt::{Fetcher, JobContext, TaskInput};
use crate::engine::{Expansion, NewTask, Plan, Rest, Results};
use crate::location::{Group, Handling, Kind, TaskList};
use crate::memory::{self, Charge};
use crate::program;
use crate::request::list::{self, Keyed};
use crate::request::{Error, Label, Origin, Page, Request, Scope, SharedBody, Slot, Template};
use crate::response::Failure;
use crate::upstream::{Found, Peer, Search};

pub struct DirectiveSource<'a> {
    pub(super) job: &'a JobContext,
    pub(super) list: &'static TaskList,
    fetcher: Fetcher,
    values: GroupValues<'a>,
    /// This has an entry for each group. It is made when a task first needs it.
    common: OnceCell<Vec<CommonParts>>,
    /// What is left of `fanout_max_tasks`.
    items_left: Cell<usize>,
    /// These count the items of each list, and their keys, against `fanout_max_memory`.
    charges: RefCell<Vec<Charge>>,
}

/// What the tasks of a group have in common, once one of them has needed it.
#[derive(Default)]
struct CommonParts {
    request: OnceCell<Result<Rc<Request>, Error>>,
    body: SharedBody,
}

impl<'a> DirectiveSource<'a> {
    pub fn new(job: &'a JobContext, list: &'static TaskList, fetcher: Fetcher) -> Self {
        let (values, items_left) = (GroupValues::new(job, list), job.settings().max_tasks.into());
        let (common, charges) = Default::default();
        Self { job, list, fetcher, values, common, items_left, charges }
    }

    /// Returns a group's tasks. Until its dependencies are `ready`, what needs their values must wait.
    fn tasks(&self, index: usize, ready: bool) -> Result<Expansion<'_, TaskInput>, Error> {
        let group = &self.list.groups[index];
        let waits = |slot| !ready && self.job.is_late(slot);
        let (scope, later) = (self.job.scope(None), || Rest::Later(placeholder(group)).into());

        if let Some(condition) = &group.condition {
            if condition.slots().any(waits) {
                return Ok(later());
            } else if !is_for_items(condition) && !condition.holds(&scope) {
                return Ok(Rest::LeftOut.into());
            }
        }
        let fields_wait = group.from_item.calls.iter().any(|(_, call)| call.slots().any(waits));
        if !ready && !group.awaits.is_empty() || fields_wait {
            return Ok(later());
        }

        let target = &group.pattern.target;
        Ok(match &group.kind {
            Kind::Task => vec![NewTask::new(placeholder(group), TaskInput::Alone)].into(),
            Kind::Map(list) if list.slots().any(waits) => later(),
            // The keys of the items may need values from other tasks, and the cache may change meanwhile.
            Kind::Map(list)
                if !ready && !group.rules.after.is_empty() && group.handling.split().is_some() =>
            {
                list::items(list, &scope, self.items_left.get()).map(|_| later())?
            }
            Kind::Map(list) => self.items(group, list, &scope)?,
            Kind::Each => match target.fixed_origin() {
                Some(origin) => self.servers(index, origin),
                None if target.slots().any(waits) => later(),
                None => self.servers(index, &target.render(&scope)?.origin),
            },
        })
    }

    fn ready_tasks(&self, index: usize) -> Expansion<'_, TaskInput> {
        self.tasks(index, true).unwrap_or_else(|error| failed(&self.list.groups[index], error))
    }

    fn items(
        &self,
        group: &'static Group,
        list: &Template,
        scope: &Scope,
    ) -> Result<Expansion<'_, TaskInput>, Error> {
        let mut items = list::items(list, scope, self.items_left.get())?;
        let size = items.iter().map(|(key, item)| key.len() + item.value().bytes.len()).sum();
        self.charges.borrow_mut().push(memory::hold(size)?);
        self.items_left.set(self.items_left.get() - items.len());
        if group.from_item.is_empty() && group.handling.split().is_none() {
            return Ok(self.tasks_of_items(group, items).into());
        }

        let tasks = async move {
            for (_, item) in items.iter_mut().take_while(|_| !group.from_item.is_empty()) {
                self.job.take_fields(&group.from_item, item, group.label()).await?;
            }
            let mut tasks = self.tasks_of_items(group, items);
            if let Some(split) = group.handling.split().filter(|_| !tasks.is_empty()) {
                chunks::split(self, (self.job, self.fetcher), split, &mut tasks).await?;
            }
            Ok::<_, Failure>(tasks.into())
        };
        let lookup = tasks.map(|tasks| tasks.unwrap_or_else(|failure| failed(group, failure)));
        Ok(Rest::Lookup(placeholder(group), lookup.boxed_local()).into())
    }

    fn tasks_of_items(&self, group: &Group, items: Vec<Keyed>) -> Vec<NewTask<TaskInput>> {
        let condition = group.condition.as_ref().filter(|it| is_for_items(it));
        let mut tasks = Vec::with_capacity(items.len());
        for (own, item) in items {
            if condition.is_none_or(|it| it.holds(&self.job.scope(Some(&item)))) {
                let index = item.number.map(|number| number.get() - 1);
                let input = Some(TaskInput::Item(item));
                tasks.push(NewTask { key: key(group, own), index, input });
            }
        }
        match group.chunk.filter(|_| group.handling.split().is_none()) {
            Some(size) => chunks::whole(&tasks, size, |own| key(group, own)),
            None => tasks,
        }
    }

    fn servers(&self, index: usize, origin: &Rc<Origin>) -> Expansion<'_, TaskInput> {
        let (location, group) = (self.job.location, &self.list.groups[index]);
        let hosts = self.fetcher.client.hosts;
        let first = if location.settings.stagger.is_zero() { 0 } else { hosts.turn(origin) };
        let host = origin.clone();
        let name = move || key(group, host.host.to_string().into());

        let expand = move |found: Found, name: &dyn Fn() -> Rc<str>| match found {
            Ok(peers) => {
                let [primary, backup] = peers.distinct();
                let task = |peer: &Rc<Peer>| {
                    let key = key(group, peer.server.name().clone());
                    NewTask::new(key, TaskInput::Peer(peer.clone()))
                };
                let tasks = primary.iter().chain(backup).map(task).collect();
                Expansion { tasks, first, reserves: backup.len(), rest: Rest::None }
            }
            Err(error) => Rest::Failed(name(), error.into()).into(),
        };

        match hosts.search(origin, location.resolver.as_deref(), true) {
            Search::Done(found) => expand(found, &name),
            Search::Lookup(mut lookup) => {
                if let Some(stopwatch) = &self.job.stopwatch {
                    lookup = stopwatch.look_up(index, lookup).boxed_local();
                }
                Rest::Lookup(name(), lookup.map(move |found| expand(found, &name)).boxed_local())
                    .into()
            }
        }
    }
}

impl Source for DirectiveSource<'_> {
    fn plan(&self) -> Result<Plan<'_, TaskInput>, Refusal> {
        let mut plan = Vec::with_capacity(self.list.groups.len());
        for (index, group) in self.list.groups.iter().enumerate() {
            let expansion = match self.tasks(index, false) {
                Err(Error::TooManyItems) => {
                    return Err(Refusal::TooManyItems(self.job.settings().max_tasks));
                }
                tasks => tasks.unwrap_or_else(|error| failed(group, error)),
            };
            plan.push((&group.rules, expansion));
        }
        Ok(plan)
    }

    fn expand(&self, index: usize, results: &Results) -> Expansion<'_, TaskInput> {
        let group = &self.list.groups[index];
        let due = self.values.due(&group.awaits, results);
        if due.is_empty() {
            return self.ready_tasks(index);
        }

        let expand = self.values.take(due).map(move |taken| match taken {
            Ok(()) => self.ready_tasks(index),
            Err(error) => failed(group, error),
        });
        Rest::Lookup(placeholder(group), expand.boxed_local()).into()
    }

    fn request(&self, index: usize, input: &TaskInput) -> Result<Rc<Request>, Failure> {
        let (Group { pattern, constant, .. }, snapshot) =
            (&self.list.groups[index], &self.job.snapshot);
        if let Some(request) = constant.as_ref().filter(|_| snapshot.depth == 0) {
            return Ok(request.clone());
        }

        // Only a retry would need this request again, so it is not cached.
        let is_lone = matches!(input, TaskInput::Alone) && !self.job.settings().detaches();
        if is_lone && pattern.body.is_none() {
            let request =
                pattern.prepare(&self.job.scope(None), snapshot, &SharedBody::default())?;
            return Ok(request.into());
        }

        let all = || self.list.groups.iter().map(|_| CommonParts::default()).collect();
        let common = &self.common.get_or_init(all)[index];
        let prepare =
            |item| pattern.prepare(&self.job.scope(item), snapshot, &common.body).map(Rc::new);
        Ok(match input.item() {
            None => common.request.get_or_init(|| prepare(None)).clone()?,
            item => prepare(item)?,
        })
    }

    fn page_request(
        &self,
        index: usize,
        input: &TaskInput,
        page: &Page,
    ) -> Result<Rc<Request>, Failure> {
        let (pattern, scope) = (&self.list.groups[index].pattern, self.job.scope(input.item()));
        Ok(pattern.prepare_page(page, &scope, &self.job.snapshot)?.into())
    }

    fn handling(&self, index: usize) -> &'static Handling {
        &self.list.groups[index].handling
    }

    fn origin(&self, index: usize, input: &TaskInput) -> Option<Cow<'_, Rc<Origin>>> {
        let target = &self.list.groups[index].pattern.target;
        let rendered =
            || Some(Cow::Owned(target.render(&self.job.scope(input.item())).ok()?.origin));
        target.fixed_origin().map(Cow::Borrowed).or_else(rendered)
    }

    fn method(&self, index: usize, input: &TaskInput) -> Option<Method> {
        let scope = self.job.scope(input.item());
        self.list.groups[index].pattern.method(&scope, &self.job.snapshot).ok()
    }

    fn describe(&self, index: usize, input: Option<&TaskInput>) -> Result<Label, String> {
        let Group { pattern, target, .. } = &self.list.groups[index];
        let scope = self.job.scope(input.ok_or_else(|| target.clone())?.item());
        pattern.describe(&scope, &self.job.snapshot).map_err(|error| match error {
            Error::Forbidden(url, _) => url,
            _ => target.clone(),
        })
    }

    fn shape<'a>(
        &'a self,
        results: &'a Results,
    ) -> Option<LocalBoxFuture<'a, Result<Bytes, program::Error>>> {
        Some(self.values.shape(self.list.shape.as_ref()?, results).boxed_local())
    }

    fn on_answer(&self) {
        self.values.on_answer();
    }
}

fn failed<'a>(group: &Group, failure: impl Into<Failure>) -> Expansion<'a, TaskInput> {
    Rest::Failed(placeholder(group), failure.into()).into()
}

/// The key of a result that stands for a whole group.
fn placeholder(group: &Group) -> Rc<str> {
    group.handling.label.clone()
}

fn key(group: &Group, own: Rc<str>) -> Rc<str> {
    match &group.name {
        Some(name) => [name, "/", &own].concat().into(),
        None => own,
    }
}

fn is_for_items(condition: &Template) -> bool {
    condition.slots().any(Slot::is_of_item)
}
