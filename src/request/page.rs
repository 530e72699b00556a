//! Which page of a list a request asks for, and how a `Link` header names the next one (RFC 8288).

use std::rc::Rc;

use super::error::{Error, UrlError};
use super::origin::Origin;
use super::prefix::{self, Prefix};
use super::prepared::Request;
use super::target::{self, without_query};
use crate::json::Picked;
use crate::proto::Headers;

/// Any page but the first.
#[derive(Clone)]
pub enum Page {
    /// The value of `$fanout_page`.
    Cursor(Picked),
    /// An origin, and an escaped path and query.
    Link(Rc<Origin>, Vec<u8>),
}

impl Page {
    pub fn cursor(&self) -> Option<&Picked> {
        if let Self::Cursor(cursor) = self { Some(cursor) } else { None }
    }

    /// Returns the page that `headers` name as the one after that of `request`. It is on the `home`
    /// origin, which is that of the first page, or under one of the `allowed` prefixes.
    pub fn linked(
        headers: &Headers,
        request: &Request,
        home: &Rc<Origin>,
        allowed: &[Prefix],
    ) -> Result<Option<Self>, Error> {
        let mut lines = headers.iter().filter(|header| header.is("link"));
        let Some(link) = lines.find_map(|line| next_link(&line.text()).transpose()) else {
            return Ok(None);
        };
        let link = link.map_err(|_| Error::Link)?;
        let (origin, uri) = place(&resolve(&link, request), request, home, allowed)
            .map_err(|cause| Error::Forbidden(without_query(&link).into(), cause))?;
        Ok(Some(Self::Link(origin, uri.into())))
    }
}

struct Malformed;

/// Returns the target of the first link in `text` whose relations include `next`.
fn next_link(text: &str) -> Result<Option<String>, Malformed> {
    let mut rest = text;
    loop {
        rest = rest.trim_start_matches([' ', '\t', ',']);
        if rest.is_empty() {
            return Ok(None);
        }
        let target;
        (target, rest) =
            rest.strip_prefix('<').and_then(|it| it.split_once('>')).ok_or(Malformed)?;

        // Only the first `rel` counts. A link with an `anchor` is about another page.
        let (mut relations, mut has_anchor) = (None, false);
        while let Some(parameter) = rest.trim_ascii_start().strip_prefix(';') {
            let (name, mut value);
            (name, rest) =
                parameter.split_at(parameter.find(['=', ';', ',']).unwrap_or(parameter.len()));
            value = "";
            if let Some(text) = rest.strip_prefix('=') {
                (value, rest) = split_value(text.trim_ascii_start())?;
            }
            has_anchor |= name.trim().eq_ignore_ascii_case("anchor");
            relations = relations.or(name.trim().eq_ignore_ascii_case("rel").then_some(value));
        }
        let mut relations = relations.unwrap_or_default().split_ascii_whitespace();
        if !has_anchor && relations.any(|it| it.eq_ignore_ascii_case("next")) {
            return Ok(Some(target.trim().into()));
        }
    }
}

/// Splits off the value of a parameter, without its quotes.
fn split_value(text: &str) -> Result<(&str, &str), Malformed> {
    let Some(quoted) = text.strip_prefix('"') else {
        return Ok(text.split_at(text.find([';', ',']).unwrap_or(text.len())));
    };
    let mut is_escaped = false;
    let end = quoted.find(|character| {
        let closes = character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        closes
    });
    end.map(|end| (&quoted[..end], &quoted[end + 1..])).ok_or(Malformed)
}

/// Makes an absolute URL of a reference from the page of `request` (RFC 3986, section 5.2), but leaves its
/// dot segments to be refused.
fn resolve(link: &str, request: &Request) -> String {
    let (link, origin) = (link.split('#').next().unwrap_or_default(), &request.origin);
    let uri = String::from_utf8_lossy(request.head().0);
    let path = without_query(&uri);
    match link.as_bytes() {
        _ if link.split(['/', '?']).next().is_some_and(|first| first.contains(':')) => link.into(),
        [] => format!("{origin}{uri}"),
        [b'/', b'/', ..] => format!("{}:{link}", origin.scheme.name()),
        [b'/', ..] => format!("{origin}{link}"),
        [b'?', ..] => format!("{origin}{path}{link}"),
        _ => format!("{origin}{}{link}", path.trim_end_matches(|character| character != '/')),
    }
}

/// Returns the origin and the request target of a `url` that may be followed.
fn place(
    url: &str,
    request: &Request,
    home: &Rc<Origin>,
    allowed: &[Prefix],
) -> Result<(Rc<Origin>, String), UrlError> {
    let (origin, uri) = target::split(url).map_err(|_| UrlError::Outside)?;
    // A server builds its links from the `Host` that it gets, whatever its address is.
    let host = request.head().1.find(|it| it.is("host")).filter(|_| request.origin == *home);
    let is_host = host.is_some_and(|it| {
        Origin::parse(origin.scheme, it.value()).is_ok_and(|host| host == origin)
    });
    match origin == **home || is_host {
        true => Ok((home.clone(), prefix::request_target("", uri)?)),
        false => prefix::place(allowed, url),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{awkward, for_seeds, headers};
    use crate::proto::Protocol;
    use crate::request::{Draft, Scheme};

    fn next(link: &str) -> Result<Option<String>, Error> {
        next_after("http://api/v1/items?page=1", link)
    }

    fn next_after(url: &str, link: &str) -> Result<Option<String>, Error> {
        let ((origin, uri), home) =
            (target::split(url).unwrap(), Origin::parse(Scheme::Http, b"api").unwrap());
        let draft = Draft {
            method: http::Method::GET,
            origin: origin.into(),
            path: uri.into(),
            headers: headers([("Host", "api.example")]),
            body: Default::default(),
        };
        let request = Request::new(draft, None, Protocol::Http1, None, 0);
        let allowed = [Prefix::parse("https://more.example/pages/").unwrap()];
        Ok(Page::linked(&headers([("Link", link)]), &request, &home.into(), &allowed)?.map(
            |page| match page {
                Page::Link(origin, uri) => format!("{origin}{}", uri.escape_ascii()),
                Page::Cursor(_) => unreachable!(),
            },
        ))
    }

    #[test]
    fn the_next_link_is_found_and_resolved() {
        for (link, expected) in [
            ("<?page=2>; rel=next", "http://api/v1/items?page=2"),
            ("<more?a=1,2;3#top> ; REL = \"last Next\"", "http://api/v1/more?a=1,2;3"),
            ("</1>; rel=prev, </3>;title=\"a\\\", <b>; rel=prev\";rel=next", "http://api/3"),
            (
                "</1>; rel=next; anchor=\"#a\", </2>; rel=prev; rel=next, </3>; x; rel=next",
                "http://api/3",
            ),
            ("<http://API:80/a b>; rel=next", "http://api/a%20b"),
            ("<https://api.example/v2>; rel=next", "http://api/v2"),
            ("<//api.example?x>; rel=next", "http://api/?x"),
            ("<https://more.example/pages/2>; rel=next", "https://more.example/pages/2"),
        ] {
            assert_eq!(next(link), Ok(Some(expected.into())), "{link}");
        }
        assert_eq!(next("</1>; rel=\"nextish\", </2>; title=next"), Ok(None));
    }

    #[test]
    fn a_link_that_cannot_be_followed_is_an_error() {
        for target in [
            "http://other/",
            "http://api:81/",
            "https://api/",
            "//other/",
            "http://api@other/",
            "http://unix:/tmp/socket:/",
            "https://more.example/other",
            "https://more.example/pages/../other",
            "../admin",
            "/\\other",
            "file:/etc/passwd",
        ] {
            assert!(
                matches!(next(&format!("<{target}>; rel=next")), Err(Error::Forbidden(..))),
                "{target}"
            );
        }
        for link in ["/2; rel=next", "</2; rel=next", "</1>; title=\"a, </2>; rel=next"] {
            assert_eq!(next(link), Err(Error::Link), "{link}");
        }
    }

    #[test]
    fn a_page_on_another_origin_leads_only_under_its_prefix_or_home() {
        let next =
            |target| next_after("https://more.example/pages/2", &format!("<{target}>; rel=next"));
        assert_eq!(next("3"), Ok(Some("https://more.example/pages/3".into())));
        assert_eq!(next("http://api/4"), Ok(Some("http://api/4".into())));
        assert!(next("/admin").is_err() && next("https://more.example/admin").is_err());
    }

    #[test]
    fn no_link_leads_to_another_origin() {
        for_seeds(3000, |rng| {
            let start = ["", "/", "//", "http://api", "https://more.example"][rng.usize(..5)];
            let text = awkward(rng).replace(char::is_control, "");
            if let Ok(Some(url)) = next(&format!("<{start}{text}>; rel=next")) {
                assert!(
                    ["http://api/", "https://more.example/pages/"]
                        .iter()
                        .any(|it| url.starts_with(it))
                );
            }
        });
    }
}
