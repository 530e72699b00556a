//! The media type and the content coding of a body.

use super::headers::Header;

/// What a `Content-Type` says of its body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Media {
    Json,
    Text,
    #[default]
    Other,
}

impl Media {
    #[inline]
    pub fn of(content_type: &[u8]) -> Self {
        if content_type == b"application/json" {
            return Self::Json;
        }
        let essence = essence(content_type);
        let is = |part: &[u8], name: &str| part.eq_ignore_ascii_case(name.as_bytes());
        let suffix = &essence[essence.len().saturating_sub(5)..];

        if is(suffix, "/json") || is(suffix, "+json") {
            Self::Json
        } else if essence.get(..5).is_some_and(|prefix| is(prefix, "text/")) {
            Self::Text
        } else {
            Self::Other
        }
    }
}

pub fn is_form(content_type: &[u8]) -> bool {
    essence(content_type).eq_ignore_ascii_case(b"application/x-www-form-urlencoded")
}

/// Returns the type and the subtype, without parameters.
pub fn essence(content_type: &[u8]) -> &[u8] {
    content_type.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii()
}

/// A content coding that the module can decode (RFC 9110, section 8.4).
#[derive(Clone, Copy)]
pub enum Coding {
    Gzip,
    Deflate,
}

impl Coding {
    /// Returns the coding that these headers name, or else the name of one that is unknown.
    pub fn of<'a>(headers: impl Iterator<Item = Header<'a>>) -> Result<Option<Self>, Box<str>> {
        let codings: Vec<_> = (headers.filter(|header| header.is("content-encoding")))
            .flat_map(Header::elements)
            .filter(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"))
            .map(|coding| String::from_utf8_lossy(coding).to_ascii_lowercase())
            .collect();

        match &*codings.join(", ") {
            "" => Ok(None),
            "gzip" | "x-gzip" => Ok(Some(Self::Gzip)),
            "deflate" => Ok(Some(Self::Deflate)),
            other => Err(other.into()),
        }
    }
}
