//! Makes a reply of a response's events.

use std::time::{Duration, SystemTime};

use super::collector::Collector;
use super::content::{Coding, Content};
use super::options::{KeepBody, KeepHead, Options};
use crate::engine::{Failure, Reply};
use crate::memory;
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

/// A larger head counts as memory held.
const SMALL_HEAD: usize = 1024;

/// A whole response, whose body is still as it came.
pub struct Response {
    pub reply: Box<Reply>,
    coding: Option<Coding>,
}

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

    pub fn finish(mut self) -> Response {
        let coding = self.content.coding();
        self.reply.body = self.content.finish();
        Response { reply: self.reply, coding }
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
        if content.coding().is_some() {
            reply.head.headers = for_decoded(&reply.head.headers);
        }
        if reply.head.headers.size() > SMALL_HEAD {
            reply.charge = Some(memory::hold(reply.head.headers.size())?.into());
        }
        Ok(Self { reply, content })
    }
}

impl Response {
    pub async fn decode(self, options: &Options<'_>) -> Result<Box<Reply>, Failure> {
        let Self { mut reply, coding } = self;
        // The answer to HEAD has the header and no body.
        let Some(coding) = coding.filter(|_| !reply.body.is_empty()) else { return Ok(reply) };
        // Boxed, so that other tasks do not carry the space.
        reply.body =
            Box::pin(coding.decode(&reply.body, Collector::new(options, KeepBody::Decoded)))
                .await?;

        if matches!(options.shared.head, KeepHead::Whole) && !reply.body.is_empty() {
            let length = reply.body.len().to_string();
            reply.head.headers.extend(Header::new(b"Content-Length", length.as_bytes()));
        }
        Ok(reply)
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
