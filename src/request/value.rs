//! Values, and how each is spelled: whether it is percent-encoded, decoded or typed.

use std::borrow::Cow;

use bytes::Bytes;
use indexmap::IndexMap;
use memchr::memmem;
use percent_encoding::percent_decode;

use crate::json::Picked;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spelling {
    /// The kind is unknown. The operator may have written a piece of a URL.
    #[default]
    Text,
    /// A header, a cookie or the body. It is like `Text`, but the client wrote it.
    Header,
    /// The value comes from the decoded path: it is `$uri`, or a capture of it.
    Decoded,
    /// `$request_uri`, as the client encoded it.
    Uri,
    /// A part of `$request_uri` that begins in the path.
    Path,
    /// The query, or whole fields of it.
    Query,
    /// The value of one field of the query, such as `$arg_id`, or a part of that.
    Argument,
    /// An item of a list that was split at its commas.
    Item,
    /// The text of a JSON string.
    String,
    /// Any other JSON value, as it was written.
    Json,
    /// Several items, under `chunk=`. See `Value::members`.
    Chunk,
}

/// The spellings that a member of a chunk can have. Its first byte is an index into these.
const OF_MEMBERS: [Spelling; 3] = [Spelling::Item, Spelling::String, Spelling::Json];

#[derive(Clone, Copy, Debug, Default)]
pub struct Value<'a> {
    pub bytes: &'a [u8],
    pub spelling: Spelling,
}

/// The copy of one of nginx's variables.
#[derive(Clone, Debug, Default)]
pub struct Variable {
    pub bytes: Bytes,
    pub spelling: Spelling,
    /// A variable that nginx did not find is empty.
    pub is_found: bool,
}

/// The parts of a request's URI, in nginx's own memory.
pub struct UriParts<'a> {
    pub request_uri: &'a [u8],
    pub uri: &'a [u8],
    pub args: &'a [u8],
}

impl Spelling {
    /// Returns true for plain data, in which no byte is meant as URL syntax.
    pub(super) fn is_data(self) -> bool {
        matches!(self, Self::Item | Self::String | Self::Json | Self::Chunk)
    }
}

impl<'a> From<&'a Picked> for Value<'a> {
    fn from(picked: &'a Picked) -> Self {
        let spelling = if picked.is_string { Spelling::String } else { Spelling::Json };
        Self { bytes: &picked.text, spelling }
    }
}

impl<'a> Value<'a> {
    pub fn is_json(self) -> bool {
        self.spelling == Spelling::Json
    }

    /// Appends this item to the bytes of a chunk: its spelling, its size, and its own bytes.
    pub(super) fn add_to_chunk(self, chunk: &mut Vec<u8>) {
        chunk.push(
            OF_MEMBERS.iter().position(|&it| it == self.spelling).expect("it is an item") as u8
        );
        chunk.extend_from_slice(&self.bytes.len().to_ne_bytes());
        chunk.extend_from_slice(self.bytes);
    }

    /// Lists the items of a chunk.
    pub fn members(self) -> impl Iterator<Item = Self> {
        let mut rest = self.bytes;
        std::iter::from_fn(move || {
            let (&spelling, member) = rest.split_first()?;
            let (&size, member) = member.split_first_chunk()?;
            let bytes;
            (bytes, rest) = member.split_at(usize::from_ne_bytes(size));
            Some(Self { bytes, spelling: OF_MEMBERS[usize::from(spelling)] })
        })
    }

    /// Lets `write` append this value, or each member of a chunk with commas between them.
    pub(super) fn write_each<E>(
        self,
        out: &mut Vec<u8>,
        mut write: impl FnMut(&mut Vec<u8>, Self) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.spelling != Spelling::Chunk {
            return write(out, self);
        }
        self.members().enumerate().try_for_each(|(index, member)| {
            out.extend((index > 0).then_some(b','));
            write(out, member)
        })
    }

    /// Returns the value for use outside a URL or a header. Only an argument needs decoding for that.
    pub fn data(self) -> Cow<'a, [u8]> {
        match self.spelling {
            Spelling::Argument => decode_field(self.bytes),
            _ => self.bytes.into(),
        }
    }
}

/// Decodes the value of a field of a query or a form, in which `+` is a space.
pub(super) fn decode_field(text: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr(b'+', text).is_none() {
        return percent_decode(text).into();
    }
    let spaced = Vec::from_iter(text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }));
    percent_decode(&spaced).collect()
}

/// Makes a JSON object of the fields of a query. A name that repeats has an array of its values.
pub fn arguments_json(query: &[u8]) -> Vec<u8> {
    let decode = |text| String::from_utf8_lossy(&decode_field(text)).into_owned();
    let mut arguments = IndexMap::<String, serde_json::Value>::new();
    for field in query.split(|&byte| byte == b'&').filter(|field| !field.is_empty()) {
        let mut parts = field.splitn(2, |&byte| byte == b'=').map(decode);
        let (name, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        match arguments.entry(name).or_default() {
            serde_json::Value::Array(all) => all.push(value.into()),
            own @ serde_json::Value::Null => *own = value.into(),
            own => *own = vec![own.take(), value.into()].into(),
        }
    }
    serde_json::to_vec(&arguments).expect("it has only text")
}

impl Variable {
    pub fn new(value: &[u8], spelling: Spelling) -> Self {
        Self { bytes: Bytes::copy_from_slice(value), spelling, is_found: true }
    }

    /// Makes `$request_body`. As in nginx, an empty body counts as not found.
    pub fn body(bytes: Bytes) -> Self {
        Self { is_found: !bytes.is_empty(), bytes, spelling: Spelling::Header }
    }

    pub fn value(&self) -> Value<'_> {
        Value { bytes: &self.bytes, spelling: self.spelling }
    }
}

impl UriParts<'_> {
    /// Copies a variable. nginx's values have no types, so the address shows where this one came from.
    pub fn variable(&self, value: &[u8]) -> Variable {
        let points_into = |whole: &[u8]| whole.as_ptr_range().contains(&value.as_ptr());

        let query = self.queries().into_iter().find(|query| points_into(query));
        let spelling = if let Some(query) = query {
            spelling_in_query(query, value.as_ptr().addr() - query.as_ptr().addr(), value)
        } else if points_into(self.request_uri) {
            if value.len() == self.request_uri.len() { Spelling::Uri } else { Spelling::Path }
        } else if points_into(self.uri) {
            Spelling::Decoded
        } else {
            self.spelling_of_copy(value)
        };
        Variable::new(value, spelling)
    }

    /// Returns the current query and the one that the client sent. A `rewrite` can make them differ.
    fn queries(&self) -> [&[u8]; 2] {
        let mark = memchr::memchr(b'?', self.request_uri);
        [self.args, mark.map_or(&[], |mark| &self.request_uri[mark + 1..])]
    }

    /// `set`, `map` and `rewrite` make copies, so only the bytes can show where such a value came from.
    fn spelling_of_copy(&self, value: &[u8]) -> Spelling {
        // A separator is the operator's text. Without `%`, `+` or `?`, all spellings mean the same.
        let is_separator = value == b"?" && !self.args.is_empty() || value.starts_with(b"&");
        if memchr::memchr3(b'%', b'+', b'?', value).is_none() || is_separator {
            return Spelling::Text;
        }

        let occurs_in = |whole: &[u8]| memmem::find(whole, value).is_some();
        let first_path = self.request_uri.split(|&byte| byte == b'?').next().unwrap_or_default();
        let in_query = |query| Some(spelling_in_query(query, memmem::find(query, value)?, value));
        if occurs_in(self.uri) || occurs_in(&Vec::from_iter(percent_decode(first_path))) {
            Spelling::Decoded
        } else if let Some(spelling) = self.queries().into_iter().find_map(in_query) {
            spelling
        } else if value == self.request_uri {
            Spelling::Uri
        } else if occurs_in(self.request_uri) {
            Spelling::Path
        } else {
            Spelling::Text
        }
    }
}

/// Returns the spelling of a `value` that begins at the offset `start` of a `query`.
fn spelling_in_query(query: &[u8], start: usize, value: &[u8]) -> Spelling {
    let field = query[..start].rsplit(|&byte| byte == b'&').next().unwrap_or_default();
    let is_one_value = field.contains(&b'=') && !value.contains(&b'&');
    if is_one_value { Spelling::Argument } else { Spelling::Query }
}

#[cfg(any(test, fuzzing))]
impl<T: AsRef<[u8]>> From<T> for Variable {
    fn from(text: T) -> Self {
        Self::new(text.as_ref(), Spelling::Text)
    }
}
