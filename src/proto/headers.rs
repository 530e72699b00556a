//! Header lines, with their order and the case of their names.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use memchr::memchr;

const HOP_BY_HOP: &[&str] = &[
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// A name and a value that cannot break out of their line.
#[derive(Clone, Copy, Debug)]
pub struct Header<'a> {
    pub(super) name: &'a [u8],
    pub(super) value: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InvalidHeader {
    Name,
    Value,
}

impl<'a> Header<'a> {
    pub fn new(name: &'a [u8], value: &'a [u8]) -> Result<Self, InvalidHeader> {
        let is_token =
            |byte: &u8| byte.is_ascii_alphanumeric() || b"-!#$%&'*+.^_`|~".contains(byte);

        if name.is_empty() || !name.iter().all(is_token) {
            Err(InvalidHeader::Name)
        } else if value.iter().any(|&byte| byte.is_ascii_control() && byte != b'\t') {
            Err(InvalidHeader::Value)
        } else {
            Ok(Self { name, value })
        }
    }

    /// For a header that is written in the code.
    pub fn fixed(name: &'static str, value: &'static str) -> Self {
        Self { name: name.as_bytes(), value: value.as_bytes() }
    }

    pub fn name(self) -> &'a [u8] {
        self.name
    }

    pub fn value(self) -> &'a [u8] {
        self.value
    }

    pub fn lower_case_name(self) -> String {
        String::from_utf8_lossy(self.name).to_ascii_lowercase()
    }

    pub fn text(self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.value)
    }

    #[inline]
    pub fn is(self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name.as_bytes())
    }

    pub fn is_any(self, names: &[&str]) -> bool {
        names.iter().any(|name| self.is(name))
    }

    /// Whether it says how one message was sent, and so cannot be true of another.
    pub fn is_of_transfer(self) -> bool {
        self.is_any(HOP_BY_HOP)
            || self.is_any(&["content-length", "content-encoding", "content-range"])
    }

    /// The elements of a value that is a list.
    pub fn elements(self) -> impl Iterator<Item = &'a [u8]> {
        self.value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
    }

    /// Whether this says that the connection ends with the exchange.
    pub fn closes(self) -> bool {
        self.is("connection") && self.elements().any(|option| option.eq_ignore_ascii_case(b"close"))
    }

    pub(super) fn write(self, out: &mut Vec<u8>) {
        out.reserve(self.name.len() + self.value.len() + 4);
        for part in [self.name, b": ", self.value, b"\r\n"] {
            out.extend_from_slice(part);
        }
    }
}

/// Kept as HTTP/1 spells them, which takes one allocation for all.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers(Vec<u8>);

impl Headers {
    /// The names of those that identify one body, and so are not true of any other.
    pub const VALIDATORS: &[&str] =
        &["content-digest", "content-md5", "digest", "etag", "last-modified", "repr-digest"];

    /// All but the hop-by-hop headers and those that `Connection` names.
    pub fn end_to_end<'a>(
        headers: impl Iterator<Item = Header<'a>> + Clone,
    ) -> impl Iterator<Item = Header<'a>> {
        let options = headers.clone().filter(|header| header.is("connection"));
        let named: HashSet<_> = (options.flat_map(Header::elements))
            .filter(|option| !option.eq_ignore_ascii_case(b"keep-alive"))
            .map(<[u8]>::to_ascii_lowercase)
            .collect();

        headers.filter(move |header| {
            !header.is_any(HOP_BY_HOP)
                && (named.is_empty() || !named.contains(&header.name.to_ascii_lowercase()))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = Header<'_>> + Clone {
        read(&self.0)
    }

    pub fn get(&self, name: &str) -> Option<Header<'_>> {
        self.iter().find(|header| header.is(name))
    }

    pub fn push(&mut self, header: Header) {
        header.write(&mut self.0);
    }

    pub fn retain(&mut self, keep: impl Fn(Header) -> bool) {
        if !self.iter().all(&keep) {
            *self = self.iter().filter(|&header| keep(header)).collect();
        }
    }

    /// The bytes that the lines take.
    pub fn size(&self) -> usize {
        self.0.len()
    }
}

/// The headers that `Header::write` has written, up to a blank line.
pub(super) fn read(mut rest: &[u8]) -> impl Iterator<Item = Header<'_>> + Clone {
    std::iter::from_fn(move || {
        let line;
        (line, rest) = rest.split_at(memchr(b'\n', rest)? + 1);
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        Some(Header { name, value: &value[2..value.len() - 2] })
    })
}

impl<'a> Extend<Header<'a>> for Headers {
    fn extend<I: IntoIterator<Item = Header<'a>>>(&mut self, headers: I) {
        headers.into_iter().for_each(|header| self.push(header));
    }
}

impl<'a> FromIterator<Header<'a>> for Headers {
    fn from_iter<I: IntoIterator<Item = Header<'a>>>(headers: I) -> Self {
        let mut all = Self::default();
        all.extend(headers);
        all
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.escape_ascii())
    }
}
