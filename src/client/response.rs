//! Reads a response into a reply, within its limits.

use std::error::Error;
use std::io::{self, Write};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use flate2::write::MultiGzDecoder;
use http::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, TRANSFER_ENCODING,
};
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use hyper::body::{Body as _, Incoming};

use super::headers::end_to_end;
use crate::engine::{Budget, Cause, Failure, Headers, Media, PartialBody, Replay, Reply};

pub(super) const MAX_HEAD: usize = 64 * 1024;
pub(super) const MAX_HEADERS: usize = 1024;

/// Which headers a reply keeps.
#[derive(Clone, Copy, Debug)]
pub enum Keep<'a> {
    Named(&'a [HeaderName]),
    EndToEnd,
}

#[derive(Clone, Copy, Debug)]
pub struct Reading<'a> {
    pub max_body: usize,
    /// Where the body is counted; with none, it is read and dropped.
    pub budget: Option<&'a Rc<Budget>>,
    pub headers: Keep<'a>,
    pub gunzip: bool,
}

/// A response whose head has come.
pub(super) struct Reader {
    /// Not yet judged a success, and without its body.
    reply: Reply,
    decoder: Decoder,
}

enum Decoder {
    Plain(Sink),
    /// With whether any byte has come: the answer to HEAD has the header and no body.
    Gzip(Box<MultiGzDecoder<Sink>>, bool),
}

impl Reader {
    /// `has_length` is whether the head had a `Content-Length`.
    pub fn new(
        head: &mut Parts,
        incoming: &Incoming,
        has_length: bool,
        reading: &Reading,
    ) -> Result<Self, Failure> {
        let mut reply = Reply { status: head.status, ..Reply::default() };
        let (mut gzip, mut chunked) = (false, false);
        let refuse = |message| Err(Failure::new(Cause::Protocol, message));

        for (name, value) in &head.headers {
            let is = |text: &str| value.as_bytes().eq_ignore_ascii_case(text.as_bytes());
            match *name {
                CONTENT_TYPE => reply.media = Media::of(value.as_bytes()),
                CONTENT_ENCODING => gzip = is("gzip") || is("x-gzip"),
                RETRY_AFTER => reply.retry_after = parse_retry_after(value),
                TRANSFER_ENCODING if chunked || has_length || !is("chunked") => {
                    return refuse("unknown or conflicting Transfer-Encoding");
                }
                TRANSFER_ENCODING => chunked = true,
                _ => {}
            }
        }
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            return refuse("the server switched protocols");
        }

        let mut sink =
            Sink { body: reading.budget.map(PartialBody::new), size: 0, limit: reading.max_body };
        let decoder = if gzip && reading.gunzip && sink.body.is_some() {
            head.headers.remove(CONTENT_ENCODING);
            head.headers.remove(CONTENT_LENGTH);
            Decoder::Gzip(MultiGzDecoder::new(sink).into(), false)
        } else {
            sink.expect(incoming.size_hint().exact().unwrap_or(0))?;
            Decoder::Plain(sink)
        };

        reply.headers = keep(&head.headers, reading.headers);
        Ok(Self { reply, decoder })
    }

    pub fn poll_body(
        &mut self,
        incoming: &mut Incoming,
        cx: &mut Context,
    ) -> Poll<Result<(), Failure>> {
        while let Some(frame) = ready!(Pin::new(&mut *incoming).poll_frame(cx)) {
            let Ok(bytes) = frame.map_err(classify)?.into_data() else { continue };
            match &mut self.decoder {
                Decoder::Plain(sink) => sink.push(&bytes)?,
                Decoder::Gzip(decoder, fed) => {
                    *fed = true;
                    decoder.write_all(&bytes).map_err(corrupt)?;
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    pub fn finish(self) -> Result<Reply, Failure> {
        let body = match self.decoder {
            Decoder::Plain(sink) => sink.body,
            Decoder::Gzip(decoder, true) => decoder.finish().map_err(corrupt)?.body,
            Decoder::Gzip(_, false) => None,
        };
        Ok(Reply { body: body.map(PartialBody::finish).unwrap_or_default(), ..self.reply })
    }
}

pub(super) fn head_too_large() -> Failure {
    Failure::new(
        Cause::TooLarge,
        format!("response head over {MAX_HEAD} bytes or {MAX_HEADERS} lines"),
    )
}

pub(super) fn classify(error: hyper::Error) -> Failure {
    let cause = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
    let own = cause.and_then(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
    let message = cause.map(ToString::to_string).unwrap_or_default();

    if let Some(failure) = own {
        Failure::clone(failure)
    } else if error.is_parse_too_large() {
        head_too_large()
    } else if error.is_user() {
        Failure::new(Cause::Internal, message)
    } else if error.is_parse() {
        Failure::new(Cause::Protocol, message)
    } else {
        Failure::new(Cause::Protocol, message).replay(Replay::Idempotent)
    }
}

/// An error of the gzip decoder, or of the sink behind it.
fn corrupt(error: io::Error) -> Failure {
    error.downcast().unwrap_or_else(|error| Failure::new(Cause::Protocol, error.to_string()))
}

struct Sink {
    body: Option<PartialBody>,
    size: usize,
    limit: usize,
}

impl Sink {
    fn expect(&mut self, more: u64) -> Result<(), Failure> {
        if more > (self.limit - self.size) as u64 {
            let message = format!("body exceeds fanout_max_body ({} bytes)", self.limit);
            return Err(Failure::new(Cause::TooLarge, message));
        }
        self.body.as_mut().map_or(Ok(()), |body| body.reserve(more as usize))
    }

    fn push(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.expect(bytes.len() as u64)?;
        self.size += bytes.len();
        self.body.as_mut().map_or(Ok(()), |body| body.push(bytes))
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Values are copied: each would otherwise keep hyper's whole read buffer alive.
fn keep(headers: &HeaderMap, keep: Keep) -> Headers {
    let copy = |(name, value): (&HeaderName, &HeaderValue)| {
        Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
    };
    match keep {
        Keep::EndToEnd => end_to_end(headers.iter()).filter_map(copy).collect(),
        Keep::Named(names) => (names.iter())
            .flat_map(|name| headers.get_all(name).iter().map(move |value| (name, value)))
            .filter_map(copy)
            .collect(),
    }
}

fn parse_retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?;
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}
