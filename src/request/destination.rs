//! Where a directive's tasks go: to a URL that the operator wrote, or to one from data.

use std::borrow::Cow;
use std::rc::Rc;

use percent_encoding::percent_decode;

use super::error::{Error, UrlError};
use super::origin::{Origin, Scheme};
use super::prefix::{self, Prefix};
use super::target::{self, Target, Url};
use super::template::{Scope, Slot, Template};
use super::value::{Spelling, Value};

#[derive(Debug)]
pub enum Destination {
    Written(Target),
    /// One variable, whose value is a URL under one of the prefixes.
    Allowed(Slot, Vec<Prefix>),
}

impl Destination {
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let (written, variable) = match self {
            Self::Written(target) => (Some(target.template()), None),
            Self::Allowed(slot, _) => (None, Some(*slot)),
        };
        written.into_iter().flat_map(Template::slots).chain(variable)
    }

    pub fn fixed_origin(&self) -> Option<&Rc<Origin>> {
        if let Self::Written(target) = self { target.fixed_origin() } else { None }
    }

    /// Returns the origins that are known before a request comes.
    pub fn origins(&self) -> impl Iterator<Item = &Rc<Origin>> {
        let allowed = if let Self::Allowed(_, allowed) = self { &allowed[..] } else { &[] };
        allowed.iter().map(|prefix| &prefix.origin).chain(self.fixed_origin())
    }

    /// Returns true if the destination can have a scheme that passes the test `is`.
    pub fn may_be(&self, is: fn(Scheme) -> bool) -> bool {
        matches!(self, Self::Written(target) if is(target.scheme()))
            || self.origins().any(|origin| is(origin.scheme))
    }

    #[inline(always)]
    pub fn render(&self, scope: &Scope) -> Result<Url, Error> {
        match self {
            Self::Written(target) => target.render(scope),
            Self::Allowed(slot, allowed) => allowed_url(scope.value(*slot)?, allowed),
        }
    }
}

fn allowed_url(Value { bytes, spelling }: Value, allowed: &[Prefix]) -> Result<Url, Error> {
    if bytes.len() > target::MAX_URI {
        return Err(Error::LongUri);
    }
    // A URL that comes from the query has been encoded once more.
    let is_encoded = matches!(spelling, Spelling::Query | Spelling::Argument);
    let url = if is_encoded { percent_decode(bytes).into() } else { Cow::from(bytes) };

    let placed = std::str::from_utf8(&url).or(Err(UrlError::Outside));
    let (origin, uri) = placed.and_then(|url| prefix::place(allowed, url)).map_err(|cause| {
        Error::Forbidden(target::without_query(&String::from_utf8_lossy(&url)).into(), cause)
    })?;
    Ok(Url { origin, uri: uri.into() })
}
