//! Where the URLs of a batch may lead.

use std::rc::Rc;

use crate::request::error::{UrlError, quote};
use crate::request::origin::Origin;
use crate::request::prefix::{self, Prefix, request_target};
use crate::request::snapshot::Snapshot;
use crate::request::target::{self, without_query};
use crate::response::{Cause, Failure};

/// Settles the points on which the clients of OData and of Microsoft Graph disagree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// Bodies are read as in OData, and URLs as in Graph.
    #[default]
    Mixed,
    /// Every body that is not JSON is standard base64, text too.
    Graph,
    /// A URL that starts with `/` is a path on the host.
    OData,
}

#[derive(Clone, Debug)]
pub struct Bounds {
    pub base: Prefix,
    pub allowed: Vec<Prefix>,
    pub dialect: Dialect,
}

#[derive(Debug)]
pub struct Placed {
    /// This is always one of `Bounds::origins`, however the client spelled it.
    pub origin: Rc<Origin>,
    pub path: String,
    /// Whether it lies under BASE, and so may be given the caller's credentials.
    pub at_base: bool,
}

impl Bounds {
    pub fn origins(&self) -> impl Iterator<Item = &Rc<Origin>> {
        std::iter::once(&self.base).chain(&self.allowed).map(|prefix| &prefix.origin)
    }

    /// Returns the origin that `url` leads to, or else the origin of BASE.
    pub fn origin_of(&self, url: &str) -> Rc<Origin> {
        let placed = has_scheme(url).then(|| self.absolute(url).ok()).flatten();
        placed.map_or_else(|| self.base.origin.clone(), |placed| placed.origin)
    }

    /// Resolves a URL that the client of `snapshot` wrote.
    pub fn place(&self, url: &str, snapshot: &Snapshot) -> Result<Placed, Failure> {
        let placed = if has_scheme(url) {
            self.absolute(url).or_else(|cause| self.on_gateway(url, snapshot).unwrap_or(Err(cause)))
        } else if self.dialect == Dialect::OData && url.starts_with('/') && !url.starts_with("//") {
            self.under_base(url)
        } else {
            self.relative(url)
        };
        placed.map_err(|cause| forbidden(url, cause))
    }

    /// Resolves an absolute URL from a server. Unlike a client, a server may name BASE's own origin.
    pub fn follow(&self, url: &str, snapshot: &Snapshot) -> Result<Placed, UrlError> {
        match target::split(url) {
            Ok((origin, uri)) if origin == *self.base.origin => self.under_base(uri),
            _ => self.on_gateway(url, snapshot).unwrap_or(Err(UrlError::Outside)),
        }
        .or_else(|_| self.absolute(url))
    }

    /// Returns `None` unless `url` names the host that the batch was posted to.
    fn on_gateway(&self, url: &str, snapshot: &Snapshot) -> Option<Result<Placed, UrlError>> {
        let (uri, posted) = (on_host(url, &snapshot.host)?, String::from_utf8_lossy(&snapshot.uri));
        let under_base = self.under_base(uri);

        // To its client, the folder of the batch is the root of the service, so it stands for BASE.
        // Where the URL lies under both, the longer one is meant.
        let (root, _) = without_query(&posted).rsplit_once('/').unwrap_or_default();
        let is_meant = under_base.is_err() || root.len() > self.base.path.len();
        Some(match uri.strip_prefix(root) {
            Some(rest) if is_meant && !root.is_empty() && rest.starts_with('/') => {
                self.relative(rest)
            }
            _ => under_base,
        })
    }

    fn under_base(&self, uri: &str) -> Result<Placed, UrlError> {
        let (origin, path) = (self.base.origin.clone(), request_target("", uri)?);
        let is_under = self.base.covers(&origin, &path);
        is_under.then_some(Placed { origin, path, at_base: true }).ok_or(UrlError::Outside)
    }

    fn relative(&self, url: &str) -> Result<Placed, UrlError> {
        if url.starts_with("//") {
            return Err(UrlError::NoScheme);
        }

        let path = if url.is_empty() || url.starts_with('?') {
            request_target(&self.base.path, url)?
        } else {
            let folder = self.base.path.strip_suffix('/').unwrap_or(&self.base.path);
            request_target(&[folder, "/"].concat(), url.strip_prefix('/').unwrap_or(url))?
        };
        Ok(Placed { origin: self.base.origin.clone(), path, at_base: true })
    }

    fn absolute(&self, url: &str) -> Result<Placed, UrlError> {
        let (origin, path) = prefix::place(&self.allowed, url)?;
        Ok(Placed { at_base: self.base.covers(&origin, &path), origin, path })
    }
}

pub(super) fn forbidden(url: &str, cause: UrlError) -> Failure {
    let url = quote(without_query(url));
    let public = format!("the url is forbidden: {cause}");
    Failure::redacted(Cause::Forbidden, format!("url {url} is forbidden: {cause}"), Some(public))
}

/// The URI of an absolute URL, if a request for it would have this `Host`. Either scheme will do,
/// since TLS may end at a proxy in front.
pub(super) fn on_host<'a>(url: &'a str, host: &[u8]) -> Option<&'a str> {
    let (origin, uri) = target::split(url).ok().filter(|(origin, _)| !origin.scheme.is_grpc())?;
    (Origin::parse(origin.scheme, host).ok()? == origin).then_some(uri)
}

pub(super) fn has_scheme(url: &str) -> bool {
    let end = url.bytes().position(|byte| matches!(byte, b'/' | b'?'));
    end.is_some_and(|end| url[..end].ends_with(':') && url[end..].starts_with("//"))
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode_str;

    use super::*;
    use crate::fixtures::*;

    fn bounds(base: &str, allowed: &[&str]) -> Bounds {
        let prefix = |url: &&str| Prefix::parse(url).unwrap();
        let allowed = allowed.iter().map(prefix).collect();
        Bounds { base: prefix(&base), allowed, dialect: Dialect::Mixed }
    }

    fn posted_to(uri: &str) -> Snapshot {
        Snapshot { host: "gateway".into(), uri: uri.into(), ..Snapshot::default() }
    }

    fn example() -> Bounds {
        bounds("http://api/v1", &["https://files/pub/", "http://api/v1/open", "http://api/v2"])
    }

    fn place(bounds: &Bounds, url: &str) -> (String, bool) {
        let placed = bounds.place(url, &posted_to("/")).unwrap();
        assert!(bounds.origins().any(|origin| Rc::ptr_eq(origin, &placed.origin)));
        (format!("{}{}", placed.origin, placed.path), placed.at_base)
    }

    #[test]
    fn a_relative_url_is_appended_to_base() {
        for (base, url, expected) in [
            ("http://api/v1", "me", "http://api/v1/me"),
            ("http://api/v1/", "/me", "http://api/v1/me"),
            ("http://api", "me", "http://api/me"),
            ("http://api", "@other/", "http://api/@other/"),
            ("http://api/v1", "?a", "http://api/v1?a"),
            ("http://api/v1/", "", "http://api/v1/"),
            ("http://unix:/s:/v1", "/me", "http://unix:/s:/v1/me"),
            ("http://api", "root:/a..b:/.c", "http://api/root:/a..b:/.c"),
            ("http://api", "u?next=http://x/../\\", "http://api/u?next=http://x/../\\"),
            ("http://api", "u?$filter=a eq 'é'", "http://api/u?$filter=a%20eq%20'%C3%A9'"),
            ("http://api", "5%/%4/%zz%25?a=100%", "http://api/5%25/%254/%25zz%25?a=100%25"),
            ("http://api/a b", "x#EXT#%41\r\n", "http://api/a%20b/x%23EXT%23%41%0D%0A"),
        ] {
            assert_eq!(place(&bounds(base, &[]), url), (expected.into(), true));
        }
    }

    #[test]
    fn an_absolute_url_is_compared_after_parsing() {
        for (url, expected, at_base) in [
            ("HTTPS://Files:443/pub/a?b", "https://files/pub/a?b", false),
            ("http://api/v2?a", "http://api/v2?a", false),
            ("http://api/v1/open/a", "http://api/v1/open/a", true),
        ] {
            assert_eq!(place(&example(), url), (expected.into(), at_base));
        }
    }

    #[test]
    fn a_url_on_the_gateway_leads_under_base() {
        for (base, posted, url, expected) in [
            ("http://api/v1", "/batch", "https://Gateway:443/v1/a?b", Some("/v1/a?b")),
            ("http://api/v1", "/v1/$batch", "http://gateway/v1", Some("/v1")),
            ("http://api/v1", "/beta/$batch?a/b", "http://gateway/beta/a", Some("/v1/a")),
            ("http://api", "/beta/$batch", "http://gateway/beta/a", Some("/a")),
            ("http://api/a/v1", "/a/$batch", "http://gateway/a/v1/b", Some("/a/v1/b")),
            ("http://api/v1", "/batch", "http://gateway/admin", None),
            ("http://api/v1", "/beta/$batch", "http://gateway/betas/a", None),
            ("http://api/v1", "/beta/$batch", "http://gateway/beta/../a", None),
            ("http://api/v1", "/batch", "http://gateway:81/v1/a", None),
            ("http://api/v1", "/batch", "grpc://gateway/v1/a", None),
        ] {
            let placed = bounds(base, &[]).place(url, &posted_to(posted)).ok();
            assert_eq!(placed.as_ref().map(|placed| &*placed.path), expected, "{url}");
        }
    }

    #[test]
    fn a_url_that_leaves_its_prefix_is_forbidden() {
        let urls = r"
            .. /../a a/%2e%2E/.. ..%2fa ..;x/a ..%5ca \a //files/pub/ ftp://files/pub/
            http://files/pub/ https://files:444/pub/ https://files/pub https://files/public/
            https://files/pub/../a https://files/pub%2Fa https://files.other/pub/
            https://files@other/pub/ https://other@files/pub/ https://other\@files/pub/
            https://files?/pub/ http://api/v22 http://api/v2;a http://api/v1/me http://unix:/s:/v2";

        for url in urls.split_whitespace() {
            let failure = example().place(url, &posted_to("/")).unwrap_err();
            assert_eq!(failure.cause, Cause::Forbidden, "{url}");
            assert!(url.contains("v1") || !failure.message().contains("v1"), "{failure}");
        }
    }

    #[test]
    fn a_prefix_is_a_literal_url() {
        for url in ["/v1", "http://", "http://$host/", "http://a/?b", "http://a/..", "http://u@a"] {
            assert!(Prefix::parse(url).unwrap_err().to_string().contains(url));
        }
    }

    /// The path as the most lenient of servers would read it.
    fn resolve(path: &str) -> String {
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        let mut segments = Vec::new();
        for segment in decoded.split(['/', '\\']) {
            match segment.split(';').next() {
                Some("" | ".") => {}
                Some("..") => drop(segments.pop()),
                _ => segments.push(segment),
            }
        }
        segments.iter().flat_map(|segment| ["/", segment]).chain(["/"]).collect()
    }

    #[test]
    fn no_accepted_url_leaves_its_prefix() {
        let starts = [
            "",
            "/",
            "/v1/",
            "https://files",
            "https://files/pub/",
            "http://api/v2",
            "http://",
            "http://api/v1/",
            "http://gateway/v1",
            "http://gateway/x/",
        ];
        let pieces = [
            "/", "/", "..", ".", "%2e", "%2E", "%2f", "%5C", "\\", "%", "2e", ";", "?", "#", "@",
            ":", "://", " ", "\r\n", "\0", "é", "{", "|", "api", "files", "pub", "v1", "v2",
        ];
        let (mut bounds, snapshot, mut accepted) = (example(), posted_to("/x/$batch"), 0);

        for_seeds(30_000, |rng| {
            let url = format!("{}{}", pick(rng, &starts), splice(rng, &pieces, 6));
            bounds.dialect = if rng.bool() { Dialect::Mixed } else { Dialect::OData };
            let placed = match rng.u8(..4) {
                0 => bounds.follow(&url, &snapshot).ok(),
                _ => bounds.place(&url, &snapshot).ok(),
            };
            let Some(placed) = placed else { return };
            accepted += 1;

            let reached = format!("{}{}", placed.origin, resolve(without_query(&placed.path)));
            let under = |prefix| reached.starts_with(prefix);
            assert_eq!(placed.at_base, under("http://api/v1/"), "{url}");
            assert!(placed.at_base || under("http://api/v2/") || under("https://files/pub/"));
            assert!(placed.path.bytes().all(|byte| byte.is_ascii_graphic()), "{url}");
        });
        assert!(accepted > 5000);
    }
}
