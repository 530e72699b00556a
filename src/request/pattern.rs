//! The requests that a task directive describes.

use std::cell::OnceCell;

use http::Method;

use super::destination::Destination;
use super::envelope::Envelope;
use super::error::Error;
use super::label::Label;
use super::origin::Scheme;
use super::payload::Payload;
use super::prepared::{Draft, Prepared};
use super::snapshot::Snapshot;
use super::target::{self, Url};
use super::template::{Scope, Slot, Template};
use super::{escape, json_body};
use crate::memory::{self, Buffer};
use crate::proto::{Header, Headers, Media, grpc, is_form};

#[derive(Debug)]
pub struct Pattern {
    pub target: Destination,
    pub method: Option<Template>,
    pub body: Option<Template>,
    pub hash: Option<Template>,
    pub forward: bool,
    pub envelope: Envelope,
}

/// Holds a `body=` that is the same for every item of a list, in each syntax.
#[derive(Default)]
pub struct SharedBody([OnceCell<Result<Payload, Error>>; 3]);

#[derive(Clone, Copy)]
enum Syntax {
    Json,
    Form,
    Other,
}

impl Pattern {
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let templates =
            self.envelope.templates().chain(&self.method).chain(&self.body).chain(&self.hash);
        templates.flat_map(Template::slots).chain(self.target.slots())
    }

    /// The request, if it is the same for every client that is no fan-out itself.
    pub fn constant(&self) -> Option<Prepared> {
        let (scope, snapshot, body) = Default::default();
        let fixed = !self.forward
            && self.slots().next().is_none()
            && !self.target.render(&scope).ok()?.uri.is_empty();
        fixed.then(|| self.prepare(&scope, &snapshot, &body).ok())?
    }

    pub fn method(&self, scope: &Scope, snapshot: &Snapshot) -> Result<Method, Error> {
        if self.is_grpc(scope) {
            return Ok(Method::POST);
        }
        let Some(method) = &self.method else {
            return Ok(if self.forward { snapshot.method.clone() } else { Method::GET });
        };
        let name = method.render(scope)?;
        let method = Method::from_bytes(&name).ok().filter(|method| method != Method::CONNECT);
        method.ok_or_else(|| Error::Method(name.into()))
    }

    /// What its request would show in a log, without the cost of making its body.
    pub fn describe(&self, scope: &Scope, snapshot: &Snapshot) -> Result<Label, Error> {
        let (method, Url { origin, uri }) =
            (self.method(scope, snapshot)?, self.url(scope, snapshot)?);
        Ok(Label::new(method, origin, &target::path_and_query(uri)?))
    }

    fn is_grpc(&self, scope: &Scope) -> bool {
        match &self.target {
            Destination::Written(target) => target.scheme().is_grpc(),
            // One that is not known yet may be.
            allowed => {
                allowed.may_be(Scheme::is_grpc)
                    && allowed.render(scope).ok().is_none_or(|url| url.origin.scheme.is_grpc())
            }
        }
    }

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
    ) -> Result<Prepared, Error> {
        let Url { origin, uri } = self.url(scope, snapshot)?;

        let (mut headers, mut body) = match self.forward {
            true => (snapshot.headers.clone(), snapshot.body.clone()),
            false => Default::default(),
        };
        if self.body.is_some() {
            headers.retain(|header| !header.is_any(&["content-type", "content-encoding"]));
            headers.push(Header::fixed("Content-Type", "application/json"));
        }
        let is_grpc = origin.scheme.is_grpc();
        if is_grpc {
            // Each attempt says how much of it is left.
            headers.retain(|header| !header.is(grpc::TIMEOUT));
        }
        self.envelope.apply(&mut headers, scope)?;

        if let Some(template) = &self.body {
            body = shared.render(template, scope, Syntax::of(&headers))?;
        }

        let (method, path) = (self.method(scope, snapshot)?, target::path_and_query(uri)?);
        let mut draft = Draft { method, origin, path, headers, body };
        if is_grpc {
            let repeats_call = self.forward && snapshot.is_grpc && self.body.is_none();
            draft = super::grpc::call(draft, repeats_call)?;
        }
        let mut request = self.envelope.seal(draft, scope, snapshot.depth)?;

        // As in nginx, an empty key leaves the choice to the weights.
        let key = self.hash.as_ref().map(|key| key.render(scope)).transpose()?;
        request.hash = key.filter(|key| !key.is_empty()).map(|key| crc32fast::hash(&key));
        Ok(request)
    }
}

impl Syntax {
    fn of(headers: &Headers) -> Self {
        let mut types = headers.iter().filter(|it| it.is("content-type")).map(Header::value);
        if types.clone().any(|it| Media::of(it) == Media::Json) {
            Self::Json
        } else if types.any(is_form) {
            Self::Form
        } else {
            Self::Other
        }
    }
}

impl SharedBody {
    fn render(&self, template: &Template, scope: &Scope, syntax: Syntax) -> Result<Payload, Error> {
        let render = || {
            // It is counted once it is made, which is too late for one that cannot fit.
            let values = template.slots().filter_map(|slot| scope.value(slot).ok());
            memory::hold(values.map(|value| value.bytes.len()).sum())?;

            let text = match syntax {
                Syntax::Json => json_body::render(template, scope)?,
                Syntax::Form => escape::form(template, scope)?,
                Syntax::Other => template.render(scope)?.into(),
            };
            Ok(Buffer::try_from(text)?.freeze().into())
        };
        match template.slots().any(Slot::is_of_item) {
            true => render(),
            false => self.0[syntax as usize].get_or_init(render).clone(),
        }
    }
}
