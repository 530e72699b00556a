//! Values, and how each is spelled: whether it is percent-encoded, decoded or typed.

use memchr::memmem;
use percent_encoding::percent_decode;

use crate::json::Picked;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spelling {
    /// Of no known kind. The operator may have written a piece of a URL.
    #[default]
    Text,
    /// A header or a cookie: as `Text`, but the client's.
    Header,
    /// From the decoded path: `$uri`, or a capture of it.
    Decoded,
    /// `$request_uri`, as the client encoded it.
    Uri,
    /// A part of that which begins in the path.
    Path,
    /// The query, or a part of it.
    Query,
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
    pub bytes: Vec<u8>,
    pub spelling: Spelling,
    /// If not, it is empty.
    pub is_found: bool,
}

/// A request's URI, where nginx keeps it.
pub struct Sources<'a> {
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

impl Variable {
    pub fn header(value: &[u8]) -> Self {
        Self { bytes: value.to_vec(), spelling: Spelling::Header, is_found: true }
    }
}

impl Sources<'_> {
    /// Copies a variable. nginx has no types, but a value points into what it was taken from.
    pub fn variable(&self, value: &[u8]) -> Variable {
        let lies_in = |whole: &[u8]| whole.as_ptr_range().contains(&value.as_ptr());

        let spelling = if lies_in(self.args) {
            Spelling::Query
        } else if lies_in(self.request_uri) {
            if value.len() == self.request_uri.len() { Spelling::Uri } else { Spelling::Path }
        } else if lies_in(self.uri) {
            Spelling::Decoded
        } else {
            self.spelling_of_copy(value)
        };
        Variable { bytes: value.to_vec(), spelling, is_found: true }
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
        if stands_in(self.uri) || stands_in(&Vec::from_iter(percent_decode(first_path))) {
            Spelling::Decoded
        } else if stands_in(self.args) {
            Spelling::Query
        } else if value == self.request_uri {
            Spelling::Uri
        } else if stands_in(self.request_uri) {
            Spelling::Path
        } else {
            Spelling::Text
        }
    }
}

#[cfg(any(test, fuzzing))]
impl<T: AsRef<[u8]>> From<T> for Variable {
    fn from(text: T) -> Self {
        Self { bytes: text.as_ref().into(), spelling: Spelling::Text, is_found: true }
    }
}
