//! Makes requests of a batch's items. The client chooses much of each, but never who it is from.

use foldhash::HashMap;

use super::bounds::{Bounds, Placed, forbidden};
use super::document::reference;
use super::entity::Entity;
use super::item::BatchItem;
use crate::proto::Header;
use crate::request::envelope::Envelope;
use crate::request::error::Error;
use crate::request::headers;
use crate::request::prepared::{Draft, Request};
use crate::request::snapshot::Snapshot;
use crate::request::template::Scope;
use crate::response::{Cause, Failure};

/// The entities of the items that other items refer to, by position.
pub type Entities = HashMap<usize, Entity>;

/// A `fanout_batch` directive.
#[derive(Debug)]
pub struct Gateway {
    pub bounds: Bounds,
    pub envelope: Envelope,
}

impl Gateway {
    pub fn prepare(
        &self,
        item: &BatchItem,
        snapshot: &Snapshot,
        entities: &Entities,
    ) -> Result<Request, Failure> {
        let Placed { origin, path, at_base } = match item.location_of.zip(reference(&item.url)) {
            Some((other, (_, rest))) => {
                let url = entities[&other].url(rest).ok_or_else(|| missing_header("Location"))?;
                self.bounds.follow(&url, snapshot).map_err(|cause| forbidden(&item.url, cause))?
            }
            None => self.bounds.place(&item.url, snapshot)?,
        };
        let scope = Scope { variables: &snapshot.variables, ..Scope::default() };

        let credentials =
            snapshot.headers.iter().filter(|&it| at_base && headers::is_credential(it));
        let is_taken =
            |name: &str| self.envelope.names(name) || credentials.clone().any(|it| it.is(name));
        let mut headers = headers::batched(&item.headers, is_taken);

        if let Some(other) = item.etag_of {
            let etag = entities[&other].etag.as_deref().ok_or_else(|| missing_header("ETag"))?;
            headers.retain(|header| !header.is("if-match"));
            headers.extend(Header::new(b"If-Match", etag));
        }
        headers.extend(credentials);
        let caller = Header::new(b"X-Forwarded-For", &snapshot.remote_address);
        let caller = caller.map_err(|_| Error::HeaderValue("X-Forwarded-For".into()))?;
        headers.extend([caller, caller.renamed("X-Real-IP")]);
        // What the operator sets may be a key, which is meant for BASE alone.
        match at_base {
            true => self.envelope.apply(&mut headers, &scope)?,
            false => self.envelope.remove(&mut headers),
        }

        let (method, body) = (item.method.clone(), item.body.clone().into());
        let draft = Draft { method, origin, path: path.into(), headers, body };
        Ok(self.envelope.seal(draft, None, &scope, snapshot.depth)?)
    }
}

fn missing_header(header: &str) -> Failure {
    Failure::new(Cause::Dependency, format!("the response that it refers to has no {header}"))
}
