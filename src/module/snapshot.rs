//! Copies out of a request what its job will need, and no more.

use std::time::Duration;

use http::Method;

use crate::location::{Group, Location, RequestPart, Tasks};
use crate::memory::Buffer;
use crate::nginx::Error;
use crate::nginx::conf::VariableId;
use crate::nginx::request::{BodyPart, ClientRequest};
use crate::proto::{FieldList, Header, grpc};
use crate::request::headers::{self, FANOUT_DEPTH};
use crate::request::{self, Part, Scheme, Snapshot, Spelling, UriParts, is_purge};
use crate::source::Refusal;

pub fn take(
    request: &ClientRequest,
    location: &Location,
    variables: &[VariableId],
) -> Result<Snapshot, Refusal> {
    let mut snapshot = Snapshot {
        depth: depth(request, location.settings.max_depth)?,
        variables: evaluate(request, variables),
        uri: request.uri(),
        is_check: !request.is_main() && request.wants_only_head(),
        ..Snapshot::default()
    };

    let reads_body = match &location.tasks {
        Tasks::Directives(list) => {
            list.from_request.iter().any(|it| it.0 == RequestPart::Body)
                || location.body_variable.is_some()
        }
        Tasks::Batch(_) => true,
    };
    if reads_body {
        take_codings(request, &mut snapshot);
    }
    // Only a batch and a purge use the client's name for this server.
    let sets_method = |group: &Group| group.pattern.method.is_some();
    let is_batch = matches!(location.tasks, Tasks::Batch(_));
    if is_batch || is_purge(request.method()) || location.tasks.groups().iter().any(sets_method) {
        snapshot.host = header(request, "host").unwrap_or_else(|| request.authority()).into();
    }

    if let Tasks::Directives(list) = &location.tasks {
        if list.groups.iter().any(|group| group.pattern.target.may_be(Scheme::is_grpc)) {
            snapshot.is_grpc = header(request, "content-type").is_some_and(grpc::is_content_type);
            snapshot.wants_grpc = snapshot.is_grpc && request.is_main();
            // Tasks that may detach outlive their client, so the client's timeout does not apply.
            let detaches = location.settings.detaches();
            snapshot.timeout = grpc_timeout(request)?.filter(|_| !detaches);
        }
        if !list.groups.iter().any(|group| group.pattern.forward) {
            if reads_body {
                take_body(request, &mut snapshot)?;
            }
            if is_purge(request.method()) {
                take_method(request, &mut snapshot)?;
            }
            return Ok(snapshot);
        }
    }

    take_method(request, &mut snapshot)?;
    let check = |(name, value)| Header::new(name, value).map_err(|_| Refusal::Header(name.into()));
    let mut all = FieldList::new();
    for header in request.headers() {
        all.push(check(header)?);
    }
    take_body(request, &mut snapshot)?;

    if let Tasks::Batch(_) = location.tasks {
        snapshot.headers = all.into_iter().filter(|&it| headers::is_credential(it)).collect();
        snapshot.remote_address = request.remote_address().into();
    } else {
        let verbatim = location.needs.verbatim;
        snapshot.headers = headers::forwarded(&all, &snapshot.method, verbatim);
    }
    Ok(snapshot)
}

pub fn evaluate(request: &ClientRequest, variables: &[VariableId]) -> Vec<request::Variable> {
    if variables.is_empty() {
        return Vec::new();
    }
    let [request_uri, uri, args] = {
        let r = request.raw();
        [r.unparsed_uri, r.uri, r.args]
    };
    let sources = UriParts {
        request_uri: request_uri.as_bytes(),
        uri: uri.as_bytes(),
        args: args.as_bytes(),
    };
    let mut values = vec![request::Variable::default(); variables.len()];

    // Captures are read first, because a `map` with a regular expression replaces them.
    for captures in [true, false] {
        for (value, &variable) in values.iter_mut().zip(variables) {
            if matches!(variable, VariableId::Capture(_)) == captures {
                *value = match (variable, request.evaluate(variable)) {
                    (_, None) => continue,
                    (VariableId::Header(_), Some(text)) => {
                        request::Variable::new(text, Spelling::Header)
                    }
                    (_, Some(text)) => sources.variable(text),
                };
            }
        }
    }
    values
}

fn header<'a>(request: &'a ClientRequest, name: &str) -> Option<&'a [u8]> {
    request.headers().find(|(own, _)| own.eq_ignore_ascii_case(name.as_ref())).map(|it| it.1)
}

/// Returns what is left of the client's `grpc-timeout`, now that the body has been read.
fn grpc_timeout(request: &ClientRequest) -> Result<Option<Duration>, Refusal> {
    let Some(text) = header(request, grpc::TIMEOUT) else { return Ok(None) };
    let timeout = grpc::parse_timeout(text).ok_or_else(|| Refusal::Header(grpc::TIMEOUT.into()))?;
    Ok(Some(timeout.saturating_sub(request.age())))
}

fn take_method(request: &ClientRequest, snapshot: &mut Snapshot) -> Result<(), Refusal> {
    snapshot.method = Method::from_bytes(request.method()).map_err(|_| Refusal::Method)?;
    Ok(())
}

fn take_body(request: &ClientRequest, snapshot: &mut Snapshot) -> Result<(), Refusal> {
    if request.lost_body() {
        return Err(Refusal::internal(Error::LostBody));
    }
    // nginx may have a part for each read, and small parts do not make a small body.
    let mut size = 0;
    let own = |part: Result<_, Error>| match part.map_err(Refusal::internal)? {
        BodyPart::Memory(bytes) => {
            let mut copy = Buffer::default();
            size += bytes.len();
            copy.reserve_among(bytes.len(), size)?;
            copy.extend(bytes)?;
            Ok(Part::Memory(copy.freeze()))
        }
        BodyPart::File(file, range) => Ok(Part::File(file.into(), range)),
    };
    let mut parts = request.body().peekable();
    if parts.peek().is_some() {
        snapshot.body = parts.map(own).collect::<Result<_, Refusal>>()?;
    }

    Ok(())
}

/// Takes what a job needs to decode the body.
fn take_codings(request: &ClientRequest, snapshot: &mut Snapshot) {
    let codings = request.headers().filter(|it| it.0.eq_ignore_ascii_case(b"content-encoding"));
    snapshot.codings = codings.flat_map(|(name, value)| Header::new(name, value)).collect();
    snapshot.max_body = request.max_body();
}

/// Returns how many fan-outs the request has passed through.
fn depth(request: &ClientRequest, limit: usize) -> Result<usize, Refusal> {
    let mut depth = 0;
    let is_depth = |name: &[u8]| name.eq_ignore_ascii_case(FANOUT_DEPTH.as_ref());
    for (_, value) in request.headers().filter(|(name, _)| is_depth(name)) {
        if value.is_empty() || !value.iter().all(u8::is_ascii_digit) {
            return Err(Refusal::Depth);
        }
        depth = depth.max(String::from_utf8_lossy(value).parse().unwrap_or(usize::MAX));
    }
    if depth < limit { Ok(depth) } else { Err(Refusal::Loop(limit)) }
}
