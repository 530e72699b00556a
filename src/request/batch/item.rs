//! One request of a batch.

use std::fmt;
use std::rc::Rc;

use bytes::Bytes;
use http::Method;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::body;
use super::dialect::Dialect;
use super::error::{ItemError, MAX_HEADERS, MAX_MEMBER};
use super::outline::Members;
use crate::proto::{Header, Headers};
use crate::slices;

#[derive(Debug, Default, PartialEq)]
pub struct BatchItem {
    pub id: Rc<str>,
    pub method: Method,
    /// As the client wrote it; `Bounds` says where it leads.
    pub url: String,
    /// As the client wrote them, with a `Content-Type` for any body.
    pub headers: Headers,
    pub body: Bytes,
    /// The positions of the items that must succeed first.
    pub after: Vec<usize>,
    /// Its `atomicityGroup`, in which it is alone.
    pub group: Option<Rc<str>>,
    /// The positions of the items whose `Location` begins its `url`, and whose `ETag` is its `If-Match`.
    pub location_of: Option<usize>,
    pub etag_of: Option<usize>,
}

impl BatchItem {
    pub(super) async fn new(
        id: &str,
        members: &Members,
        dialect: Dialect,
    ) -> Result<Self, ItemError> {
        // To ignore it would run a request that the client meant to be held back.
        if members.get("if")?.is_some() {
            return Err(ItemError::Condition);
        }
        if let Some(name) = &members.too_deep {
            return Err(ItemError::TooDeep(name.clone()));
        }

        let method = method(&text(members, "method").await?)?;
        let url = text(members, "url").await?;
        let mut headers =
            small(members, "headers").await?.map_or(Ok(Headers::default()), headers)?;
        let body = match members.get("body")? {
            Some(value) => body::decode(value, &method, &mut headers, dialect).await?,
            None => Bytes::new(),
        };
        let group = name(members, "atomicityGroup").await?.map(Rc::from);
        Ok(Self { id: id.into(), method, url, headers, body, group, ..Self::default() })
    }

    /// The bytes that it holds besides its body.
    pub fn size(&self) -> usize {
        let names = self.id.len() + self.group.as_deref().map_or(0, str::len);
        names + self.url.len() + self.headers.size() + size_of_val(&*self.after)
    }
}

pub(super) async fn id(members: &Members) -> Result<String, ItemError> {
    if !members.is_object {
        return Err(ItemError::NoObject);
    }
    name(members, "id").await?.ok_or(ItemError::Missing("id"))
}

/// What `dependsOn` can call an item by.
async fn name(members: &Members, member: &'static str) -> Result<Option<String>, ItemError> {
    let Some(value) = small(members, member).await? else { return Ok(None) };
    let name = scalar(value).filter(|name| !name.is_empty());
    name.map(Some).ok_or(ItemError::Type(member, "a string that is not empty"))
}

pub(super) async fn depends_on(
    members: &Members,
) -> Result<impl Iterator<Item = Result<String, ItemError>>, ItemError> {
    // Some releases of Graph's Python SDK send the second spelling.
    let ids = small(members, "dependsOn").await?.or(small(members, "depends_on").await?);
    Ok(ids
        .into_iter()
        .flat_map(scalars)
        .map(|id| id.ok_or(ItemError::Type("dependsOn", "an array of ids"))))
}

/// A member that is read in one go.
async fn small<'a>(
    members: &'a Members,
    name: &'static str,
) -> Result<Option<&'a RawValue>, ItemError> {
    let Some(value) = members.get(name)? else { return Ok(None) };
    if value.len() > MAX_MEMBER {
        return Err(ItemError::Long(name));
    }
    slices::spend(256 + 16 * value.len()).await;
    Ok(serde_json::from_slice(value).ok())
}

async fn text(members: &Members, name: &'static str) -> Result<String, ItemError> {
    let value = small(members, name).await?.ok_or(ItemError::Missing(name))?;
    string(value).ok_or(ItemError::Type(name, "a string"))
}

/// The members of `headers` that are not null, repeated names included.
struct HeaderFields<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Visitor<'a> for HeaderFields<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = object.next_entry::<_, Option<_>>()? {
            self.0.extend(value.map(|value| (name, value)));
        }
        Ok(self)
    }
}

fn method(name: &str) -> Result<Method, ItemError> {
    match Method::from_bytes(name.to_ascii_uppercase().as_bytes()) {
        // One opens a tunnel; the other echoes the credentials that the gateway adds.
        Ok(method @ (Method::CONNECT | Method::TRACE)) => Err(ItemError::ForbiddenMethod(method)),
        Ok(method) => Ok(method),
        Err(_) => Err(ItemError::Method(name.into())),
    }
}

fn headers(object: &RawValue) -> Result<Headers, ItemError> {
    let fields = object.deserialize_map(HeaderFields(Vec::new()));
    let fields = fields.map_err(|_| ItemError::Type("headers", "an object"))?;
    let (mut headers, mut count) = (Headers::default(), 0);

    for (name, values) in fields.0 {
        Header::new(name.as_bytes(), b"").map_err(|_| ItemError::HeaderName(name.clone()))?;
        let invalid = || ItemError::HeaderValue(name.clone());

        for value in scalars(values) {
            let value = value.ok_or_else(invalid)?;
            count += 1;
            if count > MAX_HEADERS {
                return Err(ItemError::TooManyHeaders);
            }
            let header = Header::new(name.as_bytes(), value.trim_matches([' ', '\t']).as_bytes());
            headers.push(header.map_err(|_| invalid())?);
        }
    }
    Ok(headers)
}

fn string(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).ok()
}

/// A string, or a number or boolean as it was written.
fn scalar(value: &RawValue) -> Option<String> {
    match value.get().as_bytes()[0] {
        b'"' => string(value),
        b'{' | b'[' | b'n' => None,
        _ => Some(value.get().into()),
    }
}

/// An array of scalars, or one alone.
fn scalars(value: &RawValue) -> impl Iterator<Item = Option<String>> {
    let values = serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value]);
    values.into_iter().map(scalar)
}
