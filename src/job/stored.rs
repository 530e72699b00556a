//! What a stored job says of its location and its requests. This JSON is a part of the spool's
//! format, so what an earlier release wrote must always be read.

use std::collections::BTreeMap;
use std::rc::Rc;

use http::Method;
use serde::{Deserialize, Serialize};

use crate::proto::{Header, Protocol, Tls};
use crate::request::headers::RESERVED;
use crate::request::{Draft, Origin, Payload, Request, Scheme};

/// Tells a location from the others, in any later configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocationId {
    /// Its server's first name.
    pub server: String,
    pub name: String,
    /// Its server's first address, and the locations around it.
    pub within: String,
}

/// What the tasks of a job have in common.
#[derive(Default, Serialize, Deserialize)]
pub struct Context {
    /// The `Idempotency-Key` of the first task.
    pub key: u128,
    pub depth: usize,
    /// Those of `fanout_bind` and of the conditions of `fanout_log`.
    pub variables: BTreeMap<String, String>,
    pub request_id: String,
    pub traceparent: String,
    pub tracestate: String,
}

/// A request, less its body.
#[derive(Serialize, Deserialize)]
pub struct Head {
    /// The name of its directive, or for one with none, the target.
    pub directive: String,
    pub hidden: bool,
    method: String,
    origin: String,
    uri: Latin1,
    headers: Vec<[Latin1; 2]>,
    http2: bool,
    hash: Option<u32>,
    tls_name: Option<String>,
    tls_identity: Option<[String; 2]>,
    /// The variables of `fanout_success_if` that have values, each with whether that is JSON. The
    /// values are the request's texts, after its body.
    pub arguments: Vec<(String, bool)>,
}

/// Any bytes, each as the character of its number.
#[derive(Serialize, Deserialize)]
struct Latin1(String);

impl LocationId {
    /// Which of `places` it is now. Where only one has its names, it may have moved.
    pub fn find<'a>(
        stored: &str,
        places: impl Iterator<Item = &'a Self> + Clone,
    ) -> Option<&'a Self> {
        let own: Self = serde_json::from_str(stored).ok()?;
        let mut alike = places.filter(|it| (&it.server, &it.name) == (&own.server, &own.name));
        let same = alike.clone().find(|it| **it == own);
        same.or_else(|| alike.next().filter(|first| alike.all(|it| it == *first)))
    }
}

impl Head {
    pub fn new(
        directive: &str,
        hidden: bool,
        request: &Request,
        arguments: Vec<(String, bool)>,
    ) -> Self {
        let (uri, headers) = request.head();
        let headers = headers.filter(|header| !header.is_any(RESERVED));
        Self {
            directive: directive.into(),
            hidden,
            method: request.method.to_string(),
            origin: request.origin.to_string(),
            uri: Latin1::new(uri),
            headers: headers.map(|it| [it.name(), it.value()].map(Latin1::new)).collect(),
            http2: request.protocol == Protocol::Http2,
            hash: request.hash,
            tls_name: request.tls.as_ref().map(|tls| tls.name.clone()),
            tls_identity: request.tls.as_ref().and_then(|tls| tls.identity.clone()),
            arguments,
        }
    }

    pub fn needs_tls(&self) -> bool {
        self.tls_name.is_some()
    }

    /// None if it is no request. `context` is that of `Tls`.
    pub fn request(&self, body: Payload, depth: usize, context: usize) -> Option<Request> {
        let (scheme, authority) = self.origin.split_once("://")?;
        let origin = Rc::new(Origin::parse(Scheme::parse(scheme)?, authority.as_bytes()).ok()?);
        let fields = Vec::from_iter(self.headers.iter().map(|it| it.each_ref().map(Latin1::bytes)));
        let headers = fields
            .iter()
            .map(|[name, value]| Header::new(name, value).ok())
            .collect::<Option<_>>()?;

        let protocol = match self.http2 {
            _ if origin.scheme.is_grpc() => Protocol::Grpc,
            true => Protocol::Http2,
            false => Protocol::Http1,
        };
        let identity = self.tls_identity.clone();
        let tls = self.tls_name.clone().map(|name| Rc::new(Tls { context, name, identity }));

        let (method, path) = (Method::from_bytes(self.method.as_bytes()).ok()?, self.uri.bytes());
        let mut request =
            Request::new(Draft { method, origin, path, headers, body }, tls, protocol, depth);
        request.hash = self.hash;
        Some(request)
    }
}

impl Latin1 {
    fn new(bytes: &[u8]) -> Self {
        Self(bytes.iter().copied().map(char::from).collect())
    }

    fn bytes(&self) -> Vec<u8> {
        self.0.chars().map(|c| c as u8).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::for_seeds;

    #[test]
    fn a_request_comes_back_as_it_was() {
        let origins = [
            "http://a.test",
            "https://a.test:8443",
            "http://[::1]:81",
            "grpc://10.0.0.1:9",
            "http://unix:/run/a.sock:",
        ];
        for_seeds(200, |rng| {
            let (scheme, host) = rng.choice(origins).unwrap().split_once("://").unwrap();
            let origin = Origin::parse(Scheme::parse(scheme).unwrap(), host.as_bytes()).unwrap();
            let protocol = match origin.scheme.is_grpc() {
                true => Protocol::Grpc,
                false => rng.choice([Protocol::Http1, Protocol::Http2]).unwrap(),
            };
            let identity = rng.bool().then(|| ["a.crt".into(), "a.key".into()]);
            let tls = Some(Rc::new(Tls { context: 3, name: "b.test".into(), identity }));

            let value = Vec::from_iter((0..rng.usize(1..9)).map(|_| rng.u8(0x80..)));
            let names = (0..rng.usize(..4)).map(|_| rng.choice(["X-A", "x-a", "Cookie"]).unwrap());
            let draft = Draft {
                headers: names.map(|name| Header::new(name.as_bytes(), &value).unwrap()).collect(),
                method: rng.choice(["GET", "POST", "PURGE"]).unwrap().parse().unwrap(),
                origin: origin.into(),
                path: [b"/a%2F?", &value[..]].concat(),
                body: bytes::Bytes::from(vec![0; rng.usize(..3)]).into(),
            };
            let mut request = Request::new(draft, tls.filter(|_| scheme == "https"), protocol, 2);
            request.hash = rng.bool().then(|| rng.u32(..));

            let text = serde_json::to_string(&Head::new("a", false, &request, Vec::new())).unwrap();
            let head: Head = serde_json::from_str(&text).unwrap();
            let again = head.request(request.body.clone(), 2, 3).unwrap();
            assert_eq!(format!("{again:?}"), format!("{request:?}"));
        });
    }

    #[test]
    fn a_location_that_has_moved_is_found_unless_that_is_a_guess() {
        let place = |server: &str, name: &str, within: &str| LocationId {
            server: server.into(),
            name: name.into(),
            within: within.into(),
        };
        let stored = serde_json::to_string(&place("a", "/x", ":80")).unwrap();
        let find = |places: &[LocationId]| {
            LocationId::find(&stored, places.iter()).map(|it| it.within.clone())
        };

        assert_eq!(find(&[place("a", "/x", ":81"), place("a", "/x", ":80")]).unwrap(), ":80");
        assert_eq!(find(&[place("b", "/x", ":80"), place("a", "/x", ":81")]).unwrap(), ":81");
        assert_eq!(find(&[place("a", "/x", ":81"), place("a", "/x", ":82")]), None);
        assert_eq!(find(&[place("b", "/x", ":80"), place("a", "/y", ":80")]), None);
    }
}
