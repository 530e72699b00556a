//! Finds the groups whose keys a client must not read in a report.

use super::declared::{Declared, SetSource};
use crate::engine::KeyPrivacy;
use crate::format::Name;
use crate::location::{Group, Kind, Settings, TaskList};
use crate::request::Slot;

pub fn apply(list: &mut TaskList, declared: &Declared, settings: &Settings) {
    // The clients of these formats expect a page, and never see a key unless the fan-out fails.
    let is_page = matches!(settings.format, Name::Jq | Name::Merge | Name::Raw);
    let secrets = secret_sets(list, declared);

    for group in &mut list.groups {
        group.rules.key_privacy = match group.kind {
            _ if has_secret_keys(group, &secrets) => KeyPrivacy::InReportsAndVariables,
            Kind::Each if is_page => KeyPrivacy::InReports,
            _ => KeyPrivacy::Nowhere,
        };
    }
}

/// Returns, for each `fanout_set`, whether its value may come from a hidden body, directly or not.
fn secret_sets(list: &TaskList, declared: &Declared) -> Vec<bool> {
    let mut secrets = vec![false; declared.sets.len()];
    let source = |set: usize| match &declared.sets[set].source {
        SetSource::Named(name) => Some(&list.groups[declared.find(name).ok()?]),
        SetSource::Item | SetSource::RequestBody | SetSource::Arguments => None,
    };

    // Repeat until nothing changes, since a group's list may be set below the group's own values.
    loop {
        let known = secrets.clone();
        for set in 0..secrets.len() {
            let Some(group) = source(set) else { continue };
            let mut calls = group.handling.from_task.calls.iter().chain(&group.from_group.calls);
            let call = calls.find(|(own, _)| *own == set);
            secrets[set] = group.rules.hidden
                || has_secret_keys(group, &secrets)
                || call.is_some_and(|(_, call)| call.slots().any(|slot| is_secret(slot, &secrets)));
        }
        if secrets == known {
            return secrets;
        }
    }
}

fn has_secret_keys(group: &Group, secrets: &[bool]) -> bool {
    let target = &group.pattern.target;
    match &group.kind {
        Kind::Task => false,
        Kind::Each => {
            target.fixed_origin().is_none() && target.slots().any(|it| is_secret(it, secrets))
        }
        Kind::Map(list) => list.slots().any(|slot| is_secret(slot, secrets)),
    }
}

fn is_secret(slot: Slot, secrets: &[bool]) -> bool {
    matches!(slot, Slot::Set(set) if secrets[set])
}
