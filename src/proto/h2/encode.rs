//! The head of a request, as hyper wants it.

use std::borrow::Cow;

use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderName, HeaderValue, Method, Request, Uri, Version};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::error::Error;
use crate::proto::headers::Header;

/// What nginx takes in a client's URI, and `Uri` does not.
const REFUSED: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>').add(b'`');

/// `target` must be escaped. hyper leaves out the headers that only HTTP/1 has.
pub fn encode<'a, B>(
    method: &Method,
    is_secure: bool,
    target: &[u8],
    headers: impl Iterator<Item = Header<'a>>,
    body: B,
) -> Result<Request<B>, Error> {
    let (mut request, mut uri) = (Request::new(body), http::uri::Parts::default());

    for header in headers {
        let value = header.value().trim_ascii();
        if header.is("host") {
            uri.authority = Authority::try_from(value).ok();
        } else {
            let name = HeaderName::from_bytes(header.name()).ok();
            (name.zip(HeaderValue::from_bytes(value).ok()))
                .and_then(|(name, value)| request.headers_mut().try_append(name, value).ok())
                .ok_or(Error::Unfit("a header"))?;
        }
    }

    let escaped = || PathAndQuery::try_from(&*Cow::from(percent_encode(target, REFUSED)));
    let target = PathAndQuery::try_from(target).or_else(|_| escaped());
    uri.path_and_query = Some(target.or(Err(Error::Unfit("the URI")))?);
    uri.scheme = Some(if is_secure { Scheme::HTTPS } else { Scheme::HTTP });

    *request.uri_mut() = Uri::from_parts(uri).or(Err(Error::Unfit("the Host")))?;
    *request.method_mut() = method.clone();
    *request.version_mut() = Version::HTTP_2;
    Ok(request)
}
