//! The content codings that the module can undo (RFC 9110, section 8.4).

use super::headers::Header;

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
