//! Makes a reply of a response's events.

use std::time::{Duration, SystemTime};

use super::content::Content;
use super::options::{KeepHead, Options};
use crate::engine::{Failure, Reply};
use crate::proto::{Event, Header, Headers, Media, ParsedHead};

/// Headers that describe the coded bytes, and are not true of the decoded ones.
const OF_CODED_BYTES: &[&str] = &[
    "accept-ranges",
    "content-digest",
    "content-encoding",
    "content-length",
    "content-md5",
    "digest",
    "repr-digest",
];

/// A response whose head has come.
pub struct Reader {
    /// Not yet judged a success, and without its body.
    reply: Box<Reply>,
    content: Content,
}

impl Reader {
    /// Takes in the next event. The head makes the reader.
    pub fn read(reader: &mut Option<Self>, event: Event, options: &Options) -> Result<(), Failure> {
        match (event, &mut *reader) {
            (Event::Head(head), _) => *reader = Some(Self::new(&head, options)?),
            (Event::Chunk(bytes), Some(reader)) => reader.content.push(bytes)?,
            _ => {}
        }
        Ok(())
    }

    pub fn finish(mut self, options: &Options) -> Result<Box<Reply>, Failure> {
        let restates = self.content.is_decoded() && matches!(options.shared.head, KeepHead::Whole);
        self.reply.body = self.content.finish()?;

        if restates && !self.reply.body.is_empty() {
            let length = self.reply.body.len().to_string();
            self.reply.head.headers.extend(Header::new(b"Content-Length", length.as_bytes()));
        }
        Ok(self.reply)
    }

    fn new(head: &ParsedHead, options: &Options) -> Result<Self, Failure> {
        #[cfg(any(test, feature = "planted-panic"))]
        assert!(!head.fields.iter().any(|header| header.is("x-panic")), "a planted panic");

        let (mut reply, content) = (Box::<Reply>::default(), Content::new(head, options)?);
        reply.head.status = head.status;

        let headers = head.fields.iter();
        for header in headers.clone() {
            if header.is("content-type") {
                reply.media = Media::of(header.value());
            } else if header.is("retry-after") {
                reply.retry_after = parse_retry_after(&header.text());
            }
        }

        match options.shared.head {
            KeepHead::Named(names) => {
                for name in names {
                    reply.head.headers.extend(headers.clone().filter(|header| header.is(name)));
                }
            }
            KeepHead::Whole => {
                reply.head.reason = head.reason();
                reply.head.headers.extend(Headers::end_to_end(headers));
            }
        }
        if content.is_decoded() {
            reply.head.headers = for_decoded(&reply.head.headers);
        }
        Ok(Self { reply, content })
    }
}

/// What is true of a body once it is decoded. A strong `ETag` promises the very bytes.
fn for_decoded(coded: &Headers) -> Headers {
    let mut headers = Headers::default();
    for header in coded.iter().filter(|header| !header.is_any(OF_CODED_BYTES)) {
        match header.is("etag") && !header.value().starts_with(b"W/") {
            true => headers.extend(Header::new(header.name(), &[b"W/", header.value()].concat())),
            false => headers.push(header),
        }
    }
    headers
}

fn parse_retry_after(text: &str) -> Option<Duration> {
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}
