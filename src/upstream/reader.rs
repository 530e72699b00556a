//! Makes a reply of a response's events, within its limits.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use flate2::write::MultiGzDecoder;

use super::error::Error;
use super::options::{KeepBody, KeepHead, Options};
use crate::engine::{Failure, PartialBody, Reply};
use crate::proto::{Event, Header, Headers, Media, ParsedHead};

/// A response whose head has come.
pub struct Reader {
    /// Not yet judged a success, and without its body.
    reply: Box<Reply>,
    coding: Coding,
}

enum Coding {
    Identity(Collector),
    /// With whether any byte has come: the answer to HEAD has the header and no body.
    Gzip(Box<MultiGzDecoder<Collector>>, bool),
}

impl Reader {
    /// Takes in the next event. The head makes the reader.
    pub fn read(reader: &mut Option<Self>, event: Event, options: &Options) -> Result<(), Failure> {
        match (event, &mut *reader) {
            (Event::Head(head), _) => *reader = Some(Self::new(&head, options)?),
            (Event::Chunk(bytes), Some(reader)) => reader.push(bytes)?,
            _ => {}
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Box<Reply>, Failure> {
        let body = match self.coding {
            Coding::Identity(collector) => collector.body,
            Coding::Gzip(decoder, true) => decoder.finish().map_err(corrupt)?.body,
            Coding::Gzip(_, false) => None,
        };
        self.reply.body = body.map(PartialBody::finish).unwrap_or_default();
        Ok(self.reply)
    }

    fn new(head: &ParsedHead, options: &Options) -> Result<Self, Failure> {
        #[cfg(any(test, feature = "planted-panic"))]
        assert!(!head.fields.iter().any(|header| header.is("x-panic")), "a planted panic");

        let (mut reply, mut gzip) = (Box::<Reply>::default(), false);
        reply.head.status = head.status;

        for header in head.fields.iter() {
            let says = |text: &str| header.value().eq_ignore_ascii_case(text.as_bytes());
            if header.is("content-type") {
                reply.media = Media::of(header.value());
            } else if header.is("content-encoding") {
                gzip = says("gzip") || says("x-gzip");
            } else if header.is("retry-after") {
                reply.retry_after = parse_retry_after(&header.text());
            }
        }

        let body = (options.body != KeepBody::No).then(|| PartialBody::new(&options.shared.budget));
        let gunzip = gzip && options.body == KeepBody::Decoded;
        let mut collector = Collector { body, size: 0, limit: options.shared.max_body };
        let coding = if gunzip {
            Coding::Gzip(MultiGzDecoder::new(collector).into(), false)
        } else {
            collector.expect(head.length.unwrap_or(0))?;
            Coding::Identity(collector)
        };

        let is_true = |it: &Header| !(gunzip && it.is_any(&["content-encoding", "content-length"]));
        let headers = head.fields.iter().filter(is_true);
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
        Ok(Self { reply, coding })
    }

    fn push(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        match &mut self.coding {
            Coding::Identity(collector) => collector.push(bytes),
            Coding::Gzip(decoder, fed) => {
                *fed = true;
                decoder.write_all(bytes).map_err(corrupt)
            }
        }
    }
}

/// An error of the gzip decoder, or of the collector behind it.
fn corrupt(error: io::Error) -> Failure {
    error.downcast().unwrap_or_else(|error| Error::Gzip(error).into())
}

struct Collector {
    body: Option<PartialBody>,
    size: usize,
    limit: usize,
}

impl Collector {
    fn expect(&mut self, more: u64) -> Result<(), Failure> {
        if more > (self.limit - self.size) as u64 {
            return Err(Error::LargeBody(self.limit).into());
        }
        self.body.as_mut().map_or(Ok(()), |body| body.reserve(more as usize))
    }

    fn push(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.expect(bytes.len() as u64)?;
        self.size += bytes.len();
        self.body.as_mut().map_or(Ok(()), |body| body.push(bytes))
    }
}

impl Write for Collector {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn parse_retry_after(text: &str) -> Option<Duration> {
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}
