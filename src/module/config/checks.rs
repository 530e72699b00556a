//! The combinations of directives that can do nothing useful.

use super::declared::{Alone, Declared, Source, Task};
use super::error::Error;
use crate::engine::{Require, Stragglers};
use crate::format::Name;
use crate::job::{Group, Overrides, Settings};
use crate::proto::Protocol;
use crate::request::Destination;

/// Of what a block sets itself. A batch passes over the same if it only inherits them.
pub fn own_settings(declared: &Declared, own: &Overrides) -> Result<(), Error> {
    let misfits = [
        (matches!(own.shape, Some(Some(_))), "fanout_format jq"),
        (matches!(own.success_if, Some(Some(_))), "fanout_success_if"),
        (matches!(own.agree, Some(Some(_))), "fanout_agree"),
        (own.pass_status.as_ref().is_some_and(|it| !it.is_empty()), "fanout_pass_status"),
        (own.buffering == Some(false), "fanout_buffering off"),
        (own.stragglers == Some(Stragglers::Persist), "fanout_stragglers persist"),
        (own.report_timing == Some(true), "fanout_report_timing on"),
    ];
    let misfit = first(misfits).filter(|_| matches!(declared.alone, Some(Alone::Batch(_))));
    misfit.map_or(Ok(()), |other| Err(Error::BatchWith(other)))
}

pub fn settings(settings: &Settings) -> Result<(), Error> {
    let Settings { require, stragglers, format, report_body, .. } = *settings;
    if require == Require::Count(0) && matches!(stragglers, Stragglers::Cancel | Stragglers::Drain)
    {
        return Err(Error::NothingSent(if stragglers == Stragglers::Cancel {
            "cancel"
        } else {
            "drain"
        }));
    }

    let (streams, lists) =
        (format == Name::Ndjson, matches!(format, Name::Json | Name::Ndjson | Name::Html));
    let misfit = first([
        (streams && stragglers == Stragglers::Detach, "fanout_stragglers detach"),
        (streams && stragglers == Stragglers::Persist, "fanout_stragglers persist"),
        (streams && !settings.pass_status.is_empty(), "fanout_pass_status"),
        (streams && !settings.pass_headers.is_empty(), "fanout_pass_header"),
        (!lists && !report_body, "fanout_report_body off"),
        (format != Name::Raw && !settings.buffering, "fanout_buffering off"),
    ]);
    misfit.map_or(Ok(()), |other| Err(Error::FormatWith(format.as_str(), other)))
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

pub fn persist(declared: &Declared) -> Result<(), Error> {
    let waits = declared.tasks.iter().find(|task| !task.after.is_empty());
    waits.map_or(Ok(()), |task| Err(Error::PersistAfter(task.after.join(",")).at(&task.position)))
}

/// Of a location with `fanout_every`.
pub fn periodic(declared: Option<&Declared>) -> Result<(), Error> {
    declared.filter(|it| !it.tasks.is_empty()).map(drop).ok_or(Error::NothingToRepeat)
}

/// Of its tasks, which use those of nginx's `variables`.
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

    let body =
        declared.sets.iter().any(|set| set.source == Source::RequestBody).then_some("request_body");
    let variable = variables.first().map(String::as_str).or(body);
    variable.map_or(Ok(()), |name| Err(Error::NoClient(format!("${name}")).at(&declared.position)))
}

/// Of a task whose target may be gRPC.
pub fn grpc(task: &Task) -> Result<(), Error> {
    let misfit = match (&task.method, task.http_version) {
        (Some(method), _) if method != "POST" => format!("method={method}"),
        (_, Some(Protocol::Http1)) => "http_version=1.1".into(),
        _ => return Ok(()),
    };
    Err(Error::GrpcWith(task.target.clone(), misfit))
}

fn first<const N: usize>(misfits: [(bool, &'static str); N]) -> Option<&'static str> {
    misfits.into_iter().find_map(|(applies, name)| applies.then_some(name))
}
