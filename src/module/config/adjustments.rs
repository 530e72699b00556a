//! Works out how each directive's tasks must change the client's request, from what else their
//! location does.

use foldhash::HashMap;

use crate::engine::{Require, Stragglers};
use crate::format::Name;
use crate::location::{BodyVariable, Group, Kind, Settings, TaskList, Tasks};
use crate::request::{Adjustments, Pattern, Piece, Slot, Template, idempotency};

const REQUEST_BODY: &str = "request_body";

/// `Slot::Variable` is an index into the names in `variables`.
pub fn apply(list: &mut TaskList, settings: &Settings, variables: &[String]) {
    let derives_key = must_derive_keys(&list.groups, settings, variables);

    for (group, derives_key) in list.groups.iter_mut().zip(derives_key) {
        let is_joined = match &list.shape {
            Some(shape) => shape.reads_result() || shape.program.reads.anything(),
            None => settings.format.joins_bodies(),
        };
        let is_raw = settings.format == Name::Raw;
        let reads_body = group.handling.reads_body || group.handling.fetching.is_some();
        let body = group.pattern.body.as_ref();

        group.pattern.adjustments = Adjustments {
            needs_body: reads_body || is_joined,
            drops_conditions: is_raw && (reads_body || group.rules.step),
            key_name: derives_key.then(|| group.name.as_deref().unwrap_or_default().into()),
            clients_body: body.and_then(only_variable).filter(|&it| variables[it] == REQUEST_BODY),
        };
    }
}

pub fn body_variable(tasks: &Tasks, variables: &[String]) -> Option<BodyVariable> {
    let index = variables.iter().position(|name| name == REQUEST_BODY)?;
    let sets_coding = |group: &Group| {
        header(&group.pattern, "content-encoding").is_some_and(|it| it.literal() != Some(""))
    };
    Some(BodyVariable { index, is_decoded: !tasks.groups().iter().any(sets_coding) })
}

/// Returns, for each group, whether one of its tasks and another task may send the client's
/// `Idempotency-Key` to the same host. The servers of one `fanout_each` count as different hosts.
fn must_derive_keys(groups: &[Group], settings: &Settings, variables: &[String]) -> Vec<bool> {
    // The tasks of a race or a failover are tries at one operation, which must not happen twice.
    let is_race =
        (settings.require, settings.stragglers) == (Require::Count(1), Stragglers::Cancel);
    let has_clients_key = |Group { pattern, .. }: &Group| match header(pattern, idempotency::NAME) {
        _ if is_race => false,
        Some(value) => {
            only_variable(value).is_some_and(|it| variables[it] == "http_idempotency_key")
        }
        None => pattern.forward,
    };
    // The host is `None` if it comes from a variable, and so may be any host.
    let host =
        |group: &Group| group.pattern.target.fixed_origin().map(|it| (it.host.clone(), it.port()));

    let mut by_host = HashMap::<_, usize>::default();
    for group in groups.iter().filter(|group| has_clients_key(group)) {
        *by_host.entry(host(group)).or_default() += 1;
    }
    let is_shared = |host: Option<_>| match host {
        None => by_host.len() > 1 || by_host[&None] > 1,
        known => by_host[&known] > 1 || by_host.contains_key(&None),
    };
    let derives = |group: &Group| {
        has_clients_key(group) && (matches!(group.kind, Kind::Map(_)) || is_shared(host(group)))
    };
    groups.iter().map(derives).collect()
}

/// The value that the configuration gives a header.
fn header<'a>(pattern: &'a Pattern, name: &str) -> Option<&'a Template> {
    pattern.envelope.headers.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|it| &it.1)
}

fn only_variable(template: &Template) -> Option<usize> {
    if let [Piece::Slot(Slot::Variable(index))] = *template.pieces() { Some(index) } else { None }
}
