//! The tasks of `fanout_task`, `fanout_each` and `fanout_map`.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;

use super::examiner::{self, Examiner};
use super::location::{Group, Kind, TaskList};
use super::refusal::Refusal;
use super::relay::Relay;
use super::relays::Relays;
use super::session::{self, Session, Use};
use super::values;
use super::worker::Runtime;
use super::workload::Workload;
use crate::engine::{
    Arrival, Attempts, Body, Deadline, Expansion, Failure, Plan, Response, Results, ShareKey,
    TaskId, Work,
};
use crate::memory::{self, Charge};
use crate::program;
use crate::proto::Protocol;
use crate::request::list::{self, Item, Keyed};
use crate::request::{
    Error, Label, Origin, Request, Scope, SharedBody, Slot, Template, is_idempotent, is_safe,
};
use crate::upstream::{Found, Peer, Search, Tries};

pub struct Tasks<'a, R: Runtime> {
    pub session: &'a Session<'a, R>,
    list: &'a TaskList,
    pub groups: &'a [Group],
    pub examiner: Examiner<'a, R>,
    /// Under `fanout_buffering off`.
    relays: Option<Box<Relays<'a, R::Clock>>>,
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
    request: OnceCell<Result<Rc<Request>, Error>>,
    body: SharedBody,
}

#[derive(Clone)]
pub enum Input {
    Server(Rc<Peer>),
    Item(Item),
    Alone,
}

impl Input {
    pub fn server(&self) -> Option<&Rc<Peer>> {
        if let Self::Server(server) = self { Some(server) } else { None }
    }

    pub fn item(&self) -> Option<&Item> {
        if let Self::Item(item) = self { Some(item) } else { None }
    }
}

impl<'a, R: Runtime> Tasks<'a, R> {
    pub async fn new(session: &'a Session<'a, R>, list: &'a TaskList) -> Result<Self, Refusal> {
        let settings = &session.location.settings;
        Ok(Self {
            session,
            list,
            groups: &list.groups,
            examiner: Examiner::new(session, list).await?,
            relays: (!settings.buffering).then(|| Relays::new(settings, session.log()).into()),
            shared: list.groups.iter().map(|_| Shared::default()).collect(),
            items_left: Cell::new(settings.max_tasks),
            charges: RefCell::default(),
        })
    }

    fn scope<'b>(&'b self, item: Option<&'b Item>) -> Scope<'b> {
        self.examiner.values.scope(item)
    }

    /// A group's tasks. Until its dependencies are `ready`, what needs their values must wait.
    fn tasks(&self, index: usize, ready: bool) -> Result<Expansion<'_, Input>, Error> {
        let group = &self.groups[index];
        let waits = |slot| !ready && self.examiner.values.is_late(slot);
        let (scope, later) = (self.scope(None), || Expansion::Later(stand_in(group)));

        if group.condition.iter().flat_map(Template::slots).any(waits) {
            return Ok(later());
        }
        if !holds(group.condition.as_ref().filter(|it| !is_for_items(it)), &scope) {
            return Ok(Expansion::LeftOut);
        }
        let mut for_fields = group.from_item.calls.iter().flat_map(|(_, call)| call.slots());
        if !ready && !group.awaits.is_empty() || for_fields.any(waits) {
            return Ok(later());
        }

        let target = &group.pattern.target;
        Ok(match &group.kind {
            Kind::Task => vec![(stand_in(group), Input::Alone)].into(),
            Kind::Map(list) if list.slots().any(waits) => later(),
            Kind::Map(list) => {
                let items = list::items(list, &scope, self.items_left.get())?;
                let size =
                    items.iter().map(|(key, item)| key.len() + item.value().bytes.len()).sum();
                self.charges.borrow_mut().push(memory::hold(size)?);
                self.items_left.set(self.items_left.get() - items.len());

                match group.from_item.is_empty() {
                    true => self.for_items(group, items),
                    false => Expansion::Lookup(
                        stand_in(group),
                        self.with_fields(group, items).boxed_local(),
                    ),
                }
            }
            Kind::Each => match target.fixed_origin() {
                Some(origin) => self.servers(index, origin),
                None if target.slots().any(waits) => later(),
                None => self.servers(index, &target.render(&scope)?.origin),
            },
        })
    }

    /// As `tasks`, once they are ready.
    fn ready_tasks(&self, index: usize) -> Expansion<'_, Input> {
        self.tasks(index, true).unwrap_or_else(|error| failed(&self.groups[index], error.into()))
    }

    fn for_items(&self, group: &Group, items: Vec<Keyed>) -> Expansion<'_, Input> {
        let condition = group.condition.as_ref().filter(|it| is_for_items(it));
        let mut tasks = Vec::with_capacity(items.len());
        for (own, item) in items {
            if holds(condition, &self.scope(Some(&item))) {
                tasks.push((key(group, own), Input::Item(item)));
            }
        }
        tasks.into()
    }

    async fn with_fields(&self, group: &Group, mut items: Vec<Keyed>) -> Expansion<'_, Input> {
        for (_, item) in &mut items {
            let taken = self.examiner.values.take_fields(&group.from_item, item, group.label());
            if let Err(error) = taken.await {
                return failed(group, values::failure(error));
            }
        }
        self.for_items(group, items)
    }

    fn servers(&self, index: usize, origin: &Origin) -> Expansion<'_, Input> {
        let (Session { worker, location, .. }, group) = (self.session, &self.groups[index]);
        let first = if location.settings.stagger.is_zero() { 0 } else { worker.hosts.turn(origin) };
        let name = key(group, origin.host.to_string().into());
        let stand_in = name.clone();

        let expand = move |found: Found| match found {
            Ok(servers) => {
                let [primary, backup] = servers.distinct();
                let task = |it: &Rc<Peer>| {
                    (key(group, it.server.name().clone()), Input::Server(it.clone()))
                };
                let tasks = primary.iter().chain(backup).map(task).collect();
                Expansion::Tasks { tasks, first, reserves: backup.len() }
            }
            Err(error) => Expansion::Failed(name, error.into()),
        };

        match self.session.search(origin, true) {
            Search::Done(found) => expand(found),
            Search::Lookup(mut lookup) => {
                if let Some(stopwatch) = &self.session.tries().stopwatch {
                    lookup = stopwatch.look_up(index, lookup).boxed_local();
                }
                Expansion::Lookup(stand_in, lookup.map(expand).boxed_local())
            }
        }
    }

    /// An attempt that a successful head ends.
    async fn stream(
        &self,
        task: TaskId,
        group: &Group,
        input: &Input,
        request: Rc<Request>,
        deadline: &Deadline,
    ) -> Result<Box<Response>, Failure> {
        let server = input.server().cloned();
        let (mut response, relay) =
            Relay::send(self.session, task, request, server, deadline).await?;
        if response.ok && group.calls().next().is_some() {
            self.examiner.examine(task, group, input.item(), &mut response).await?;
        }

        if let Some((mut relay, relays)) = relay.zip(self.relays.as_ref()) {
            response.arrival = Arrival::Dropped;
            if response.ok {
                let (session, status) = (self.session, response.head.status);
                relay.on_end(move |end| session.stream_ended(task, status, end));
                response.arrival = relays.add(task, (group.rules.optional, response.vote), relay);
            }
        }
        Ok(response)
    }

    /// Once it has been examined.
    fn needs_body(&self, group: &Group, response: &Response) -> bool {
        let passed = &self.session.location.settings.pass_status;
        let is_passed = || !response.ok && passed.contains(response.meaning());
        let is_shown = || !group.rules.hidden && (self.session.needs.body || is_passed());
        is_shown() || self.list.shape.is_some() || !group.from_group.is_empty()
    }

    pub fn request(&self, index: usize, input: &Input) -> Result<Rc<Request>, Error> {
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
}

impl<R: Runtime> Work for Tasks<'_, R> {
    type Clock = R::Clock;
    type Input = Input;

    fn expand(&self, index: usize, results: &Results) -> Expansion<'_, Input> {
        let group = &self.groups[index];
        let sources = self.examiner.sources(&group.awaits, results);
        if sources.is_empty() {
            return self.ready_tasks(index);
        }

        let expand = self.examiner.take_values(sources).map(move |taken| match taken {
            Ok(()) => self.ready_tasks(index),
            Err(error) => failed(group, values::failure(error)),
        });
        Expansion::Lookup(stand_in(group), expand.boxed_local())
    }

    async fn attempt(
        &self,
        task: TaskId,
        index: usize,
        input: &Input,
        deadline: &Deadline,
    ) -> Result<Box<Response>, Failure> {
        let group = &self.groups[index];
        let server = input.server();
        let request = match server {
            Some(_) => self.request(index, input)?,
            None => session::paced(self.request(index, input)).await?,
        };

        self.examiner.begin(task, group);
        // The status of a gRPC call comes after its body, and is all that `auth_request` wants.
        let needs_end = self.session.snapshot.is_check && request.protocol == Protocol::Grpc;
        if group.streams && !needs_end {
            return Box::pin(self.stream(task, group, input, request, deadline)).await;
        }
        let usage = match group.reads_body {
            true => Use::Read,
            false if group.rules.hidden && self.list.shape.is_none() => Use::Dropped,
            false => Use::Shown,
        };
        let mut response = self.session.send(task, &request, server, usage, deadline).await?;

        if response.ok && (group.reads_body || group.calls().next().is_some()) {
            // Boxed, so that other tasks do not carry the space.
            Box::pin(self.examiner.examine(task, group, input.item(), &mut response)).await?;
        } else if response.ok {
            examiner::check(self.session, group, &mut response).await?;
        }
        if !self.needs_body(group, &response) {
            response.body = Body::default();
        }
        Ok(response)
    }

    fn attempts(&self) -> &impl Attempts {
        self.session.tries()
    }

    fn share_key(&self, group: usize, input: &Input) -> ShareKey {
        let (target, depth) = (&self.groups[group].pattern.target, self.session.snapshot.depth);
        match target.fixed_origin() {
            Some(origin) => origin.share_key(depth),
            None => target
                .render(&self.scope(input.item()))
                .map(|url| url.origin.share_key(depth))
                .unwrap_or_default(),
        }
    }

    fn idempotent(&self, group: usize, input: &Input) -> bool {
        let method =
            self.groups[group].pattern.method(&self.scope(input.item()), &self.session.snapshot);
        method.is_ok_and(|method| is_idempotent(&method))
    }

    fn index(&self, input: &Input) -> Option<u32> {
        Some(input.item()?.number?.get() - 1)
    }

    /// A write that went nowhere has no quorum, and a check that asked nobody allows nothing.
    fn may_be_empty(&self) -> bool {
        !(self.writes() || self.session.snapshot.is_check)
    }

    fn reviews(&self) -> bool {
        self.session.needs.alike
    }

    fn review(&self, results: &Results) -> Vec<(TaskId, Failure)> {
        let conflicts = self.session.location.format.conflicts(results);
        conflicts.into_iter().map(|(task, error)| (task, error.into())).collect()
    }
}

impl<'a, R: Runtime> Workload for Tasks<'a, R> {
    fn plan(&self) -> Result<Plan<'_, Input>, Refusal> {
        let limit = self.session.location.settings.max_tasks;
        let plan = |(index, group): (usize, &'a Group)| match self.tasks(index, false) {
            Ok(expansion) => Ok((&group.rules, expansion)),
            Err(Error::TooManyItems) => Err(Refusal::TooManyItems(limit)),
            Err(error) => Ok((&group.rules, failed(group, error.into()))),
        };
        self.groups.iter().enumerate().map(plan).collect()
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

    fn describe(&self, group: usize, input: Option<&Input>) -> Result<Label, String> {
        let Group { pattern, target, .. } = &self.groups[group];
        let scope = self.scope(input.ok_or_else(|| target.clone())?.item());
        pattern.describe(&scope, &self.session.snapshot).map_err(|error| match error {
            Error::Forbidden(url, _) => url,
            _ => target.clone(),
        })
    }

    async fn shape(&self, results: &Results) -> Option<Result<Bytes, program::Error>> {
        Some(Box::pin(self.examiner.shape(self.list.shape.as_ref()?, results)).await)
    }

    fn take_relay(&self, task: TaskId) -> Option<Relay<'_>> {
        let relay = self.relays.as_ref()?.take(task)?;
        self.session.tries().note(task, |attempt| attempt.is_answer = true);
        Some(relay)
    }

    fn poll_relays(&self, cx: &mut Context) -> Poll<()> {
        self.relays.as_ref().map_or(Poll::Ready(()), |relays| relays.poll(cx))
    }

    fn answered(&self) {
        self.session.answered();
        self.examiner.answered();
        self.relays.iter().for_each(|relays| relays.answered());
    }
}

fn failed<'a>(group: &Group, failure: Failure) -> Expansion<'a, Input> {
    Expansion::Failed(stand_in(group), failure)
}

/// The key of a result that stands for a whole group.
fn stand_in(group: &Group) -> Rc<str> {
    group.name.clone().unwrap_or_else(|| group.label().into())
}

fn key(group: &Group, own: Rc<str>) -> Rc<str> {
    group.name.as_ref().map_or_else(|| own.clone(), |name| format!("{name}/{own}").into())
}

fn is_for_items(condition: &Template) -> bool {
    condition.slots().any(Slot::is_of_item)
}

fn holds(condition: Option<&Template>, scope: &Scope) -> bool {
    condition.is_none_or(|condition| condition.holds(scope))
}
