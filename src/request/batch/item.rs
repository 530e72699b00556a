//! One request of a batch.

use std::fmt;
use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::Method;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::error::{ItemError, MAX_DEPTH, MAX_HEADERS};
use crate::json::Tokens;
use crate::proto::{Header, Headers, Media};

#[derive(Debug, PartialEq)]
pub struct Item {
    pub id: Rc<str>,
    pub method: Method,
    /// As the client wrote it; `Bounds` says where it leads.
    pub url: String,
    /// As the client wrote them, with a `Content-Type` for any body.
    pub headers: Headers,
    pub body: Bytes,
    /// The positions of the items that must succeed first.
    pub after: Vec<usize>,
}

/// The members of a JSON object, repeated names included. A null counts as absent, since
/// serializers write one for each field that is not set.
pub struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Members<'a> {
    pub fn read(object: &'a RawValue) -> Result<Self, ItemError> {
        object.deserialize_map(Members(Vec::new())).map_err(|_| ItemError::NoObject)
    }

    pub fn id(&self) -> Result<String, ItemError> {
        let id = scalar(self.require("id")?).filter(|id| !id.is_empty());
        id.ok_or(ItemError::Type("id", "a string that is not empty"))
    }

    pub fn depends_on(&self) -> Result<Vec<String>, ItemError> {
        // Some releases of Graph's Python SDK send the second spelling.
        let Some(ids) = self.get("dependsOn")?.or(self.get("depends_on")?) else {
            return Ok(Vec::new());
        };
        scalars(ids).ok_or(ItemError::Type("dependsOn", "an array of ids"))
    }

    pub fn item(&self, id: &str) -> Result<Item, ItemError> {
        // To ignore either would run requests that the client meant to be held back.
        for name in ["atomicityGroup", "if"] {
            if self.get(name)?.is_some() {
                return Err(ItemError::Unsupported(name));
            }
        }

        let too_deep = |value: &RawValue| Tokens::new(value.get()).deeper_than(MAX_DEPTH);
        if let Some((name, _)) = self.0.iter().find(|(_, value)| too_deep(value)) {
            return Err(ItemError::TooDeep(name.clone()));
        }

        let method = method(&self.string("method")?)?;
        let url = self.string("url")?;
        let mut headers = self.get("headers")?.map_or(Ok(Headers::default()), headers)?;
        let body = match self.get("body")? {
            Some(value) => body(value, &method, &mut headers)?,
            None => Vec::new(),
        };

        Ok(Item { id: id.into(), method, url, headers, body: body.into(), after: Vec::new() })
    }

    /// Graph reads names in any letter case, and its clients have come to rely on that.
    fn get(&self, name: &'static str) -> Result<Option<&'a RawValue>, ItemError> {
        let mut found = self.0.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name));
        match (found.next(), found.next()) {
            (first, None) => Ok(first.map(|&(_, value)| value)),
            _ => Err(ItemError::Twice(name)),
        }
    }

    fn require(&self, name: &'static str) -> Result<&'a RawValue, ItemError> {
        self.get(name)?.ok_or(ItemError::Missing(name))
    }

    fn string(&self, name: &'static str) -> Result<String, ItemError> {
        string(self.require(name)?).ok_or(ItemError::Type(name, "a string"))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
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
    let members = Members::read(object).map_err(|_| ItemError::Type("headers", "an object"))?;
    let (mut headers, mut count) = (Headers::default(), 0);

    for (name, values) in members.0 {
        Header::new(name.as_bytes(), b"").map_err(|_| ItemError::HeaderName(name.clone()))?;
        let invalid = || ItemError::HeaderValue(name.clone());

        for value in scalars(values).ok_or_else(invalid)? {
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

/// The bytes that `value` stands for under the item's `Content-Type`, which is added if missing.
fn body(value: &RawValue, method: &Method, headers: &mut Headers) -> Result<Vec<u8>, ItemError> {
    // Without its indentation, so that the layout of the batch never shows at the server.
    let mut json = Vec::new();
    Tokens::new(value.get()).write(&mut json);

    if matches!(*method, Method::GET | Method::HEAD | Method::DELETE) {
        return match &json[..] {
            // What clients send when they fill in every member of every request.
            b"{}" | b"\"\"" => Ok(Vec::new()),
            _ => Err(ItemError::BodyWith(method.clone())),
        };
    }

    let types = headers.iter().filter(|header| header.is("content-type"));
    let media = match types.map(|header| Media::of(header.value())).collect::<Vec<_>>()[..] {
        [media] => media,
        [_, _, ..] => return Err(ItemError::TwoTypes),
        [] => {
            headers.push(Header::fixed("Content-Type", "application/json"));
            Media::Json
        }
    };

    match media {
        Media::Json => Ok(json),
        // Graph's JavaScript SDK embeds any text that parses as JSON, whatever its type.
        Media::Text if !json.starts_with(b"\"") => Ok(json),
        Media::Text => string(value).map(Vec::from).ok_or(ItemError::BodyText),
        Media::Other => string(value).and_then(|text| base64(&text)).ok_or(ItemError::Type(
            "body",
            "a base64url string, as its type is neither JSON nor text",
        )),
    }
}

/// OData asks for base64url; Graph's SDKs send the standard alphabet.
fn base64(text: &str) -> Option<Vec<u8>> {
    let text = text.trim_end_matches('=');
    URL_SAFE_NO_PAD.decode(text).or_else(|_| STANDARD_NO_PAD.decode(text)).ok()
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
fn scalars(value: &RawValue) -> Option<Vec<String>> {
    let values = serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value]);
    values.into_iter().map(scalar).collect()
}
