//! The head of a request, as hyper wants it.

use std::borrow::Cow;

use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderName, HeaderValue, Method, Request, Uri, Version};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::error::Error;
use crate::proto::headers::Header;

/// What nginx takes in a client's URI, and `Uri` does not.
const REFUSED: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>').add(b'`');

/// Encodes the requests of one connection. Most of them repeat the lines of the one before, and sharing
/// a line costs much less than checking and copying it again.
#[derive(Default)]
pub struct Encoder {
    authority: Option<Authority>,
    lines: Vec<(HeaderName, HeaderValue)>,
}

impl Encoder {
    /// `target` must be escaped. hyper leaves out the headers that only HTTP/1 has.
    pub fn encode<'a, B>(
        &mut self,
        method: &Method,
        is_secure: bool,
        target: &[u8],
        headers: impl Iterator<Item = Header<'a>>,
        body: B,
    ) -> Result<Request<B>, Error> {
        let (mut request, mut uri) = (Request::new(body), http::uri::Parts::default());
        let mut count = 0;

        for header in headers {
            let value = header.value().trim_ascii();
            if header.is("host") {
                self.authority.take_if(|last| last.as_str().as_bytes() != value);
                self.authority = self.authority.take().or_else(|| Authority::try_from(value).ok());
                uri.authority.clone_from(&self.authority);
            } else {
                let (name, value) =
                    self.line(count, header, value).ok_or(Error::Unfit("a header"))?;
                request.headers_mut().try_append(name, value).or(Err(Error::Unfit("a header")))?;
                count += 1;
            }
        }
        self.lines.truncate(count);

        let escaped = || PathAndQuery::try_from(&*Cow::from(percent_encode(target, REFUSED)));
        let target = PathAndQuery::try_from(target).or_else(|_| escaped());
        uri.path_and_query = Some(target.or(Err(Error::Unfit("the URI")))?);
        uri.scheme = Some(if is_secure { Scheme::HTTPS } else { Scheme::HTTP });

        *request.uri_mut() = Uri::from_parts(uri).or(Err(Error::Unfit("the Host")))?;
        *request.method_mut() = method.clone();
        *request.version_mut() = Version::HTTP_2;
        Ok(request)
    }

    /// Returns the line at `index`, and shares what has not changed since the last request.
    fn line(
        &mut self,
        index: usize,
        header: Header,
        value: &[u8],
    ) -> Option<(HeaderName, HeaderValue)> {
        let new_value = || HeaderValue::from_bytes(value).ok();
        match self.lines.get_mut(index).filter(|(name, _)| header.is(name.as_str())) {
            Some((_, last)) if last == value => {}
            Some((_, last)) => *last = new_value()?,
            None => {
                let line = (HeaderName::from_bytes(header.name()).ok()?, new_value()?);
                self.lines.truncate(index);
                self.lines.push(line);
            }
        }
        Some(self.lines[index].clone())
    }
}

#[test]
fn no_request_gets_a_line_of_the_one_before() {
    let mut encoder = Encoder::default();
    crate::fixtures::for_seeds(2000, |rng| {
        let names = ["Host", "Cookie", "cookie", "X-A", "X-B"];
        let line = |_| Header::trusted(names[rng.usize(..5)], ["a", "A", "b"][rng.usize(..3)]);
        let mut headers = Vec::from_iter((0..4).map(line));
        headers.truncate(rng.usize(..5));
        let [shared, fresh] = [&mut encoder, &mut Encoder::default()].map(|it| {
            format!("{:?}", it.encode(&Method::GET, true, b"/", headers.iter().copied(), ()))
        });
        assert_eq!(shared, fresh);
    });
}
