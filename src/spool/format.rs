//! The JSON that describes a stored job and its requests. It is a part of the spool's format, so what
//! an earlier release wrote must always be readable.

use std::collections::BTreeMap;
use std::rc::Rc;

use http::Method;
use serde::{Deserialize, Serialize};

use crate::proto::{Header, Protocol, Tls};
use crate::request::headers::RESERVED;
use crate::request::{Affinity, Draft, Origin, Payload, Request, Scheme};

/// Holds what the tasks of a job have in common.
#[derive(Default, Serialize, Deserialize)]
pub struct StoredContext {
    /// The `Idempotency-Key` of the first task.
    pub key: u128,
    pub depth: usize,
    /// The variables of `fanout_bind` and of the conditions of `fanout_log`.
    pub variables: BTreeMap<String, String>,
    pub request_id: String,
    pub traceparent: String,
    pub tracestate: String,
    /// The spool adds this when the first task that agrees has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agreed: Option<Agreed>,
}

/// The value of `fanout_agree` that counted for the answer, and a task that has it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Agreed {
    pub digest: [u8; 16],
    pub key: String,
}

/// A request without its body.
#[derive(Serialize, Deserialize)]
pub struct StoredHead {
    /// This is the directive's name, or its target if it has no name.
    pub directive: String,
    pub hidden: bool,
    method: String,
    origin: String,
    uri: Latin1,
    headers: Vec<[Latin1; 2]>,
    http2: bool,
    /// The key of `hash=` or of `hash … consistent`. Any other kind of key is in `affinity`.
    hash: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    affinity: Option<Affinity>,
    tls_name: Option<String>,
    tls_identity: Option<[String; 2]>,
    /// Names the programs' variables that have values, and says whether each value is JSON. The values
    /// follow the body in the request's texts.
    pub arguments: Vec<(String, bool)>,
}

/// Holds any bytes as text: each byte becomes the character with the same number.
#[derive(Serialize, Deserialize)]
struct Latin1(String);

impl StoredHead {
    pub fn new(
        directive: &str,
        hidden: bool,
        request: &Request,
        arguments: Vec<(String, bool)>,
    ) -> Self {
        let (uri, headers) = request.head();
        let headers = headers.filter(|header| !header.is_any(RESERVED));
        let (hash, affinity) = match request.affinity {
            Some(Affinity::Consistent(hash)) => (Some(hash), None),
            other => (None, other),
        };
        Self {
            directive: directive.into(),
            hidden,
            method: request.method.to_string(),
            origin: request.origin.to_string(),
            uri: Latin1::new(uri),
            headers: headers.map(|it| [it.name(), it.value()].map(Latin1::new)).collect(),
            http2: request.protocol == Protocol::Http2,
            hash,
            affinity,
            tls_name: request.tls.as_ref().map(|tls| tls.name.clone()),
            tls_identity: request.tls.as_ref().and_then(|tls| tls.identity.clone()),
            arguments,
        }
    }

    pub fn needs_tls(&self) -> bool {
        self.tls_name.is_some()
    }

    /// Returns `None` if the stored text makes no request. `context` is for `Tls::context`.
    pub fn request(&self, body: Payload, depth: usize, context: usize) -> Option<Request> {
        let (scheme, authority) = self.origin.split_once("://")?;
        let origin = Rc::new(Origin::parse(Scheme::parse(scheme)?, authority.as_bytes()).ok()?);
        let fields = Vec::from_iter(self.headers.iter().map(|it| it.each_ref().map(Latin1::bytes)));
        let headers = fields.iter().map(|[name, value]| Header::new(name, value).ok());
        let headers = headers.collect::<Option<_>>()?;

        let protocol = match self.http2 {
            _ if origin.scheme.is_grpc() => Protocol::Grpc,
            true => Protocol::Http2,
            false => Protocol::Http1,
        };
        let identity = self.tls_identity.clone();
        let tls = self.tls_name.clone().map(|name| Rc::new(Tls { context, name, identity }));

        let (method, path) = (Method::from_bytes(self.method.as_bytes()).ok()?, self.uri.bytes());
        let draft = Draft { method, origin, path, headers, body };
        let affinity = self.hash.map(Affinity::Consistent).or(self.affinity);
        Some(Request::new(draft, tls, protocol, affinity, depth))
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
    use crate::fixtures::{for_seeds, pick};
    use crate::request::HashKind;

    #[test]
    fn a_request_comes_back_as_it_was() {
        let origins = "http://a.test https://a.test:8443 http://[::1]:81 grpc://10.0.0.1:9 \
                       http://unix:/run/a.sock:";
        let origins = Vec::from_iter(origins.split(' '));
        for_seeds(200, |rng| {
            let (scheme, host) = pick(rng, &origins).split_once("://").unwrap();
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
            let kind = pick(rng, &[HashKind::Consistent, HashKind::Plain, HashKind::Address]);
            let (tls, affinity) =
                (tls.filter(|_| scheme == "https"), Affinity::new(kind, &value[rng.usize(..2)..]));
            let request = Request::new(draft, tls, protocol, affinity, 2);

            let text = serde_json::to_string(&StoredHead::new("a", false, &request, Vec::new()));
            let head: StoredHead = serde_json::from_str(&text.unwrap()).unwrap();
            let again = head.request(request.body.clone(), 2, 3).unwrap();
            assert_eq!(format!("{again:?}"), format!("{request:?}"));
        });
    }
}
