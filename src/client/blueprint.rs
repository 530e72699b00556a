//! Turns a directive's arguments, and the client's request, into a call.

use std::rc::Rc;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST};
use http::{HeaderName, HeaderValue, Method};

use super::{Call, Payload, Tls};
use crate::engine::{Failure, Headers, Media};
use crate::wire::origin::{Host, Origin};
use crate::wire::target::{self, Target, Url};
use crate::wire::template::{Scope, Template};

/// What tasks may repeat of the client's request.
#[derive(Debug, Default)]
pub struct Inbound {
    pub method: Method,
    /// With its query, escaped as a client would send it.
    pub uri: Vec<u8>,
    /// Those that `forward` repeats.
    pub headers: Headers,
    pub body: Payload,
}

#[derive(Debug)]
pub struct Blueprint {
    pub target: Target,
    pub method: Option<Template>,
    pub body: Option<Template>,
    pub forward: bool,
    pub envelope: Envelope,
}

/// What the configuration adds to a request, whoever chose the rest of it.
#[derive(Debug, Default)]
pub struct Envelope {
    /// Each replaces the headers of its name; an empty one only removes them.
    pub headers: Vec<(HeaderName, Template)>,
    /// Present if a target may be `https`.
    pub tls: Option<TlsBlueprint>,
}

#[derive(Debug)]
pub struct TlsBlueprint {
    pub context: usize,
    /// Empty for the target's host.
    pub name: Template,
    pub identity: Option<[Template; 2]>,
}

impl Blueprint {
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let tls = self.envelope.tls.iter();
        (self.envelope.headers.iter().map(|(_, value)| value))
            .chain(tls.flat_map(|tls| [&tls.name].into_iter().chain(tls.identity.iter().flatten())))
            .chain([self.target.template()])
            .chain(&self.method)
            .chain(&self.body)
    }

    /// The call, if it is the same for every request.
    pub fn constant(&self) -> Option<Call> {
        let scope = Scope::default();
        let fixed = !self.forward
            && self.templates().all(|template| template.literal().is_some())
            && !self.target.render(&scope).ok()?.uri.is_empty();
        fixed.then(|| self.build(&scope, &Inbound::default()).ok())?
    }

    pub fn method(&self, scope: &Scope, inbound: &Inbound) -> Result<Method, Failure> {
        let Some(method) = &self.method else {
            return Ok(if self.forward { inbound.method.clone() } else { Method::GET });
        };
        let name = method.render(scope)?;
        Method::from_bytes(&name)
            .ok()
            .filter(|method| method != Method::CONNECT)
            .ok_or_else(|| Failure::invalid(format!("invalid method \"{}\"", name.escape_ascii())))
    }

    pub fn build(&self, scope: &Scope, inbound: &Inbound) -> Result<Call, Failure> {
        let Url { origin, mut uri } = self.target.render(scope)?;
        if uri.is_empty() {
            target::escape(&mut uri, &inbound.uri);
        }

        let (mut headers, mut body) = match self.forward {
            true => (inbound.headers.clone(), inbound.body.clone()),
            false => Default::default(),
        };
        if self.body.is_some() {
            headers.retain(|(name, _)| name != CONTENT_TYPE && name != CONTENT_ENCODING);
            headers.push((CONTENT_TYPE, HeaderValue::from_static("application/json")));
        }
        self.envelope.apply(&mut headers, scope)?;

        if let Some(template) = &self.body {
            let json = (headers.iter()).any(|(name, value)| {
                name == CONTENT_TYPE && Media::of(value.as_bytes()) == Media::Json
            });
            let text =
                if json { template.render_json(scope)? } else { template.render(scope)?.into() };
            body = Bytes::from(text).into();
        }

        let method = self.method(scope, inbound)?;
        let path = target::path_and_query(uri)?;
        self.envelope.seal(Call::new(method, origin, path, headers, body), scope)
    }
}

impl Envelope {
    pub fn names(&self, name: &str) -> bool {
        self.headers.iter().any(|(own, _)| own.as_str().replace('_', "-") == name)
    }

    pub fn apply(&self, headers: &mut Headers, scope: &Scope) -> Result<(), Failure> {
        headers.retain(|(name, _)| self.headers.iter().all(|(own, _)| own != name));

        for (name, template) in &self.headers {
            let value = template.render(scope)?;
            let invalid = |_| Failure::invalid(format!("control character in header \"{name}\""));
            if !value.is_empty() {
                headers.push((name.clone(), HeaderValue::from_bytes(&value).map_err(invalid)?));
            }
        }
        Ok(())
    }

    /// Adds what hyper leaves to its caller, and says how to secure the connection.
    pub fn seal(&self, mut call: Call, scope: &Scope) -> Result<Call, Failure> {
        let host = match call.headers.iter().position(|(name, _)| name == HOST) {
            Some(at) => call.headers.remove(at).1,
            None => call.origin.host_header.clone(),
        };
        call.headers.insert(0, (HOST, host));

        // Servers answer 411 to these without a length.
        if call.body.is_empty() && matches!(call.method, Method::POST | Method::PUT | Method::PATCH)
        {
            call.headers.push((CONTENT_LENGTH, HeaderValue::from_static("0")));
        }

        if call.origin.tls {
            let tls = self.tls.as_ref().expect("an https target is compiled with its TLS settings");
            call.tls = Some(Rc::new(tls.build(&call.origin, scope)?));
        }
        Ok(call)
    }
}

impl TlsBlueprint {
    /// The host in a configured name, which may come with a port, as `$http_host` does.
    pub fn host(name: &[u8]) -> Result<Host, String> {
        let ip = std::str::from_utf8(name).ok().and_then(|name| name.parse().ok());
        ip.map_or_else(|| Ok(Origin::parse(true, name)?.host), |ip| Ok(Host::Ip(ip)))
    }

    fn build(&self, origin: &Origin, scope: &Scope) -> Result<Tls, Failure> {
        let host = match &*self.name.render(scope)? {
            b"" => origin.host.clone(),
            name => Self::host(name).map_err(Failure::invalid)?,
        };

        let name = match host {
            Host::Ip(ip) => ip.to_string(),
            // To OpenSSL a leading dot would match every name below it.
            Host::Name(name) => name.trim_matches('.').to_owned(),
            Host::Unix(_) => "localhost".to_owned(),
        };
        if name.is_empty() {
            return Err(Failure::invalid("empty TLS name"));
        }

        let file = |path: &Template| {
            String::from_utf8(path.render(scope)?.into())
                .map_err(|_| Failure::invalid("a certificate's file name is not UTF-8"))
        };
        let identity = match &self.identity {
            Some([certificate, key]) => Some([file(certificate)?, file(key)?]),
            None => None,
        };

        let identity = identity.filter(|[certificate, _]| !certificate.is_empty());
        Ok(Tls { context: self.context, name, identity })
    }
}
