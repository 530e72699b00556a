//! Header lines, with their order and the case of their names.

use std::borrow::Cow;
use std::fmt;
use std::rc::Rc;

use foldhash::HashSet;
use memchr::memchr;
use smallvec::SmallVec;

use crate::ascii::{self, Chunk};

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

        let is_control = |&byte: &u8| byte.is_ascii_control() && byte != b'\t';
        let odd_name = &name[ascii::find(name, 0, unusual_in_name)..];
        let odd_value = &value[ascii::find(value, 0, unusual_in_value)..];

        if name.is_empty() || !odd_name.iter().all(is_token) {
            Err(InvalidHeader::Name)
        } else if odd_value.iter().any(is_control) {
            Err(InvalidHeader::Value)
        } else {
            Ok(Self { name, value })
        }
    }

    /// For a header whose value is written in the code, is a number, or has been checked as a host.
    pub fn trusted(name: &'static str, value: &'a str) -> Self {
        Self { name: name.as_bytes(), value: value.as_bytes() }
    }

    pub fn renamed(self, name: &'static str) -> Self {
        Self { name: name.as_bytes(), ..self }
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

    #[inline(always)]
    pub fn is(self, name: &str) -> bool {
        ascii::eq_any_case(self.name, name.as_bytes())
    }

    #[inline(always)]
    pub fn is_any(self, names: &[&str]) -> bool {
        names.iter().any(|name| self.is(name))
    }

    #[inline(always)]
    fn is_hop_by_hop(self) -> bool {
        self.is_any(&["connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"])
            || self.is_any(&["proxy-authenticate", "proxy-authorization", "proxy-connection"])
    }

    /// Whether this is a `Connection` header with any value but the usual `keep-alive`.
    #[inline(always)]
    fn has_options(self) -> bool {
        self.is("connection") && self.value != b"keep-alive"
    }

    /// Whether it says how one message was sent, and so cannot be true of another.
    pub fn is_of_transfer(self) -> bool {
        self.is_hop_by_hop()
            || self.is_any(&["content-length", "content-encoding", "content-range"])
    }

    /// The elements of a value that is a list.
    pub fn elements(self) -> impl Iterator<Item = &'a [u8]> {
        self.value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
    }

    /// Whether this says that the connection ends with the exchange.
    #[inline(always)]
    pub fn closes(self) -> bool {
        self.has_options() && self.elements().any(|option| option.eq_ignore_ascii_case(b"close"))
    }

    #[inline(always)]
    pub fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.name);
        out.extend_from_slice(b": ");
        out.extend_from_slice(self.value);
        out.extend_from_slice(b"\r\n");
    }
}

/// Marks all but letters, digits, `-` and `_`.
#[inline(always)]
pub(super) fn unusual_in_name(chunk: Chunk) -> Chunk {
    let letters = ascii::within(chunk | ascii::each(0x20), b'a', b'z');
    let others =
        ascii::within(chunk, b'0', b'9') | ascii::equal(chunk, b'-') | ascii::equal(chunk, b'_');
    (letters | others) ^ ascii::each(0xFF)
}

/// Marks all but printable ASCII.
#[inline(always)]
pub(super) fn unusual_in_value(chunk: Chunk) -> Chunk {
    ascii::within(chunk, 0x7F, 0x1F)
}

/// A clone shares the lines until either is changed.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers(Option<Rc<HeaderLines>>);

#[derive(Clone, Default, PartialEq, Eq)]
struct HeaderLines {
    /// The lines as HTTP/1 spells them.
    text: Vec<u8>,
    /// The sizes of each line's name and value.
    sizes: SmallVec<[(u32, u32); 8]>,
    /// Has the `bit` of each name, so that most searches for an absent header end at once.
    names: u64,
}

impl HeaderLines {
    #[inline]
    fn push(&mut self, header: Header) {
        self.sizes.push((header.name.len() as u32, header.value.len() as u32));
        self.names |= bit(header.name);
        header.write(&mut self.text);
    }
}

impl Headers {
    /// These headers identify one body, and so are not true of any other.
    pub const VALIDATORS: &[&str] =
        &["content-digest", "content-md5", "digest", "etag", "last-modified", "repr-digest"];

    /// Reads lines that `text` has given.
    pub fn from_text(text: &[u8]) -> Self {
        read(text).collect()
    }

    /// Leaves out the hop-by-hop headers and those that `Connection` names.
    pub fn end_to_end<'a>(
        headers: impl Iterator<Item = Header<'a>> + Clone,
    ) -> impl Iterator<Item = Header<'a>> {
        let options = headers.clone().filter(|it| it.has_options()).flat_map(Header::elements);
        let mut named = None::<HashSet<_>>;
        options.for_each(|it| _ = named.get_or_insert_default().insert(it.to_ascii_lowercase()));

        headers.filter(move |header| {
            !header.is_hop_by_hop()
                && named.as_ref().is_none_or(|it| !it.contains(&header.name.to_ascii_lowercase()))
        })
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Header<'_>> + Clone {
        let (mut rest, sizes) = (self.text(), self.0.as_ref().map_or(&[][..], |it| &it.sizes));
        sizes.iter().map(move |&(name, value)| {
            let (name, value, line) = (name as usize, value as usize, rest);
            rest = &line[name + value + 4..];
            Header { name: &line[..name], value: &line[name + 2..][..value] }
        })
    }

    #[inline(always)]
    pub fn get(&self, name: &str) -> Option<Header<'_>> {
        self.0.as_ref().filter(|lines| lines.names & bit(name.as_bytes()) != 0)?;
        self.iter().find(|header| header.is(name))
    }

    pub fn push(&mut self, header: Header) {
        self.extend([header]);
    }

    pub fn retain(&mut self, keep: impl Fn(Header) -> bool) {
        if !self.iter().all(&keep) {
            *self = self.iter().filter(|&header| keep(header)).collect();
        }
    }

    /// The lines as HTTP/1 spells them.
    pub fn text(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |lines| &lines.text)
    }

    pub fn size(&self) -> usize {
        self.text().len()
    }
}

#[inline(always)]
fn bit(name: &[u8]) -> u64 {
    let letter = |byte: Option<&u8>| usize::from(byte.unwrap_or(&0) | 0x20);
    1 << ((name.len() + letter(name.first()) + 4 * letter(name.last())) % 64)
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
        let mut headers = headers.into_iter();
        let Some(first) = headers.next() else { return };
        let lines = Rc::make_mut(self.0.get_or_insert_default());
        // A line has about this many bytes, so most heads need no second allocation.
        let most = headers.size_hint().1.unwrap_or(0).min(32);
        lines.text.reserve(if lines.text.is_empty() { 248.max(72 * most) } else { 0 });
        lines.push(first);
        headers.for_each(|header| lines.push(header));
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
        write!(f, "\"{}\"", self.text().escape_ascii())
    }
}
