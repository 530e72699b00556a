//! Makes a response of a response's events.

use std::time::{Duration, SystemTime};

use http::StatusCode;

use super::collector::Collector;
use super::content::{Coding, Content};
use super::error::Error;
use super::options::{KeepBody, KeepHead, Options};
use crate::engine::{Failure, Response};
use crate::memory::{self, Full};
use crate::proto::{Fields, Header, Headers, Media, ParsedHead, Protocol, ResponseEvent, grpc};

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
pub struct CodedResponse {
    pub response: Box<Response>,
    coding: Option<Coding>,
}

/// A response whose head has come.
pub struct Reader {
    /// Without its body.
    response: Box<Response>,
    /// None if that goes to the tap.
    content: Option<Content>,
}

impl Reader {
    /// Takes in the next event. The head makes the reader.
    pub fn read(
        reader: &mut Option<Self>,
        event: ResponseEvent,
        options: &Options,
    ) -> Result<(), Failure> {
        options.shared.tries.note(options.task, |attempt| match &event {
            ResponseEvent::Head(head) => attempt.head = Some((head.version, head.status)),
            ResponseEvent::Chunk(bytes) => attempt.bytes += bytes.len() as u64,
            _ => {}
        });

        match (event, &mut *reader) {
            (ResponseEvent::Head(head), _) => {
                if let Some(content) = &mut reader.insert(Self::new(&head, options)?).content {
                    content.expect(head.length.unwrap_or(0))?;
                }
            }
            (ResponseEvent::Chunk(bytes), Some(Self { content: Some(content), .. })) => {
                content.push(bytes)?
            }
            (ResponseEvent::Chunk(bytes), _) => {
                options.tap.inspect(|tap| tap.bytes().extend_from_slice(bytes));
            }
            (ResponseEvent::Trailers(fields), Some(Self { response, .. }))
                if response.head.trailers.is_some()
                    || response.grpc.as_ref().is_some_and(|it| it.is_stated) =>
            {
                expect_trailers(response);
                response.grpc = grpc::Status::stated(fields).map(Box::new);
                read_pushback(response, fields);
                if let KeepHead::Whole = options.shared.head {
                    response.head.trailers = Some(Headers::end_to_end(fields.iter()).collect());
                }
                charge(response)?;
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
    ) -> Result<CodedResponse, Failure> {
        let decides = |Self { response, content }: &mut Self| {
            content.is_some() && (is_sent || !response.ok) && options.can_lose_body(response)
        };
        let Some(Self { mut response, .. }) = reader.take_if(decides) else { return Err(failure) };
        response.body_error = Some(failure.cause);
        Ok(CodedResponse { response, coding: None })
    }

    /// For an exchange that must wait. The same, once the attempt's time is up.
    pub fn if_late(
        reader: &mut Option<Self>,
        is_sent: bool,
        options: &Options,
    ) -> Option<CodedResponse> {
        if reader.is_none() || options.shared.tries.may_wait_for_body(options.task) {
            return None;
        }
        Self::without_body(reader, Error::LateBody.into(), is_sent, options).ok()
    }

    pub fn finish(self, options: &Options) -> CodedResponse {
        let Self { mut response, content } = self;
        if options.request.protocol == Protocol::Grpc {
            let missing = || grpc::Status::new(grpc::UNKNOWN, "the response has no grpc-status");
            response.ok = response.grpc.get_or_insert_with(|| missing().into()).code == grpc::OK;
        }
        let coding = content.as_ref().and_then(Content::coding);
        response.body = content.map(Content::finish).unwrap_or_default();
        CodedResponse { response, coding }
    }

    fn new(head: &ParsedHead, options: &Options) -> Result<Self, Failure> {
        #[cfg(any(test, feature = "planted-panic"))]
        assert!(!head.fields.iter().any(|header| header.is("x-panic")), "a planted panic");

        let mut response = Box::<Response>::default();
        keep_head(&mut response, head, options.shared.head);

        if options.request.protocol == Protocol::Grpc {
            response.grpc = grpc::Status::of_head(head).map(Box::new);
            match response.grpc {
                Some(_) => read_pushback(&mut response, head.fields),
                None => expect_trailers(&mut response),
            }
            response.ok = response.grpc.as_ref().is_none_or(|status| status.code == grpc::OK);
        } else {
            response.ok = options.shared.success.contains(head.status)
                || head.status == StatusCode::NOT_MODIFIED && options.request.is_conditional();
        }

        let tap = options.tap.filter(|_| response.ok && head.length != Some(0));
        let content = tap.is_none().then(|| Content::new(head, options));
        if content.as_ref().and_then(Content::coding).is_some() {
            response.head.headers = for_decoded(&response.head.headers);
        }
        charge(&mut response)?;
        tap.inspect(|tap| tap.open(response.clone(), head.length));
        Ok(Self { response, content })
    }
}

fn keep_head(response: &mut Response, head: &ParsedHead, keep: KeepHead) {
    response.head.status = head.status;

    let headers = head.fields.iter();
    for header in headers.clone() {
        if header.is("content-type") {
            response.media = Media::of(header.value());
        } else if header.is("retry-after") {
            response.retry_after = parse_retry_after(&header.text());
        } else if header.is("set-cookie") {
            response.sets_cookie = true;
        }
        if let KeepHead::Named(names) = keep {
            if header.is_any(OF_CACHING) || names.iter().any(|name| header.is(name)) {
                response.head.headers.push(header);
            }
        }
    }

    if let KeepHead::Whole = keep {
        response.head.reason = head.reason();
        response.head.headers.extend(Headers::end_to_end(headers));
    }
}

/// The status of a call is in its trailers, and any that its head had does not count.
fn expect_trailers(response: &mut Response) {
    response.head.headers.retain(|header| !header.is_any(grpc::OF_STATUS));
    response.head.trailers = Some(Headers::default());
}

/// `fields` are those that have ended a call.
fn read_pushback(response: &mut Response, fields: Fields) {
    if let Some(header) = fields.get(grpc::PUSHBACK) {
        response.retry_after = grpc::parse_pushback(&header.text());
        response.forbids_retry = response.retry_after.is_none();
    }
}

/// Counts all that a response holds besides its body, unless that is little.
fn charge(response: &mut Response) -> Result<(), Full> {
    let size = response.head.headers.size()
        + response.head.trailers.as_ref().map_or(0, Headers::size)
        + response.grpc.as_ref().map_or(0, |status| status.message.len());
    if size > SMALL_HEAD {
        response.charge = Some(memory::hold(size)?.into());
    }
    Ok(())
}

impl CodedResponse {
    pub async fn decode(self, options: &Options<'_>) -> Result<Box<Response>, Failure> {
        let Self { mut response, coding } = self;
        // The answer to HEAD has the header and no body.
        let Some(coding) = coding.filter(|_| !response.body.is_empty()) else {
            return Ok(response);
        };
        // Boxed, so that other tasks do not carry the space.
        let decode =
            Box::pin(coding.decode(&response.body, Collector::new(options, KeepBody::Decoded)));
        match decode.await {
            Ok(body) => response.body = body,
            Err(failure) if options.can_lose_body(&response) => {
                (response.body, response.body_error) = (<_>::default(), Some(failure.cause));
            }
            Err(failure) => return Err(failure),
        }

        if matches!(options.shared.head, KeepHead::Whole) && !response.body.is_empty() {
            let length = response.body.len().to_string();
            response.head.headers.extend(Header::new(b"Content-Length", length.as_bytes()));
        }
        Ok(response)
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
