//! Makes a reply of a response's events.

use std::time::{Duration, SystemTime};

use http::StatusCode;

use super::collector::Collector;
use super::content::{Coding, Content};
use super::error::Error;
use super::options::{KeepBody, KeepHead, Options};
use crate::engine::{Failure, Reply};
use crate::memory::{self, Full};
use crate::proto::{Event, Fields, Header, Headers, Media, ParsedHead, Protocol, grpc};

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

/// Headers that are kept of every response, because they limit the caching of an answer made from it.
const OF_CACHING: &[&str] = &["cache-control", "vary"];

/// A larger head counts as memory held.
const SMALL_HEAD: usize = 1024;

/// A whole response, whose body is still as it came.
pub struct Response {
    pub reply: Box<Reply>,
    coding: Option<Coding>,
}

/// A response whose head has come.
pub struct Reader {
    /// Without its body.
    reply: Box<Reply>,
    /// None if that goes to the tap.
    content: Option<Content>,
}

impl Reader {
    /// Takes in the next event. The head makes the reader.
    pub fn read(reader: &mut Option<Self>, event: Event, options: &Options) -> Result<(), Failure> {
        options.shared.tries.note(options.task, |attempt| match &event {
            Event::Head(head) => attempt.head = Some((head.version, head.status)),
            Event::Chunk(bytes) => attempt.bytes += bytes.len() as u64,
            _ => {}
        });

        match (event, &mut *reader) {
            (Event::Head(head), _) => {
                if let Some(content) = &mut reader.insert(Self::new(&head, options)?).content {
                    content.expect(head.length.unwrap_or(0))?;
                }
            }
            (Event::Chunk(bytes), Some(Self { content: Some(content), .. })) => {
                content.push(bytes)?
            }
            (Event::Chunk(bytes), _) => {
                options.tap.inspect(|tap| tap.bytes().extend_from_slice(bytes));
            }
            (Event::Trailers(fields), Some(Self { reply, .. }))
                if reply.head.trailers.is_some()
                    || reply.grpc.as_ref().is_some_and(|it| it.is_stated) =>
            {
                expect_trailers(reply);
                reply.grpc = grpc::Status::stated(fields).map(Box::new);
                read_pushback(reply, fields);
                if let KeepHead::Whole = options.shared.head {
                    reply.head.trailers = Some(Headers::end_to_end(fields.iter()).collect());
                }
                charge(reply)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// For an exchange that has failed. If it has a head, and nothing needs the body, the status decides.
    /// That is not so for a success to a request that has not been sent whole.
    pub fn without_body(
        reader: &mut Option<Self>,
        failure: Failure,
        is_sent: bool,
        options: &Options,
    ) -> Result<Response, Failure> {
        let decides = |Self { reply, content }: &mut Self| {
            content.is_some() && (is_sent || !reply.ok) && options.can_lose_body(reply)
        };
        let Some(Self { mut reply, .. }) = reader.take_if(decides) else { return Err(failure) };
        reply.body_error = Some(failure.cause);
        Ok(Response { reply, coding: None })
    }

    /// For an exchange that must wait. The same, once the attempt's time is up.
    pub fn if_late(
        reader: &mut Option<Self>,
        is_sent: bool,
        options: &Options,
    ) -> Option<Response> {
        if reader.is_none() || options.shared.tries.may_wait_for_body(options.task) {
            return None;
        }
        Self::without_body(reader, Error::LateBody.into(), is_sent, options).ok()
    }

    pub fn finish(self, options: &Options) -> Response {
        let Self { mut reply, content } = self;
        if options.request.protocol == Protocol::Grpc {
            let missing = || grpc::Status::new(grpc::UNKNOWN, "the response has no grpc-status");
            reply.ok = reply.grpc.get_or_insert_with(|| missing().into()).code == grpc::OK;
        }
        let coding = content.as_ref().and_then(Content::coding);
        reply.body = content.map(Content::finish).unwrap_or_default();
        Response { reply, coding }
    }

    fn new(head: &ParsedHead, options: &Options) -> Result<Self, Failure> {
        #[cfg(any(test, feature = "planted-panic"))]
        assert!(!head.fields.iter().any(|header| header.is("x-panic")), "a planted panic");

        let mut reply = Box::<Reply>::default();
        keep_head(&mut reply, head, options.shared.head);

        if options.request.protocol == Protocol::Grpc {
            reply.grpc = grpc::Status::of_head(head).map(Box::new);
            match reply.grpc {
                Some(_) => read_pushback(&mut reply, head.fields),
                None => expect_trailers(&mut reply),
            }
            reply.ok = reply.grpc.as_ref().is_none_or(|status| status.code == grpc::OK);
        } else {
            reply.ok = options.shared.success.contains(head.status)
                || head.status == StatusCode::NOT_MODIFIED && options.request.is_conditional();
        }

        let tap = options.tap.filter(|_| reply.ok && head.length != Some(0));
        let content = tap.is_none().then(|| Content::new(head, options));
        if content.as_ref().and_then(Content::coding).is_some() {
            reply.head.headers = for_decoded(&reply.head.headers);
        }
        charge(&mut reply)?;
        tap.inspect(|tap| tap.open(reply.clone(), head.length));
        Ok(Self { reply, content })
    }
}

fn keep_head(reply: &mut Reply, head: &ParsedHead, keep: KeepHead) {
    reply.head.status = head.status;

    let headers = head.fields.iter();
    for header in headers.clone() {
        if header.is("content-type") {
            reply.media = Media::of(header.value());
        } else if header.is("retry-after") {
            reply.retry_after = parse_retry_after(&header.text());
        } else if header.is("set-cookie") {
            reply.sets_cookie = true;
        }
        if let KeepHead::Named(names) = keep {
            if header.is_any(OF_CACHING) || names.iter().any(|name| header.is(name)) {
                reply.head.headers.push(header);
            }
        }
    }

    if let KeepHead::Whole = keep {
        reply.head.reason = head.reason();
        reply.head.headers.extend(Headers::end_to_end(headers));
    }
}

/// The status of a call is in its trailers, and any that its head had does not count.
fn expect_trailers(reply: &mut Reply) {
    reply.head.headers.retain(|header| !header.is_any(grpc::OF_STATUS));
    reply.head.trailers = Some(Headers::default());
}

/// `fields` are those that have ended a call.
fn read_pushback(reply: &mut Reply, fields: Fields) {
    if let Some(header) = fields.get(grpc::PUSHBACK) {
        reply.retry_after = grpc::parse_pushback(&header.text());
        reply.forbids_retry = reply.retry_after.is_none();
    }
}

/// Counts all that a reply holds besides its body, unless that is little.
fn charge(reply: &mut Reply) -> Result<(), Full> {
    let size = reply.head.headers.size()
        + reply.head.trailers.as_ref().map_or(0, Headers::size)
        + reply.grpc.as_ref().map_or(0, |status| status.message.len());
    if size > SMALL_HEAD {
        reply.charge = Some(memory::hold(size)?.into());
    }
    Ok(())
}

impl Response {
    pub async fn decode(self, options: &Options<'_>) -> Result<Box<Reply>, Failure> {
        let Self { mut reply, coding } = self;
        // The answer to HEAD has the header and no body.
        let Some(coding) = coding.filter(|_| !reply.body.is_empty()) else { return Ok(reply) };
        // Boxed, so that other tasks do not carry the space.
        let decode =
            Box::pin(coding.decode(&reply.body, Collector::new(options, KeepBody::Decoded)));
        match decode.await {
            Ok(body) => reply.body = body,
            Err(failure) if options.can_lose_body(&reply) => {
                (reply.body, reply.body_error) = (<_>::default(), Some(failure.cause));
            }
            Err(failure) => return Err(failure),
        }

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
