//! What a `Response` takes from a server's head and trailers.

use std::time::{Duration, SystemTime};

use crate::location::Location;
use crate::memory::{self, Full};
use crate::proto::{Coding, Fields, Header, Headers, Media, ParsedHead, Protocol, grpc};
use crate::request::Request;
use crate::response::Response;

/// The headers that describe the coded bytes, and are not true of the decoded ones.
const OF_CODED_BYTES: &[&str] = &[
    "accept-ranges",
    "content-digest",
    "content-encoding",
    "content-length",
    "content-md5",
    "digest",
    "repr-digest",
];

/// A head larger than this counts against `fanout_max_memory`.
const SMALL_HEAD: usize = 1024;

/// Returns the response without its body, and whether it has a `Content-Encoding`. It has the headers
/// that are `kept`, or with `None` all of them.
#[inline(always)]
pub fn read(
    head: &ParsedHead,
    request: &Request,
    location: &Location,
    kept: Option<&[String]>,
) -> (Box<Response>, bool) {
    #[cfg(any(test, feature = "planted-panic"))]
    assert!(head.fields.get("x-panic").is_none(), "a planted panic");

    let (mut response, mut has_coding) = (Box::<Response>::default(), false);
    response.head.status = head.status;
    for header in head.fields.iter() {
        if header.is("content-type") {
            response.media = Media::of(header.value());
        } else if header.is("content-encoding") {
            has_coding = true;
        } else if header.is("retry-after") {
            response.retry_after = parse_retry_after(&header.text());
        } else if header.is("set-cookie") {
            response.sets_cookie = true;
        }

        // These two limit the caching of any answer that is made from this response.
        let is_rule = header.is("cache-control") || header.is("vary");
        response.has_cache_rules |= is_rule;
        if kept.is_some_and(|names| is_rule || names.iter().any(|it| header.is(it))) {
            response.head.headers.push(header);
        }
    }
    if kept.is_none() {
        response.head.reason = head.reason();
        response.head.headers = Headers::end_to_end(head.fields.iter()).collect();
    }

    match request.protocol {
        Protocol::Grpc => begin_call(&mut response, head),
        _ => response.ok = location.settings.is_success(head.status, request),
    }
    (response, has_coding)
}

/// Reads the trailers of a gRPC call. Those of other responses are ignored.
pub fn read_trailers(
    response: &mut Response,
    fields: Fields,
    location: &Location,
) -> Result<(), Full> {
    if response.head.trailers.is_none() && !response.grpc.as_ref().is_some_and(|it| it.is_stated) {
        return Ok(());
    }
    expect_trailers(response);
    response.grpc = grpc::Status::stated(fields).map(Box::new);
    read_pushback(response, fields);
    if location.kept_headers.is_none() {
        response.head.trailers = Some(Headers::end_to_end(fields.iter()).collect());
    }
    charge(response)
}

pub fn end_call(response: &mut Response) {
    let missing = || grpc::Status::new(grpc::UNKNOWN, "the response has no grpc-status");
    response.ok = response.grpc.get_or_insert_with(|| missing().into()).code == grpc::OK;
}

/// Keeps only what is true of the body once it is decoded. A strong `ETag` promises the very bytes.
pub fn forget_coded_bytes(response: &mut Response, coding: Coding) {
    let (coded, headers) = (std::mem::take(&mut response.head.headers), &mut response.head.headers);
    for header in coded.iter().filter(|header| !header.is_any(OF_CODED_BYTES)) {
        match header.is("etag") && !header.value().starts_with(b"W/") {
            true => headers.extend(Header::new(header.name(), &[b"W/", header.value()].concat())),
            false => headers.push(header),
        }
    }
    response.coding = Some(coding);
}

/// Counts all that a response holds besides its body, unless that is little.
#[inline(always)]
pub fn charge(response: &mut Response) -> Result<(), Full> {
    let size = response.head.headers.size()
        + response.head.trailers.as_ref().map_or(0, Headers::size)
        + response.grpc.as_ref().map_or(0, |status| status.message.len());
    if size > SMALL_HEAD {
        response.charge = Some(memory::hold(size)?.into());
    }
    Ok(())
}

#[inline(never)]
fn begin_call(response: &mut Response, head: &ParsedHead) {
    response.grpc = grpc::Status::of_head(head).map(Box::new);
    match response.grpc {
        Some(_) => read_pushback(response, head.fields),
        None => expect_trailers(response),
    }
    response.ok = response.grpc.as_ref().is_none_or(|status| status.code == grpc::OK);
}

/// The status of a call is in its trailers, and any status that its head had does not count.
fn expect_trailers(response: &mut Response) {
    response.head.headers.retain(|header| !header.is_any(grpc::OF_STATUS));
    response.head.trailers = Some(Headers::default());
}

/// `fields` are the headers or trailers that have ended a call.
fn read_pushback(response: &mut Response, fields: Fields) {
    if let Some(header) = fields.get(grpc::PUSHBACK) {
        response.retry_after = grpc::parse_pushback(&header.text());
        response.forbids_retry = response.retry_after.is_none();
    }
}

#[cold]
fn parse_retry_after(text: &str) -> Option<Duration> {
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}
