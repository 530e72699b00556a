//! The work of `fanout_task`, `fanout_each` and `fanout_map` for one request.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use futures_util::FutureExt;
use http::{Method, StatusCode};

use super::answer::Refusal;
use super::config::{Format, Group, Kind};
use super::hosts::{Found, Search};
use super::job::{Plan, Script};
use super::network::Nginx;
use super::session::{self, Route, Session};
use crate::client::{Call, Inbound, headers, is_idempotent, is_safe};
use crate::engine::{Allowance, Cause, Expansion, Failure, Reply, Work};
use crate::nginx::request::Request;
use crate::wire::address::Address;
use crate::wire::list::{self, Item};
use crate::wire::origin::Origin;
use crate::wire::template::{Scope, Set, Slot, Template};
use crate::wire::{json, merge, prometheus};

pub struct Tasks {
    session: Session,
    groups: &'static [Group],
    inbound: Inbound,
    sets: Vec<Set<'static>>,
    /// For each group, the call that all its tasks send, once one of them has needed it.
    calls: Vec<OnceCell<Result<Rc<Call>, Failure>>>,
    /// What is left of `fanout_max_tasks`.
    room: Cell<usize>,
}

#[derive(Clone)]
pub enum Input {
    Server(Address),
    /// With its turn among the host's servers, if the host is known before the task starts. The
    /// turn is fixed so that each retry moves on by exactly one.
    Host {
        item: Option<Item>,
        turn: Option<usize>,
    },
}

impl Tasks {
    pub fn new(
        session: Session,
        groups: &'static [Group],
        sets: &'static [String],
        request: &Request,
    ) -> Result<Self, Refusal> {
        let settings = &session.location.settings;
        let mut inbound = Inbound { uri: request.uri(), ..Inbound::default() };

        if groups.iter().any(|group| group.blueprint.forward) {
            let method = Method::from_bytes(request.method());
            inbound.method = method.map_err(|error| Refusal::invalid(error.to_string()))?;
            let verbatim = settings.format == Format::Raw;
            inbound.headers =
                headers::forwarded(&session::headers(request)?, &inbound.method, verbatim);
            inbound.body = session::body(request)?;
        }

        Ok(Self {
            groups,
            inbound,
            sets: sets.iter().map(|name| Set { name, value: OnceCell::new() }).collect(),
            calls: groups.iter().map(|_| OnceCell::new()).collect(),
            room: Cell::new(settings.max_tasks),
            session,
        })
    }

    fn scope<'a>(&'a self, item: &'a [u8]) -> Scope<'a> {
        Scope { variables: &self.session.variables, sets: &self.sets, item }
    }

    /// A group's tasks. Until its dependencies are `ready`, what needs their values must wait.
    fn tasks(&self, group: &'static Group, ready: bool) -> Result<Expansion<'_, Input>, Failure> {
        let waits = |template: &Template| {
            !ready && template.slots().any(|slot| matches!(slot, Slot::Set(_)))
        };
        let for_items = |condition: &&Template| condition.slots().any(|slot| slot == Slot::Item);
        let scope = self.scope(b"");

        if group.condition.as_ref().is_some_and(waits) {
            return Ok(Expansion::Later(stand_in(group)));
        }
        if !holds(group.condition.as_ref().filter(|condition| !for_items(condition)), &scope)? {
            return Ok(Expansion::LeftOut);
        }

        let (hosts, target) = (&self.session.worker.conf.hosts, &group.blueprint.target);
        let host = |item| Input::Host {
            item,
            turn: target.fixed_origin().map(|origin| hosts.turn(origin)),
        };

        Ok(match &group.kind {
            Kind::Task => vec![(stand_in(group), host(None))].into(),
            Kind::Map(list) if waits(list) => Expansion::Later(stand_in(group)),
            Kind::Map(list) => {
                let items = list::items(list, &scope, self.room.get())?;
                self.room.set(self.room.get() - items.len());

                let mut tasks = Vec::with_capacity(items.len());
                for (own, item) in items {
                    if holds(group.condition.as_ref().filter(for_items), &self.scope(&item))? {
                        tasks.push((key(group, own), host(Some(item))));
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

    fn servers(&self, group: &'static Group, origin: &Origin) -> Expansion<'_, Input> {
        let Session { worker, location, .. } = self.session;
        let hosts = &worker.conf.hosts;
        let first = if location.settings.stagger.is_zero() { 0 } else { hosts.turn(origin) };
        let name = key(group, origin.host.to_string().into());
        let stand_in = name.clone();

        let expand = move |found: Found| match found {
            Ok(servers) => {
                let roster = servers.roster();
                let tasks = (roster.servers.iter()).map(|(name, address)| {
                    (key(group, name.clone()), Input::Server(address.clone()))
                });
                Expansion::Tasks { tasks: tasks.collect(), first, reserves: roster.backups }
            }
            Err(failure) => Expansion::Failed(name, failure),
        };

        match hosts.search(origin, location.resolver, true) {
            Search::Done(found) => expand(found),
            Search::Lookup(lookup) => Expansion::Lookup(stand_in, lookup.map(expand).boxed_local()),
        }
    }

    fn call(&self, index: usize, input: &Input) -> Result<Rc<Call>, Failure> {
        let Group { blueprint, constant, .. } = &self.groups[index];
        let build = |item| blueprint.build(&self.scope(item), &self.inbound).map(Rc::new);

        match (constant, input) {
            (Some(call), _) => Ok(call.clone()),
            (None, Input::Host { item: Some(item), .. }) => build(item),
            (None, _) => self.calls[index].get_or_init(|| build(b"")).clone(),
        }
    }

    /// Takes from a successful reply what the format and `fanout_set` need of it.
    fn accept(&self, group: &Group, reply: &mut Reply) -> Result<(), Failure> {
        let settings = &self.session.location.settings;
        let checked = match settings.format {
            Format::Merge => merge::check(&reply.body),
            Format::Prometheus => prometheus::check(&reply.body),
            _ => Ok(()),
        };
        checked.map_err(|message| Failure::new(Cause::Protocol, message))?;

        if let Some(Ok(document)) = (!group.picks.is_empty()).then(|| json::parse(&reply.body)) {
            for (set, pointer) in &group.picks {
                pointer.pick(document).map(|value| self.sets[*set].value.set(value));
            }
        }
        Ok(())
    }
}

impl Work for Tasks {
    type Clock = Nginx;
    type Input = Input;

    fn expand(&self, group: usize) -> Expansion<'_, Input> {
        let group = &self.groups[group];
        self.tasks(group, true)
            .unwrap_or_else(|failure| Expansion::Failed(stand_in(group), failure))
    }

    async fn attempt(
        &self,
        index: usize,
        input: &Input,
        retried: usize,
        allowance: &Allowance,
    ) -> Result<Reply, Failure> {
        let (group, call) = (&self.groups[index], self.call(index, input)?);
        let route = match input {
            Input::Server(address) => Route::To(address),
            Input::Host { turn: Some(turn), .. } => Route::Turn(turn.wrapping_add(retried)),
            Input::Host { .. } => Route::Turn(self.session.worker.conf.hosts.turn(&call.origin)),
        };

        let mut reply = self.session.send(&call, route, !group.picks.is_empty(), allowance).await?;
        if reply.ok {
            self.accept(group, &mut reply)?;
        }
        Ok(reply)
    }

    fn idempotent(&self, group: usize, input: &Input) -> bool {
        self.call(group, input).is_ok_and(|call| is_idempotent(&call.method))
    }
}

impl Script for Tasks {
    fn session(&self) -> &Session {
        &self.session
    }

    fn plan(&self) -> Result<Plan<'_, Input>, Refusal> {
        let plan = |group: &'static Group| match self.tasks(group, false) {
            Ok(expansion) => Ok((&group.rules, expansion)),
            Err(Failure { cause: Cause::TooLarge, message, .. }) => {
                let limit = self.session.location.settings.max_tasks;
                Err(Refusal::new(
                    StatusCode::BAD_REQUEST,
                    "too_large",
                    format!("{message} ({limit})"),
                ))
            }
            Err(failure) => Ok((&group.rules, Expansion::Failed(stand_in(group), failure))),
        };
        self.groups.iter().map(plan).collect()
    }

    fn writes(&self) -> bool {
        // A method that is not known yet may be any.
        let method = |group: &Group| group.blueprint.method(&self.scope(b""), &self.inbound);
        self.groups.iter().any(|group| !method(group).is_ok_and(|method| is_safe(&method)))
    }

    fn describe(&self, group: usize, input: Option<&Input>) -> String {
        match input.map(|input| self.call(group, input)) {
            Some(Ok(call)) => call.to_string(),
            _ => self.groups[group].target.clone(),
        }
    }
}

/// The key of a result that stands for a whole group.
fn stand_in(group: &Group) -> Rc<str> {
    group.name.clone().unwrap_or_else(|| group.target.as_str().into())
}

fn key(group: &Group, own: Rc<str>) -> Rc<str> {
    group.name.as_ref().map_or_else(|| own.clone(), |name| format!("{name}/{own}").into())
}

fn holds(condition: Option<&Template>, scope: &Scope) -> Result<bool, Failure> {
    condition.map_or(Ok(true), |condition| Ok(!matches!(&*condition.render(scope)?, b"" | b"0")))
}
