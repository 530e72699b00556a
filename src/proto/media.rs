//! Media types, as far as they decide how a body is shown.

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

/// The type and subtype.
pub fn essence(content_type: &[u8]) -> &[u8] {
    content_type.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii()
}
