//! Compiles the parameters that save requests, and refuses the combinations that cannot work.

use std::rc::Rc;

use super::declared::{DeclaredKind, DeclaredTask};
use super::error::Error;
use super::variables::{Reach, Variables};
use crate::cache::Fingerprint;
use crate::format::Name;
use crate::location::{
    Caching, Call, Fetching, Group, Handling, NextPage, Paging, Script, Settings, Sharing, Split,
};
use crate::program::Program;
use crate::request::{Destination, Pattern, Scheme, Slot, Template};

const MAX_PAGES: usize = 100;

/// Completes `group`, which is the one at `index`.
pub fn compile(
    group: &mut Group,
    index: usize,
    task: &DeclaredTask,
    settings: &Settings,
    variables: &mut Variables,
    reach: Reach,
) -> Result<(), Error> {
    let own = &task.fetching;
    let fetching = own.indirect().map(|_| {
        let mut call = |name, script: Option<&Script>, result| {
            script.map(|script| variables.call(name, script, reach, result)).transpose()
        };
        let lifetime = call("cache_for=", own.cache_for.as_ref(), Some("result"))?;
        let split = call("split=", own.split.as_ref(), None)?;
        let next = call("next=", own.next.as_ref().and_then(Option::as_ref), Some("result"))?;

        let caching = own.caches().then(|| Caching {
            default_lifetime: own.cache.flatten(),
            follows_headers: own.cache.is_some(),
            lifetime,
            stale: own.stale.unwrap_or_default(),
        });
        let headers = group.pattern.envelope.headers.iter().map(|(_, value)| value);
        let sharing = Sharing {
            context: context(task, settings),
            key: variables.optional(own.cache_key.as_deref(), reach)?,
            keyed_headers: headers
                .filter(|it| it.slots().any(Slot::differs_by_request))
                .cloned()
                .collect(),
            states_method: group.pattern.method.as_ref().and_then(Template::literal).is_some(),
            caching,
        };
        let paging = Paging {
            next: next.map_or_else(|| NextPage::Link(task.allowed.clone()), NextPage::Program),
            max_pages: own.max_pages.unwrap_or(MAX_PAGES),
            identity: Call {
                name: "next=".into(),
                program: Rc::new(Program::compile(".")?),
                arguments: Vec::new(),
            },
        };
        Ok::<_, Error>(Box::new(Fetching {
            group: index,
            has_shortcut: Default::default(),
            timeout: group.rules.timeout.map_or(settings.timeout, |it| it.min(settings.timeout)),
            retries: group.rules.retries.clone(),
            sharing: own.shares().then_some(sharing),
            split: own.chunk.zip(split).map(|(size, call)| Split { size, call }),
            paging: own.next.as_ref().map(|_| paging),
        }))
    });

    let handling = &mut group.handling;
    handling.fetching = fetching.transpose()?;
    handling.sender = own.indirect().map(|_| {
        let (label, rate) = (handling.label.clone(), handling.rate);
        Handling { label, rate, reads_body: true, is_sender: true, ..Handling::default() }.into()
    });
    (group.chunk, group.rules.may_need_no_attempt) =
        (own.chunk, own.caches() && own.split.is_none());
    check(group, task, settings)
}

/// Returns what a directive adds to its keys. Entries outlive a reload, so this has the settings
/// themselves, and no number that depends on the rest of the configuration.
fn context(task: &DeclaredTask, settings: &Settings) -> Fingerprint {
    let own = &task.fetching;
    let source = |script: &Option<Script>| script.as_ref().map(|it| it.program.source.clone());
    // An item's key is made from a sample request, which does not show where the item stands in it.
    let split =
        source(&own.split).map(|program| (program, &task.target, &task.body, &task.headers));
    // A `cache_key=` hides the headers, so directives that would send different ones must stay apart.
    let key =
        own.cache_key.as_ref().map(|key| (key, &task.headers, &settings.headers, task.forward));
    let identity =
        (&settings.ssl_certificate, &settings.ssl_certificate_key, &settings.ssl_conf_commands);
    let trust = (
        settings.ssl_verify,
        settings.ssl_verify_depth,
        &settings.ssl_trusted_certificate,
        &settings.ssl_crl,
    );
    Fingerprint::of((own.cache, source(&own.cache_for), key, split, identity, trust))
}

fn check(group: &Group, task: &DeclaredTask, settings: &Settings) -> Result<(), Error> {
    let (own, pattern) = (&task.fetching, &group.pattern);
    let has_cursor = pattern.slots().any(|slot| slot == Slot::Page);
    let needs = [
        (own.stale.is_some() && !own.caches(), "stale=", "cache= or cache_for="),
        (own.cache_key.is_some() && !own.shares(), "cache_key=", "cache=, cache_for= or coalesce"),
        (own.split.is_some() && own.chunk.is_none(), "split=", "chunk="),
        (own.chunk.is_some() && !matches!(task.kind, DeclaredKind::Map(_)), "chunk=", "fanout_map"),
        (
            own.chunk.is_some() && !pattern.slots().any(|it| it == Slot::Item),
            "chunk=",
            "$fanout_item in the request",
        ),
        (own.max_pages.is_some() && own.next.is_none(), "max_pages=", "next="),
        (matches!(own.next, Some(Some(_))) && !has_cursor, "next=", "$fanout_page in the request"),
    ];
    if let Some((_, parameter, other)) = needs.into_iter().find(|it| it.0) {
        return Err(Error::ParameterNeeds(parameter, other));
    }
    if own.chunk.is_some() {
        check_chunk(group, task)?;
    }

    let Some(parameter) = own.indirect() else { return Ok(()) };
    let is_grpc = pattern.target.may_be(Scheme::is_grpc)
        || task.allowed.iter().any(|it| it.origin.scheme.is_grpc());
    let asks_for_coding = pattern.envelope.names("accept-encoding") && settings.format == Name::Raw;
    let is_scrape = settings.format == Name::Prometheus && !task.hidden;
    let is_each = task.kind == DeclaredKind::Each;
    let conflicts = [
        (settings.persists, parameter, "fanout_stragglers persist"),
        (is_grpc, parameter, "a gRPC target"),
        (asks_for_coding, parameter, "fanout_format raw and an Accept-Encoding header"),
        (own.split.is_some() && own.next.is_some(), "split=", "next="),
        (own.split.is_some() && is_scrape, "split=", "fanout_format prometheus"),
        (own.next.is_some() && is_scrape, "next=", "fanout_format prometheus"),
        (
            own.follows_links() && is_each && !task.allowed.is_empty(),
            "next=link",
            "allow= in fanout_each",
        ),
    ];
    conflicts
        .into_iter()
        .find(|it| it.0)
        .map_or(Ok(()), |(_, own, other)| Err(Error::ParameterWith(own, other)))
}

/// One request has one server and one method. It has no one item either, and so none of its fields.
fn check_chunk(Group { pattern, handling, .. }: &Group, task: &DeclaredTask) -> Result<(), Error> {
    let Pattern { target, method, hash, envelope, .. } = pattern;
    let tls = envelope.tls.iter().map(|tls| &tls.name);
    let mut slots = method.iter().chain(hash).chain(tls).flat_map(Template::slots);
    let in_origin = match target {
        Destination::Written(target) => target.origin_slots().any(Slot::is_of_item),
        Destination::Allowed(slot, _) => slot.is_of_item(),
    };
    if in_origin || slots.any(Slot::is_of_item) {
        return Err(Error::ParameterWith(
            "chunk=",
            "an item in the host, method=, hash= or ssl_name=",
        ));
    }

    let fetching = handling.fetching.iter();
    let of_items = handling.calls().filter(|_| task.fetching.split.is_none());
    let calls = fetching.clone().flat_map(|it| &it.split).map(|it| &it.call).chain(of_items);
    let keys = fetching.flat_map(|it| &it.sharing).flat_map(|it| &it.key).flat_map(Template::slots);
    match pattern
        .slots()
        .chain(keys)
        .chain(calls.flat_map(Call::slots))
        .any(|it| matches!(it, Slot::Field(_)))
    {
        true => Err(Error::ParameterWith("chunk=", "a fanout_set value from $fanout_item")),
        false => Ok(()),
    }
}
