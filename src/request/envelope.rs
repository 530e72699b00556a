//! What the configuration adds to a request, whoever chose the rest of it.

use std::rc::Rc;

use foldhash::HashMap;

use super::affinity::{Affinity, HashKind, UpstreamKey};
use super::error::Error;
use super::origin::{Host, Origin, Scheme};
use super::prepared::{Draft, Request};
use super::template::{Scope, Template};
use crate::proto::{Header, Headers, Protocol, Tls};

#[derive(Debug, Default)]
pub struct Envelope {
    /// Each entry replaces the headers of its name. An empty value only removes them.
    pub headers: Vec<(String, Template)>,
    /// This is present if a target may be `https` or `grpcs`.
    pub tls: Option<TlsTemplate>,
    /// A gRPC target ignores this protocol.
    pub protocol: Protocol,
    /// The upstreams that a request may go to, by name, if their balancers need a key.
    pub upstream_keys: HashMap<Rc<str>, UpstreamKey>,
}

#[derive(Debug)]
pub struct TlsTemplate {
    pub context: usize,
    /// An empty name stands for the target's host.
    pub name: Template,
    pub identity: Option<[Template; 2]>,
}

impl Envelope {
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let tls = self.tls.iter().flat_map(|tls| tls.identity.iter().flatten().chain([&tls.name]));
        let keys = self.upstream_keys.values().filter_map(|key| match key {
            UpstreamKey::Hash(_, template) => Some(template),
            UpstreamKey::Unknown(_) => None,
        });
        self.headers.iter().map(|(_, value)| value).chain(tls).chain(keys)
    }

    /// Returns true if the envelope sets this header, even with "_" in place of "-".
    pub fn names(&self, name: &str) -> bool {
        self.headers.iter().any(|(own, _)| own.replace('_', "-").eq_ignore_ascii_case(name))
    }

    /// Removes the headers that the envelope sets.
    pub fn remove(&self, headers: &mut Headers) {
        if !self.headers.is_empty() {
            headers.retain(|header| !self.headers.iter().any(|(own, _)| header.is(own)));
        }
    }

    pub fn apply(&self, headers: &mut Headers, scope: &Scope) -> Result<(), Error> {
        self.remove(headers);
        for (name, template) in &self.headers {
            let value = template.render_header(scope)?;
            if !value.is_empty() {
                let header = Header::new(name.as_bytes(), &value);
                headers.push(header.map_err(|_| Error::HeaderValue(name.clone()))?);
            }
        }
        Ok(())
    }

    /// Adds the TLS settings, the protocol and the key that chooses the server, and makes the final
    /// request. `hash` is the task's own key, which takes the place of its upstream's.
    #[inline(always)]
    pub fn seal(
        &self,
        draft: Draft,
        hash: Option<&Template>,
        scope: &Scope,
        depth: usize,
    ) -> Result<Request, Error> {
        let tls = draft.origin.scheme.is_tls().then(|| {
            let tls = self.tls.as_ref().expect("a secure target is compiled with its TLS settings");
            tls.build(&draft.origin, scope).map(Rc::new)
        });
        let protocol = if draft.origin.scheme.is_grpc() { Protocol::Grpc } else { self.protocol };
        let affinity = match hash {
            Some(key) => Affinity::new(HashKind::Consistent, &key.render(scope)?),
            None if self.upstream_keys.is_empty() => None,
            None => self.upstream_key(&draft.origin, scope)?,
        };
        Ok(Request::new(draft, tls.transpose()?, protocol, affinity, depth))
    }

    #[inline(never)]
    fn upstream_key(&self, origin: &Origin, scope: &Scope) -> Result<Option<Affinity>, Error> {
        let key = origin.upstream_name().and_then(|name| self.upstream_keys.get(name));
        key.map_or(Ok(None), |key| key.affinity(scope))
    }
}

impl TlsTemplate {
    /// Returns the host in a configured name, which may come with a port, as `$http_host` does.
    pub fn host(name: &[u8]) -> Result<Host, Error> {
        let ip = std::str::from_utf8(name).ok().and_then(|name| name.parse().ok());
        ip.map_or_else(|| Ok(Origin::parse(Scheme::Https, name)?.host), |ip| Ok(Host::Ip(ip)))
    }

    pub fn build(&self, origin: &Origin, scope: &Scope) -> Result<Tls, Error> {
        let host = match &*self.name.render(scope)? {
            b"" => origin.host.clone(),
            name => Self::host(name)?,
        };

        let name = match host {
            Host::Ip(ip) => ip.to_string(),
            // To OpenSSL a leading dot would match every name below it.
            Host::Name(name) => name.trim_matches('.').to_owned(),
            Host::Unix(_) => "localhost".to_owned(),
        };
        if name.is_empty() {
            return Err(Error::TlsName);
        }

        let file = |path: &Template| {
            String::from_utf8(path.render(scope)?.into()).map_err(|_| Error::CertificateName)
        };
        let identity = match &self.identity {
            Some([certificate, key]) => Some([file(certificate)?, file(key)?]),
            None => None,
        };
        let identity = identity.filter(|[certificate, _]| !certificate.is_empty());
        Ok(Tls { context: self.context, name, identity })
    }
}
