//! One request of a batch.

use std::borrow::Cow;
use std::fmt;
use std::rc::Rc;

use bytes::Bytes;
use http::Method;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::body;
use super::bounds::Dialect;
use super::error::{ItemError, MAX_HEADERS, MAX_MEMBER};
use super::outline::Members;
use crate::proto::{Header, Headers};
use crate::slices;

#[derive(Debug, Default, PartialEq)]
pub struct BatchItem {
    pub id: Rc<str>,
    pub method: Method,
    /// The URL as the client wrote it. `Bounds` says where it leads.
    pub url: String,
    /// The client's headers, with a `Content-Type` if there is a body.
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
        members: &Members<'_>,
        batch: &Bytes,
        dialect: Dialect,
    ) -> Result<Self, ItemError> {
        // Ignoring `if` would run a request that the client meant to hold back.
        if members.get("if")?.is_some() {
            return Err(ItemError::Condition);
        }
        if let Some(name) = &members.too_deep {
            return Err(ItemError::TooDeep(name.clone()));
        }

        let method = method(&text(members, "method")?)?;
        let url = text(members, "url")?.into_owned();
        let mut headers = small(members, "headers")?.map_or(Ok(Headers::default()), headers)?;
        let body = match members.get("body")? {
            Some(value) => {
                body::decode(&batch.slice_ref(value), &method, &mut headers, dialect).await?
            }
            None => Bytes::new(),
        };
        let group = name(members, "atomicityGroup")?.map(Rc::from);
        Ok(Self { id: id.into(), method, url, headers, body, group, ..Self::default() })
    }

    /// The bytes that it holds besides its body.
    pub fn size(&self) -> usize {
        let names = self.id.len() + self.group.as_deref().map_or(0, str::len);
        names + self.url.len() + self.headers.size() + size_of_val(&*self.after)
    }
}

pub(super) fn id<'a>(members: &Members<'a>) -> Result<Cow<'a, str>, ItemError> {
    if !members.is_object {
        return Err(ItemError::NoObject);
    }
    name(members, "id")?.ok_or(ItemError::Missing("id"))
}

/// Reads a member whose value `dependsOn` can refer to.
#[inline(always)]
fn name<'a>(
    members: &Members<'a>,
    member: &'static str,
) -> Result<Option<Cow<'a, str>>, ItemError> {
    let Some(value) = small(members, member)? else { return Ok(None) };
    let name = scalar(value).filter(|name| !name.is_empty());
    name.map(Some).ok_or(ItemError::Type(member, "a string that is not empty"))
}

pub(super) fn depends_on<'a>(
    members: &Members<'a>,
) -> Result<impl Iterator<Item = Result<Cow<'a, str>, ItemError>>, ItemError> {
    // Some releases of Graph's Python SDK send the second spelling.
    let ids = small(members, "dependsOn")?.or(small(members, "depends_on")?);
    let ids = ids.into_iter().flat_map(scalars);
    Ok(ids.map(|id| id.ok_or(ItemError::Type("dependsOn", "an array of ids"))))
}

/// Returns a member that is read in one go.
#[inline(always)]
fn small<'a>(members: &Members<'a>, name: &'static str) -> Result<Option<&'a [u8]>, ItemError> {
    match members.get(name)? {
        Some(value) if value.len() > MAX_MEMBER => Err(ItemError::Long(name)),
        value => Ok(value.inspect(|value| slices::add(16 * value.len()))),
    }
}

#[inline(always)]
fn text<'a>(members: &Members<'a>, name: &'static str) -> Result<Cow<'a, str>, ItemError> {
    string(small(members, name)?.ok_or(ItemError::Missing(name))?)
        .ok_or(ItemError::Type(name, "a string"))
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
    match Method::from_bytes(&name.as_bytes().to_ascii_uppercase()) {
        // CONNECT opens a tunnel, and TRACE echoes the credentials that the gateway adds.
        Ok(method @ (Method::CONNECT | Method::TRACE)) => Err(ItemError::ForbiddenMethod(method)),
        Ok(method) => Ok(method),
        Err(_) => Err(ItemError::Method(name.into())),
    }
}

fn headers(object: &[u8]) -> Result<Headers, ItemError> {
    let mut reader = serde_json::Deserializer::from_slice(object);
    let fields = reader.deserialize_map(HeaderFields(Vec::new()));
    let fields = fields.map_err(|_| ItemError::Type("headers", "an object"))?;
    let (mut headers, mut count) = (Headers::default(), 0);

    for (name, values) in fields.0 {
        Header::new(name.as_bytes(), b"").map_err(|_| ItemError::HeaderName(name.clone()))?;
        let invalid = || ItemError::HeaderValue(name.clone());

        for value in scalars(values.get().as_bytes()) {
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

fn string(value: &[u8]) -> Option<Cow<'_, str>> {
    match value {
        [b'"', text @ .., _] if !text.contains(&b'\\') => {
            std::str::from_utf8(text).ok().map(Cow::from)
        }
        _ => serde_json::from_slice::<String>(value).ok().map(Cow::from),
    }
}

/// Reads a string, or a number or boolean as it was written.
fn scalar(value: &[u8]) -> Option<Cow<'_, str>> {
    match value[0] {
        b'"' => string(value),
        b'{' | b'[' | b'n' => None,
        _ => Some(String::from_utf8_lossy(value)),
    }
}

/// Reads an array of scalars, or one alone.
fn scalars(value: &[u8]) -> impl Iterator<Item = Option<Cow<'_, str>>> {
    let array = serde_json::from_slice::<Vec<&RawValue>>(value).ok();
    let alone = array.is_none().then_some(value);
    array.into_iter().flatten().map(|it| it.get().as_bytes()).chain(alone).map(scalar)
}
