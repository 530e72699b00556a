//! Makes requests of a batch's items. The client chooses much of each, but never who it is from.

use super::bounds::{Bounds, Placed};
use super::item::Item;
use crate::engine::Failure;
use crate::proto::Header;
use crate::request::envelope::Envelope;
use crate::request::error::Error;
use crate::request::headers;
use crate::request::prepared::{Draft, Prepared};
use crate::request::snapshot::Snapshot;
use crate::request::template::Scope;

/// A `fanout_batch` directive.
#[derive(Debug)]
pub struct Gateway {
    pub bounds: Bounds,
    pub envelope: Envelope,
}

impl Gateway {
    pub fn prepare(&self, item: &Item, snapshot: &Snapshot) -> Result<Prepared, Failure> {
        let Placed { origin, path, at_base } = self.bounds.place(&item.url)?;
        let scope = Scope { variables: &snapshot.variables, ..Scope::default() };

        let credentials =
            snapshot.headers.iter().filter(|&it| at_base && headers::is_credential(it));
        let is_taken =
            |name: &str| self.envelope.names(name) || credentials.clone().any(|it| it.is(name));
        let mut headers = headers::batched(&item.headers, is_taken);

        headers.extend(credentials);
        for name in ["X-Forwarded-For", "X-Real-IP"] {
            let caller = Header::new(name.as_bytes(), &snapshot.remote_address);
            headers.push(caller.map_err(|_| Error::HeaderValue(name.into()))?);
        }
        self.envelope.apply(&mut headers, &scope)?;

        let (method, body) = (item.method.clone(), item.body.clone().into());
        let draft = Draft { method, origin, path: path.into(), headers, body };
        Ok(self.envelope.seal(draft, &scope, snapshot.depth)?)
    }
}
