//! The requests that a task directive describes.

use bytes::Bytes;
use http::Method;

use super::body::{SharedBody, Syntax};
use super::destination::Destination;
use super::envelope::Envelope;
use super::error::Error;
use super::origin::Scheme;
use super::page::Page;
use super::prepared::{Draft, Label, Request, is_purge};
use super::snapshot::Snapshot;
use super::target::{self, Url};
use super::template::{Scope, Slot, Template};
use super::{escape, headers, idempotency};
use crate::proto::{Header, Headers, grpc};

#[derive(Debug)]
pub struct Pattern {
    pub target: Destination,
    pub method: Option<Template>,
    pub body: Option<Template>,
    pub hash: Option<Template>,
    pub forward: bool,
    pub envelope: Envelope,
    pub adjustments: Adjustments,
}

/// How the client's request is changed for these tasks, because of what else their location does.
#[derive(Debug, Default)]
pub struct Adjustments {
    /// The body of the response is read or joined, so a HEAD that comes from the client is a GET.
    pub needs_body: bool,
    /// The client's ranges and conditions are left out, although the format is `raw`.
    pub drops_conditions: bool,
    /// Other tasks take the client's `Idempotency-Key` to the same host. These derive keys of their
    /// own from it, with this name.
    pub key_name: Option<String>,
    /// The number of `$request_body` among the variables, if that is the whole `body=`.
    pub clients_body: Option<usize>,
}

impl Pattern {
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let templates =
            self.envelope.templates().chain(&self.method).chain(&self.body).chain(&self.hash);
        templates.flat_map(Template::slots).chain(self.target.slots())
    }

    /// The request, if it is the same for every client that is no fan-out itself.
    pub fn constant(&self) -> Option<Request> {
        let (scope, snapshot, body) = Default::default();
        let fixed = !self.forward
            && self.slots().next().is_none()
            && !is_purge(self.method(&scope, &snapshot).ok()?.as_str().as_bytes())
            && !self.target.render(&scope).ok()?.uri.is_empty();
        fixed.then(|| self.prepare(&scope, &snapshot, &body).ok())?
    }

    #[inline(always)]
    pub fn method(&self, scope: &Scope, snapshot: &Snapshot) -> Result<Method, Error> {
        if self.is_grpc(scope) {
            return Ok(Method::POST);
        }
        let method = match &self.method {
            None if self.forward => snapshot.method.clone(),
            None => Method::GET,
            Some(template) => {
                let name = template.render(scope)?;
                let method = Method::from_bytes(&name).ok().filter(|it| it != Method::CONNECT);
                method.ok_or_else(|| Error::Method(name.into()))?
            }
        };
        let is_written = || self.method.as_ref().and_then(Template::literal).is_some();
        let must_get = self.adjustments.needs_body && method == Method::HEAD && !is_written();
        Ok(if must_get { Method::GET } else { method })
    }

    /// Returns the label of the request for a log, without the cost of making its body.
    pub fn describe(&self, scope: &Scope, snapshot: &Snapshot) -> Result<Label, Error> {
        let method = self.method(scope, snapshot)?;
        let Url { origin, uri } = self.url(scope, snapshot)?;
        Ok(Label::new(method, origin, &target::path_and_query(uri)?))
    }

    fn is_grpc(&self, scope: &Scope) -> bool {
        match &self.target {
            Destination::Written(target) => target.scheme().is_grpc(),
            // A URL that is not known yet may turn out to be gRPC.
            allowed => {
                allowed.may_be(Scheme::is_grpc)
                    && allowed.render(scope).ok().is_none_or(|url| url.origin.scheme.is_grpc())
            }
        }
    }

    #[inline(always)]
    fn url(&self, scope: &Scope, snapshot: &Snapshot) -> Result<Url, Error> {
        let mut url = self.target.render(scope)?;
        if url.uri.is_empty() {
            escape::verbatim(&mut url.uri, &snapshot.uri, b"");
        }
        Ok(url)
    }

    /// The headers of `snapshot` must be those that `forward` repeats.
    pub fn prepare(
        &self,
        scope: &Scope,
        snapshot: &Snapshot,
        shared: &SharedBody,
    ) -> Result<Request, Error> {
        self.prepare_for(self.url(scope, snapshot)?, scope, snapshot, shared)
    }

    /// Makes the request for any page but the first.
    pub fn prepare_page(
        &self,
        page: &Page,
        scope: &Scope,
        snapshot: &Snapshot,
    ) -> Result<Request, Error> {
        let scope = &Scope { cursor: page.cursor(), ..*scope };
        let url = match page {
            Page::Cursor(_) => self.url(scope, snapshot)?,
            Page::Link(origin, uri) => Url { origin: origin.clone(), uri: uri.clone() },
        };
        let name =
            [&url.uri, &page.cursor().map(|it| it.text.clone()).unwrap_or_default()[..]].concat();
        let request = self.prepare_for(url, scope, snapshot, &SharedBody::default())?;
        Ok(idempotency::for_page(request, &name))
    }

    #[inline(always)]
    fn prepare_for(
        &self,
        Url { origin, uri }: Url,
        scope: &Scope,
        snapshot: &Snapshot,
        shared: &SharedBody,
    ) -> Result<Request, Error> {
        let method = self.method(scope, snapshot)?;

        let mut headers = self.clients_headers(&method, snapshot)?;
        if self.body.is_some() {
            headers.push(Header::trusted("Content-Type", "application/json"));
        }
        let is_grpc = origin.scheme.is_grpc();
        if is_grpc {
            // Each attempt sends the time that is left instead.
            headers.retain(|header| !header.is(grpc::TIMEOUT));
        }
        self.envelope.apply(&mut headers, scope)?;
        if let Some(name) = &self.adjustments.key_name {
            idempotency::derive_key(&mut headers, name, scope);
        }

        let body = match (self.adjustments.clients_body, &self.body) {
            (Some(variable), _) => scope.variables[variable].bytes.clone().into(),
            (None, Some(template)) => shared.render(template, scope, Syntax::of(&headers))?,
            (None, None) if self.forward => snapshot.body.clone(),
            (None, None) => Default::default(),
        };

        let path = target::path_and_query(uri)?;
        let mut draft = Draft { method, origin, path, headers, body };
        if is_grpc {
            let repeats_call = self.forward && snapshot.is_grpc && self.body.is_none();
            draft = grpc_call(draft, repeats_call)?;
        }
        self.envelope.seal(draft, self.hash.as_ref(), scope, snapshot.depth)
    }

    /// The client's headers that a request with this `method` repeats.
    fn clients_headers(&self, method: &Method, snapshot: &Snapshot) -> Result<Headers, Error> {
        let mut all = if self.forward { snapshot.headers.clone() } else { Headers::default() };
        if self.adjustments.drops_conditions {
            all.retain(|header| !headers::is_about_answer(header, &snapshot.method));
        }
        if self.adjustments.clients_body.is_some() && snapshot.codings.size() == 0 {
            all.retain(|header| !header.is("content-type"));
        } else if self.body.is_some() {
            all.retain(|header| !headers::is_about_body(header));
        }

        // A URL from data names the page's host itself.
        let repeats_purge = is_purge(method.as_str().as_bytes())
            && (self.forward || method == snapshot.method)
            && matches!(self.target, Destination::Written(_));
        if repeats_purge && !snapshot.host.is_empty() {
            let host = Header::new(b"Host", &snapshot.host);
            all.push(host.map_err(|_| Error::HeaderValue("Host".into()))?);
        }
        Ok(all)
    }
}

/// Turns a request into a gRPC call. A body that is not framed yet becomes its one message.
fn grpc_call(draft: Draft, is_framed: bool) -> Result<Draft, Error> {
    let Draft { mut headers, mut body, .. } = draft;

    let is_other_type = |it: Header| it.is("content-type") && !grpc::is_content_type(it.value());
    headers.retain(|header| !is_other_type(header) && !header.is("te"));
    if headers.get("content-type").is_none() {
        headers.push(Header::trusted("Content-Type", grpc::CONTENT_TYPE));
    }
    headers.push(Header::trusted("TE", "trailers"));

    if !is_framed {
        let size = body.len().try_into().or(Err(Error::LongMessage))?;
        body.prepend(Bytes::copy_from_slice(&grpc::prefix(size)));
    }
    Ok(Draft { headers, body, ..draft })
}
