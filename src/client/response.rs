//! Reads a response into a reply, within its limits.

use std::error::Error;
use std::future::poll_fn;
use std::io::{self, Write};
use std::pin::Pin;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use flate2::write::MultiGzDecoder;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use hyper::body::{Body as _, Incoming};

use super::headers::end_to_end;
use crate::engine::{Body, Budget, Cause, Failure, Headers, Media, Replay, Reply};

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

/// The reply, not yet judged a success, and the header map, emptied.
pub(super) async fn read(
    status: StatusCode,
    mut headers: HeaderMap,
    mut incoming: Incoming,
    reading: Reading<'_>,
) -> Result<(Reply, HeaderMap), Failure> {
    let body = reading.budget.map(Body::new);
    let mut sink = Sink { body, size: 0, limit: reading.max_body };

    let gzip = reading.gunzip && sink.body.is_some() && is_gzip(&headers);
    if gzip {
        headers.remove(CONTENT_ENCODING);
        headers.remove(CONTENT_LENGTH);
    }

    let mut reply = Reply {
        status,
        headers: keep(&headers, reading.headers),
        media: headers.get(CONTENT_TYPE).map_or(Media::Other, |value| Media::of(value.as_bytes())),
        retry_after: headers.get(RETRY_AFTER).and_then(parse_retry_after),
        ..Reply::default()
    };
    headers.clear();

    if gzip {
        sink = Box::pin(gunzip(&mut incoming, sink)).await?;
    } else {
        sink.expect(incoming.size_hint().exact().unwrap_or(0))?;
        drain(&mut incoming, |bytes| sink.push(bytes)).await?;
    }

    reply.body = sink.body.unwrap_or_default();
    Ok((reply, headers))
}

pub(super) fn classify(error: hyper::Error) -> Failure {
    if error.is_parse_too_large() {
        let message = format!("response head over {MAX_HEAD} bytes or {MAX_HEADERS} lines");
        return Failure::new(Cause::TooLarge, message);
    }

    let cause = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
    let cause = cause.map(ToString::to_string).unwrap_or_default();
    if error.is_user() {
        Failure::new(Cause::Internal, cause)
    } else if error.is_parse() {
        Failure::new(Cause::Protocol, cause)
    } else {
        Failure::new(Cause::Protocol, cause).replay(Replay::Idempotent)
    }
}

async fn drain(
    incoming: &mut Incoming,
    mut take: impl FnMut(&[u8]) -> Result<(), Failure>,
) -> Result<(), Failure> {
    while let Some(frame) = poll_fn(|cx| Pin::new(&mut *incoming).poll_frame(cx)).await {
        frame.map_err(classify)?.data_ref().map_or(Ok(()), |bytes| take(bytes))?;
    }
    Ok(())
}

async fn gunzip(incoming: &mut Incoming, sink: Sink) -> Result<Sink, Failure> {
    let corrupt = |error: io::Error| {
        error.downcast().unwrap_or_else(|error| Failure::new(Cause::Protocol, error.to_string()))
    };

    let mut decoder = MultiGzDecoder::new(sink);
    let mut empty = true;
    drain(incoming, |bytes| {
        empty = false;
        decoder.write_all(bytes).map_err(corrupt)
    })
    .await?;

    // The answer to HEAD has the header and no body.
    if empty { Ok(Sink::default()) } else { decoder.finish().map_err(corrupt) }
}

#[derive(Default)]
struct Sink {
    body: Option<Body>,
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

fn is_gzip(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_ENCODING).map(HeaderValue::as_bytes).is_some_and(|coding| {
        coding.eq_ignore_ascii_case(b"gzip") || coding.eq_ignore_ascii_case(b"x-gzip")
    })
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
