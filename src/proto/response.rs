//! The parts of a response. Events borrow from the bytes that were read, so only what a caller keeps
//! is copied.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use http::StatusCode;

use super::headers::{Header, Headers};

/// Where the fields of a head are gathered.
pub type FieldList<'a> = smallvec::SmallVec<[Header<'a>; 32]>;

/// A response is a head, any number of chunks, and perhaps trailers. Interim responses make none.
#[derive(Debug)]
pub enum ResponseEvent<'a> {
    Head(ParsedHead<'a>),
    /// A piece of the body, never empty. Where pieces are cut means nothing.
    Chunk(&'a [u8]),
    Trailers(Fields<'a>),
}

#[derive(Debug)]
pub struct ParsedHead<'a> {
    /// The version is written as "1.1" or "2", for example.
    pub version: &'static str,
    pub status: StatusCode,
    pub fields: Fields<'a>,
    /// The size of the body that follows, if the head tells.
    pub length: Option<u64>,
    pub(super) reason: &'a [u8],
}

impl ParsedHead<'_> {
    /// The reason phrase, less any control characters but tabs.
    pub fn reason(&self) -> Cow<'static, [u8]> {
        if self.reason == b"OK" {
            return b"OK".into();
        }
        let mut reason = Vec::from(self.reason);
        reason.retain(|&byte| byte == b'\t' || !byte.is_ascii_control());
        reason.into()
    }
}

/// The headers or trailers of a response, in the order they came.
#[derive(Clone, Copy, Debug)]
pub struct Fields<'a>(pub(super) &'a [Header<'a>]);

impl<'a> Fields<'a> {
    pub fn iter(self) -> impl Iterator<Item = Header<'a>> + Clone {
        self.0.iter().copied()
    }

    pub fn get(self, name: &str) -> Option<Header<'a>> {
        self.iter().find(|field| field.is(name))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Head {
    pub status: StatusCode,
    /// Whether the head came from a server, and is passed on as a proxy would pass it.
    pub relayed: bool,
    /// Whether its `Cache-Control` must outlast nginx's `expires`, which would replace it.
    pub keeps_cache_control: bool,
    pub reason: Cow<'static, [u8]>,
    pub headers: Headers,
    /// This is `Some` if trailers will follow the body, even if they are not known yet.
    pub trailers: Option<Headers>,
}

/// A set of statuses, as a directive lists them.
#[derive(Clone, Debug, Default)]
pub struct Statuses(pub Vec<RangeInclusive<u16>>);

impl Statuses {
    pub fn contains(&self, status: StatusCode) -> bool {
        self.0.iter().any(|range| range.contains(&status.as_u16()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
