//! What `$1` stands for in the items that depend on item 1.

use super::bounds::{has_scheme, on_host};
use crate::proto::Headers;
use crate::request::prepared::Request;
use crate::request::target::without_query;

#[derive(Debug, Default)]
pub struct Entity {
    /// The response's `Location`, made absolute.
    location: Option<String>,
    pub etag: Option<Vec<u8>>,
}

impl Entity {
    pub fn new(request: &Request, response: &Headers) -> Self {
        let (uri, mut sent) = request.head();
        let host = sent.find(|header| header.is("host")).map_or(&[][..], |header| header.value());
        let (origin, uri) = (request.origin.to_string(), String::from_utf8_lossy(uri));

        Self {
            location: response.get("location").map(|it| resolve(&it.text(), &origin, host, &uri)),
            etag: response.get("etag").map(|header| header.value().into()),
        }
    }

    /// Returns the entity's URL followed by `rest`, which is `/Orders` in `$1/Orders`.
    pub fn url(&self, rest: &str) -> Option<String> {
        let location = self.location.as_deref()?;
        let (path, query) = location.split_at(without_query(location).len());
        let path = if rest.starts_with('/') { path.trim_end_matches('/') } else { path };
        Some([path, rest, if rest.contains('?') { "" } else { query }].concat())
    }
}

/// Resolves `location` (RFC 3986, section 5.2) for a request sent to `origin` under the name `host`.
/// A dot segment that does not come first is left for `Bounds` to refuse.
fn resolve(location: &str, origin: &str, host: &[u8], uri: &str) -> String {
    let mut location = location.split('#').next().unwrap_or_default();

    if location.starts_with("//") {
        let scheme = origin.split(':').next().unwrap_or_default();
        return resolve(&format!("{scheme}:{location}"), origin, host, uri);
    }
    if has_scheme(location) {
        return on_host(location, host).map_or(location.into(), |uri| [origin, uri].concat());
    }

    let path = without_query(uri);
    match location.bytes().next() {
        Some(b'/') => return [origin, location].concat(),
        None | Some(b'?') => return [origin, path, location].concat(),
        Some(_) => {}
    }

    let mut folder = parent(path);
    while let Some((dots @ ("." | ".."), rest)) = location.split_once('/') {
        (folder, location) = (if dots == ".." { parent(folder) } else { folder }, rest);
    }
    [origin, folder, "/", location].concat()
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').unwrap_or_default().0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_relative_to_its_request() {
        for (location, expected) in [
            ("C(1)", "http://api/a/b/C(1)"),
            ("./../C(1)#x", "http://api/a/C(1)"),
            ("../../../../C", "http://api/C"),
            ("/C?x=../y", "http://api/C?x=../y"),
            ("?x", "http://api/a/b/c?x"),
            ("https://Public:443/C", "http://api/C"),
            ("//public/C", "http://api/C"),
            ("//other/C", "http://other/C"),
            ("http://public:81/C", "http://public:81/C"),
        ] {
            assert_eq!(resolve(location, "http://api", b"public", "/a/b/c?q=/"), expected);
        }
    }

    #[test]
    fn the_rest_of_a_url_goes_before_the_query() {
        for (location, rest, expected) in [
            ("http://a/b/", "", "http://a/b/"),
            ("http://a/b/", "/c", "http://a/b/c"),
            ("http://a/b?v=1", "/c", "http://a/b/c?v=1"),
            ("http://a/b?v=1", "?v=2", "http://a/b?v=2"),
        ] {
            let entity = Entity { location: Some(location.into()), etag: None };
            assert_eq!(entity.url(rest).unwrap(), expected);
        }
    }
}
