//! Which headers may pass from one message to another.

use std::collections::HashSet;

use http::Method;
use http::header::{self, HeaderName, HeaderValue};

use crate::engine::Headers;

pub const FANOUT_DEPTH: HeaderName = HeaderName::from_static("fanout-depth");
const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// Headers that only the module writes.
pub fn is_reserved(name: &str) -> bool {
    matches!(name, "content-length" | "transfer-encoding" | "fanout-depth")
}

fn is_hop_by_hop(name: &str) -> bool {
    matches!(name, "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade")
        || matches!(name, "proxy-authenticate" | "proxy-authorization" | "proxy-connection")
}

/// Headers of a client's request that never hold for a task.
fn is_personal(name: &str) -> bool {
    is_reserved(name) || matches!(name, "host" | "expect" | "accept-encoding")
}

/// All but the hop-by-hop headers and those that `Connection` names.
pub(super) fn end_to_end<'a>(
    headers: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) -> impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)> {
    let headers: Vec<_> = headers.collect();
    let named: HashSet<HeaderName> = (headers.iter())
        .filter(|(name, _)| *name == header::CONNECTION)
        .flat_map(|(_, value)| value.as_bytes().split(|&byte| byte == b','))
        .filter_map(|token| HeaderName::from_bytes(token.trim_ascii()).ok())
        .collect();
    headers
        .into_iter()
        .filter(move |(name, _)| !is_hop_by_hop(name.as_str()) && !named.contains(*name))
}

fn filter(headers: &Headers, keep: impl Fn(&str) -> bool) -> Headers {
    end_to_end(headers.iter().map(|(name, value)| (name, value)))
        .filter(|(name, _)| keep(name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// What `forward` repeats. Ranges and a read's conditions are about the answer that the client
/// gets, so they go along only if that is a server's own response, `verbatim`.
pub fn forwarded(headers: &Headers, method: &Method, verbatim: bool) -> Headers {
    let reads = matches!(*method, Method::GET | Method::HEAD);
    filter(headers, |name| match name {
        "range" | "if-range" => verbatim,
        "if-match" | "if-none-match" | "if-modified-since" | "if-unmodified-since" => {
            verbatim || !reads
        }
        _ => !is_personal(name),
    })
}

pub fn is_credential(name: &HeaderName) -> bool {
    name == header::AUTHORIZATION || name == header::COOKIE
}

/// The headers of a batch item: its own, less any that would speak for the gateway, then the
/// caller's `credentials` and address.
pub fn batched(
    own: &Headers,
    credentials: &[(HeaderName, HeaderValue)],
    caller: &HeaderValue,
    is_configured: impl Fn(&str) -> bool,
) -> Headers {
    let mut headers = filter(own, |name| {
        // CGI and its heirs read "_" and "-" alike.
        let name = &name.replace('_', "-");
        let speaks_for_gateway = name.starts_with("x-forwarded-")
            || matches!(&**name, "forwarded" | "x-real-ip" | "x-original-url" | "x-rewrite-url");
        let overridden = credentials.iter().any(|(credential, _)| credential == &**name);
        !(speaks_for_gateway || overridden || is_personal(name) || is_configured(name))
    });
    headers.extend_from_slice(credentials);
    headers.extend([X_FORWARDED_FOR, X_REAL_IP].map(|name| (name, caller.clone())));
    headers
}
