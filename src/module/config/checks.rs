//! Refuses the combinations of directives that can do nothing useful.

use super::declared::{Declared, DeclaredTask, SetSource};
use super::error::Error;
use super::sets;
use crate::engine::{Require, Stragglers};
use crate::format::Name;
use crate::location::{Call, Group, Kind, Overrides, Settings};
use crate::proto::{Headers, Protocol};
use crate::request::{Destination, Scope, list};
use crate::upstream::Hosts;

/// Refuses settings that conflict with a batch in the same block. A batch ignores inherited ones.
pub fn own_settings(declared: &Declared, own: &Overrides) -> Result<(), Error> {
    let conflicts = [
        (matches!(own.shape, Some(Some(_))), "fanout_format jq"),
        (matches!(own.success_if, Some(Some(_))), "fanout_success_if"),
        (matches!(own.agree, Some(Some(_))), "fanout_agree"),
        (own.pass_status.as_ref().is_some_and(|it| !it.is_empty()), "fanout_pass_status"),
        (own.buffering == Some(false), "fanout_buffering off"),
        (own.persists == Some(true), "fanout_stragglers persist"),
        (own.report_timing == Some(true), "fanout_report_timing on"),
    ];
    let conflict = first(conflicts).filter(|_| declared.is_batch());
    conflict.map_or(Ok(()), |other| Err(Error::BatchWith(other).at(&declared.position)))
}

pub fn settings(settings: &Settings) -> Result<(), Error> {
    let Settings { require, stragglers, format, report_body, .. } = *settings;
    match (require, stragglers) {
        (Require::Count(0), Stragglers::Cancel) => return Err(Error::NothingSent("cancel")),
        (Require::Count(0), Stragglers::Drain) => return Err(Error::NothingSent("drain")),
        _ => {}
    }

    let streams = format == Name::Ndjson;
    let lists = matches!(format, Name::Json | Name::Ndjson | Name::Html);
    let conflict = first([
        (streams && settings.persists, "fanout_stragglers persist"),
        (streams && settings.detaches(), "fanout_stragglers detach"),
        (streams && !settings.pass_status.is_empty(), "fanout_pass_status"),
        (streams && !settings.pass_headers.is_empty(), "fanout_pass_header"),
        (!lists && !report_body, "fanout_report_body off"),
        (format != Name::Raw && !settings.buffering, "fanout_buffering off"),
    ]);
    conflict.map_or(Ok(()), |other| Err(Error::FormatWith(format.as_str(), other)))
}

pub fn groups(groups: &[Group], settings: &Settings) -> Result<(), Error> {
    if groups.is_empty() {
        Ok(())
    } else if settings.format == Name::Raw && groups.iter().all(|group| group.rules.step) {
        Err(Error::AllHidden)
    } else if settings.agree.is_some() && !groups.iter().any(|group| group.rules.counts()) {
        Err(Error::NoVoter)
    } else {
        Ok(())
    }
}

/// Refuses a `fanout_set_header` with a `fanout_set` variable that none of the tasks can use.
pub fn headers(declared: &Declared, settings: &Settings) -> Result<(), Error> {
    let is_unused =
        |value| !declared.tasks.iter().any(|task| sets::can_use_all(declared, task, value));
    let unused =
        settings.headers.iter().find(|(_, value)| !declared.tasks.is_empty() && is_unused(value));
    unused.map_or(Ok(()), |(name, value)| Err(Error::HeaderForNoTask(name.clone(), value.clone())))
}

/// Refuses an answer's program that reads a key which no task has, if all the keys are known.
pub fn answer_keys(groups: &[Group], shape: Option<&Call>) -> Result<(), Error> {
    let names = groups.iter().map(|group| group.name.as_deref()).collect::<Option<Vec<_>>>();
    let Some((names, shape)) = names.zip(shape) else { return Ok(()) };
    let unknown =
        shape.program.reads.named_keys().iter().find(|key| !names.contains(&key.as_str()));
    unknown.map_or(Ok(()), |key| Err(Error::UnknownKey(key.clone())))
}

/// Refuses a `fanout_require` above the number of tasks, if that number is known in advance.
pub fn requirement(groups: &[Group], settings: &Settings, hosts: &Hosts) -> Result<(), Error> {
    let Require::Count(needed) = settings.require else { return Ok(()) };
    let most =
        |group: &Group| match &group.kind {
            Kind::Task => Some(1),
            Kind::Each => hosts.fixed_size(group.pattern.target.fixed_origin()?),
            Kind::Map(list) => {
                list.literal()?;
                let items = list::items(list, &Scope::default(), usize::MAX).ok()?.len();
                Some(items.div_ceil(
                    group.chunk.filter(|_| group.handling.split().is_none()).unwrap_or(1),
                ))
            }
        };
    match groups.iter().filter(|group| group.rules.counts()).map(most).sum() {
        Some(most) if most < needed => Err(Error::TooFewTasks(needed, most)),
        _ => Ok(()),
    }
}

/// With one part's `ETag`, a cache would keep the whole answer for as long as that part is unchanged.
pub fn validators(groups: &[Group], settings: &Settings) -> Result<(), Error> {
    let is_joined =
        settings.format != Name::Raw && !matches!(groups, [Group { kind: Kind::Task, .. }]);
    let passed =
        settings.pass_headers.iter().find(|name| Headers::VALIDATORS.contains(&name.as_str()));
    passed.filter(|_| is_joined).map_or(Ok(()), |name| Err(Error::Validator(name.clone())))
}

/// Refuses whatever needs a client under `fanout_every`. `variables` names those of nginx in use.
pub fn without_client(
    groups: &[Group],
    declared: &Declared,
    variables: &[String],
) -> Result<(), Error> {
    for (group, task) in groups.iter().zip(&declared.tasks) {
        if task.forward {
            return Err(Error::NoClient("forward".into()).at(&task.position));
        }
        if matches!(&group.pattern.target, Destination::Written(target) if !target.has_uri()) {
            return Err(Error::NoUri(task.target.clone()).at(&task.position));
        }
    }

    let body = declared
        .sets
        .iter()
        .any(|set| set.source == SetSource::RequestBody)
        .then_some("request_body");
    let variable = variables.first().map(String::as_str).or(body);
    variable.map_or(Ok(()), |name| Err(Error::NoClient(format!("${name}")).at(&declared.position)))
}

/// Refuses the parameters that a task cannot have if its target may be gRPC.
pub fn grpc(task: &DeclaredTask) -> Result<(), Error> {
    let conflict = match (&task.method, task.http_version) {
        (Some(method), _) if method != "POST" => format!("method={method}"),
        (_, Some(Protocol::Http1)) => "http_version=1.1".into(),
        _ => return Ok(()),
    };
    Err(Error::GrpcWith(task.target.clone(), conflict))
}

fn first<const N: usize>(conflicts: [(bool, &'static str); N]) -> Option<&'static str> {
    conflicts.into_iter().find_map(|(applies, name)| applies.then_some(name))
}
