//! What caches may do with an answer that is made from several responses: no more than with any one
//! of them (RFC 9111).

use std::borrow::Cow;

use foldhash::HashSet;

use crate::proto::cache_control::{
    self, NAME as CACHE_CONTROL, RESTRICTIONS, directive, elements, split,
};
use crate::proto::{Head, Header, Headers};
use crate::response::Response;

/// An answer has these directives of `Cache-Control`, and the restrictions, if any of its parts has.
const DUTIES: [&str; 3] = ["must-revalidate", "proxy-revalidate", "no-transform"];

/// A longer `Vary` becomes `*`, which no cache can match.
const MAX_VARY: usize = 1024;

/// Gives an answer the restrictions and the `Vary` of the `parts` that it was made from. Returns
/// whether any part has restricted it.
pub fn restrict<'a>(head: &mut Head, parts: impl Iterator<Item = &'a Response> + Clone) -> bool {
    if !parts.clone().any(|part| part.has_cache_rules || part.sets_cookie) {
        return false;
    }
    let headers = parts.clone().filter(|it| it.has_cache_rules).map(|part| &part.head.headers);
    let mut found =
        RESTRICTIONS.map(|name| headers.clone().any(|it| directive(it, name).is_some()));

    // A shared cache keeps no response that sets a cookie, but it cannot see a cookie we drop.
    found[0] |= parts.clone().any(|part| part.sets_cookie)
        && head.headers.get("set-cookie").is_none()
        && directive(&head.headers, "no-store").is_none();

    let is_restricted = found.contains(&true);
    if is_restricted {
        let added = RESTRICTIONS.iter().zip(found).filter(|it| it.1).map(|it| it.0.as_bytes());
        let is_overruled = |element: &[u8]| {
            let is = |name: &[u8]| split(element).0.eq_ignore_ascii_case(name);
            added.clone().any(is) || found[0] && (is(b"public") || is(b"s-maxage"))
        };
        let own = elements(&head.headers, CACHE_CONTROL).filter(|it| !is_overruled(it));
        let value = Vec::from_iter(added.clone().chain(own)).join(&b", "[..]);
        replace(head, CACHE_CONTROL, &value);
    }

    if headers.clone().any(|it| it.get("vary").is_some()) {
        let names = headers.flat_map(|it| elements(it, "vary"));
        let value = union(elements(&head.headers, "vary").chain(names.map(|it| it as &[u8])));
        replace(head, "Vary", &value);
    }
    is_restricted
}

/// Returns a `Cache-Control` that allows only what all `parts` allow, or no header if it would be
/// empty. `restrict` adds the restrictions.
pub fn strictest<'a>(parts: impl Iterator<Item = &'a Headers> + Clone) -> Headers {
    let has = |part: &Headers, name| directive(part, name).is_some();
    // The answer has no `Age`, so each lifetime is what is left of it.
    let seconds = |part: &Headers, name: &str| {
        let age = if name.ends_with("age") { cache_control::age(part) } else { 0 };
        Some(cache_control::seconds(part, name)?.saturating_sub(age))
    };
    let least = |name| parts.clone().filter_map(|part| seconds(part, name)).min();
    let for_shared = |part| seconds(part, "s-maxage").or(seconds(part, "max-age"));
    let is_in_all =
        |name| parts.clone().next().is_some() && parts.clone().all(|part| has(part, name));

    let mut all = Vec::<Cow<str>>::new();
    all.extend(is_in_all("public").then_some("public".into()));
    all.extend(least("max-age").map(|time| format!("max-age={time}").into()));
    let shared = least("s-maxage").and(parts.clone().filter_map(for_shared).min());
    all.extend(shared.map(|time| format!("s-maxage={time}").into()));
    for name in ["stale-while-revalidate", "stale-if-error"] {
        all.extend(
            least(name).filter(|_| is_in_all(name)).map(|time| format!("{name}={time}").into()),
        );
    }
    all.extend(
        DUTIES.into_iter().filter(|name| parts.clone().any(|it| has(it, name))).map(Cow::from),
    );
    all.extend(is_in_all("immutable").then_some("immutable".into()));

    let value = all.join(", ");
    let header = Header::new(CACHE_CONTROL.as_bytes(), value.as_bytes());
    header.into_iter().filter(|_| !all.is_empty()).collect()
}

/// Returns the earliest of these `Expires` headers. An invalid date counts as expired.
pub fn earliest<'a>(all: impl Iterator<Item = Header<'a>>) -> Headers {
    all.min_by_key(|header| httpdate::parse_http_date(&header.text()).ok()).into_iter().collect()
}

fn union<'a>(names: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let (mut value, mut seen) = (Vec::new(), HashSet::default());
    for name in names.filter(|name| seen.insert(name.to_ascii_lowercase())) {
        if name == b"*" || value.len() + name.len() > MAX_VARY {
            return b"*".into();
        }
        value.extend_from_slice(if value.is_empty() { b"" } else { b", " });
        value.extend_from_slice(name);
    }
    value
}

/// Replaces all lines of a header with one, because nginx's own cache reads only one line.
fn replace(head: &mut Head, name: &str, value: &[u8]) {
    head.headers.retain(|header| !header.is(name));
    head.headers
        .extend(Header::new(name.as_bytes(), value).into_iter().filter(|_| !value.is_empty()));
}
