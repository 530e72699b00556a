//! Values, and how each is spelled: whether it is percent-encoded, decoded or typed.

use std::borrow::Cow;

use bytes::Bytes;
use memchr::memmem;
use percent_encoding::percent_decode;

use crate::json::Picked;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spelling {
    /// Of no known kind. The operator may have written a piece of a URL.
    #[default]
    Text,
    /// A header, a cookie or the body: as `Text`, but the client's.
    Header,
    /// From the decoded path: `$uri`, or a capture of it.
    Decoded,
    /// `$request_uri`, as the client encoded it.
    Uri,
    /// A part of that which begins in the path.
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
}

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
    /// If not, it is empty.
    pub is_found: bool,
}

/// A request's URI, where nginx keeps it.
pub struct UriParts<'a> {
    pub request_uri: &'a [u8],
    pub uri: &'a [u8],
    pub args: &'a [u8],
}

impl Spelling {
    /// Whether it is plain data, of which no byte is meant as a part of a URL's syntax.
    pub(super) fn is_data(self) -> bool {
        matches!(self, Self::Item | Self::String | Self::Json)
    }

    pub(super) fn of(picked: &Picked) -> Self {
        if picked.is_string { Self::String } else { Self::Json }
    }
}

impl<'a> Value<'a> {
    /// What it means where it is data, and no part of a URL or a header: an argument is decoded.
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

impl Variable {
    pub fn new(value: &[u8], spelling: Spelling) -> Self {
        Self { bytes: Bytes::copy_from_slice(value), spelling, is_found: true }
    }

    /// `$request_body`, which nginx does not find if it is empty.
    pub fn body(bytes: Bytes) -> Self {
        Self { is_found: !bytes.is_empty(), bytes, spelling: Spelling::Header }
    }

    pub fn value(&self) -> Value<'_> {
        Value { bytes: &self.bytes, spelling: self.spelling }
    }
}

impl UriParts<'_> {
    /// Copies a variable. nginx has no types, but a value points into what it was taken from.
    pub fn variable(&self, value: &[u8]) -> Variable {
        let lies_in = |whole: &[u8]| whole.as_ptr_range().contains(&value.as_ptr());

        let query = self.queries().into_iter().find(|query| lies_in(query));
        let spelling = if let Some(query) = query {
            spelling_in_query(query, value.as_ptr().addr() - query.as_ptr().addr(), value)
        } else if lies_in(self.request_uri) {
            if value.len() == self.request_uri.len() { Spelling::Uri } else { Spelling::Path }
        } else if lies_in(self.uri) {
            Spelling::Decoded
        } else {
            self.spelling_of_copy(value)
        };
        Variable::new(value, spelling)
    }

    /// The query as it is now, and as the client sent it. A `rewrite` can make them differ.
    fn queries(&self) -> [&[u8]; 2] {
        let mark = memchr::memchr(b'?', self.request_uri);
        [self.args, mark.map_or(&[], |mark| &self.request_uri[mark + 1..])]
    }

    /// `set`, `map` and `rewrite` make copies, which only their bytes give away.
    fn spelling_of_copy(&self, value: &[u8]) -> Spelling {
        // Without these bytes the spellings mean the same. The rest is the operator's glue.
        let is_glue = value == b"?" && !self.args.is_empty() || value.starts_with(b"&");
        if memchr::memchr3(b'%', b'+', b'?', value).is_none() || is_glue {
            return Spelling::Text;
        }

        let stands_in = |whole: &[u8]| memmem::find(whole, value).is_some();
        let first_path = self.request_uri.split(|&byte| byte == b'?').next().unwrap_or_default();
        let in_query = |query| Some(spelling_in_query(query, memmem::find(query, value)?, value));
        if stands_in(self.uri) || stands_in(&Vec::from_iter(percent_decode(first_path))) {
            Spelling::Decoded
        } else if let Some(spelling) = self.queries().into_iter().find_map(in_query) {
            spelling
        } else if value == self.request_uri {
            Spelling::Uri
        } else if stands_in(self.request_uri) {
            Spelling::Path
        } else {
            Spelling::Text
        }
    }
}

/// Of a `value` that begins at the offset `start` of a `query`.
fn spelling_in_query(query: &[u8], start: usize, value: &[u8]) -> Spelling {
    let field = query[..start].rsplit(|&byte| byte == b'&').next().unwrap_or_default();
    if field.contains(&b'=') && !value.contains(&b'&') {
        Spelling::Argument
    } else {
        Spelling::Query
    }
}

#[cfg(any(test, fuzzing))]
impl<T: AsRef<[u8]>> From<T> for Variable {
    fn from(text: T) -> Self {
        Self::new(text.as_ref(), Spelling::Text)
    }
}
