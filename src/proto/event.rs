//! What a response is read as. Events borrow from the bytes that came, so that only what somebody
//! keeps is copied.

use std::borrow::Cow;

use http::StatusCode;

use super::headers::Header;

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
    /// As in "1.1" or "2".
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
