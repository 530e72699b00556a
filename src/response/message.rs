//! A server's response.

use std::cell::OnceCell;
use std::ops::{Deref, Range};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;

use super::collector::FullBody;
use super::failure::{Cause, Failure};
use crate::json;
use crate::limit::Limit;
use crate::memory::Charge;
use crate::program::Document;
use crate::proto::{Coding, Head, Header, Headers, Media, grpc};

/// The response is boxed, so that a task which has none yet is small.
pub type AttemptResult = Result<Box<Response>, Failure>;

#[derive(Clone, Default)]
pub struct Response {
    /// The head has only the headers that the answer or a program may need.
    pub head: Head,
    pub body: Body,
    /// Whether it counts as a success.
    pub ok: bool,
    /// Whether `fanout_success_if` has refused it, although its status is good.
    pub rejected: bool,
    /// The value of `fanout_agree`, and whether most other tasks have that value too.
    pub vote: Option<Vote>,
    pub agrees: Option<bool>,
    pub media: Media,
    /// The content coding that is still to be undone.
    pub coding: Option<Coding>,
    /// Why the body was not read to its end. Nothing needed it, so the status has decided.
    pub body_error: Option<Cause>,
    pub sets_cookie: bool,
    /// Whether it has a `Cache-Control` or a `Vary`. Those are always among its headers.
    pub has_cache_rules: bool,
    /// The status of a gRPC call that has ended.
    pub grpc: Option<Box<grpc::Status>>,
    /// Where the body's value lies if it is well-formed JSON, once `json` has been called.
    pub json_range: OnceCell<Option<Range<usize>>>,
    /// The body as the filters' programs read it, so that it is parsed only once.
    pub document: OnceCell<Document>,
    /// Counts a large head against `fanout_max_memory`.
    pub charge: Option<Rc<Charge>>,
    pub retry_after: Option<Duration>,
    /// Whether the server has asked for no retry, as a gRPC server can.
    pub forbids_retry: bool,
    /// Whether it is a 409 to a key that the module added: an earlier attempt may still be running.
    pub is_key_in_use: bool,
    /// Where it comes from, if not from its task's own request.
    pub cache: Option<CacheUse>,
    /// Whether `split=` has made it for one item.
    pub is_item: bool,
    /// Whether it is a page after which its task asks for another.
    pub has_next_page: bool,
    /// The number of pages that its body is the array of.
    pub pages: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CacheUse {
    Hit,
    Shared,
    Stale,
}

impl CacheUse {
    pub const ALL: [Self; 3] = [Self::Hit, Self::Shared, Self::Stale];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Shared => "shared",
            Self::Stale => "stale",
        }
    }
}

/// A response's body. Only a `Full` one dereferences to any bytes.
pub enum Body {
    Full(FullBody),
    /// The head has counted as a success, and the body is still arriving.
    Stream(Box<dyn BodyStream>),
    /// The job has taken the stream, and holds it until it knows whether this is the answer.
    Held,
    /// The stream goes nowhere, so the response cannot be the answer.
    Dropped,
}

/// The rest of a response. Dropping it closes the connection, or resets the HTTP/2 stream.
pub trait BodyStream {
    /// Reads into `bytes` while that has room. Ends in the head with its trailers.
    ///
    /// Nothing wakes a stream whose buffer is full, so the caller must poll after emptying it.
    fn poll_end(&mut self, cx: &mut Context) -> Poll<AttemptResult>;

    /// What has arrived, and has not been removed from here.
    fn bytes(&mut self) -> &mut Vec<u8>;

    /// Whether `bytes` has no more room.
    fn is_full(&self) -> bool;

    /// The most memory that can pile up behind `bytes` while the stream is not polled.
    fn most_unread(&self) -> usize;

    /// Gives up the rest of the response, which then ends in `failure`.
    fn close(&mut self, failure: Failure);

    /// The size of the whole body, if the head has stated it.
    fn length(&mut self) -> Option<u64>;

    /// The request, for the log.
    fn target(&self) -> String;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vote {
    /// The digest of a value.
    For([u8; 16]),
    /// The task has no value, and agrees with no other.
    Void,
}

impl Response {
    /// The status that says how it went. For gRPC, that is not the one in the head.
    pub fn meaning(&self) -> StatusCode {
        self.grpc.as_ref().map_or(self.head.status, |status| status.as_http())
    }

    /// Whether it has failed, but has a status that a client would take for a success.
    pub fn looks_like_success(&self) -> bool {
        !self.ok && self.meaning().is_success()
    }

    /// Whether the body is in memory or can still be read, so that it can be passed to the client.
    pub fn can_be_passed(&self) -> bool {
        !matches!(self.body, Body::Dropped) && self.body_error.is_none()
    }

    /// Whether it is an item that has been found or is known to be absent, so that no retry asks for it.
    pub fn settles_item(&self) -> bool {
        self.ok || self.is_item && !self.rejected
    }

    /// Whether it ends a gRPC call with a status other than 0.
    pub fn is_failed_call(&self) -> bool {
        self.grpc.as_ref().is_some_and(|status| status.code != grpc::OK)
    }

    /// Returns the body if its media type is JSON and it is well-formed. Only the first call parses it.
    pub async fn json(&self) -> Option<&[u8]> {
        if self.media == Media::Json && self.json_range.get().is_none() {
            let value = json::walk(&self.body, &mut ()).await;
            self.json_range.get_or_init(|| value.ok());
        }
        Some(&self.body[self.json_range.get()?.clone()?])
    }

    /// Returns what `json` has found, if it has been called.
    #[inline]
    pub fn checked_json(&self) -> Option<&[u8]> {
        self.body.get(self.json_range.get()?.clone()?)
    }

    /// Does the work of `json` at once, unless the body is so large that it must pause. Returns whether
    /// the work is done.
    #[inline]
    pub fn check_small_json(&mut self) -> bool {
        let is_small = self.body.len() <= json::SMALL;
        if self.media == Media::Json && is_small && self.json_range.get().is_none() {
            self.json_range = json::check_small(&self.body).into();
        }
        self.media != Media::Json || is_small
    }

    /// Makes a response that has this head and another body, less the headers that are not true of that.
    pub fn with_json_body(&self, body: Body) -> Self {
        let is_of_body = |it: &Header| {
            it.is_of_transfer()
                || it.is_any(Headers::VALIDATORS)
                || it.is_any(&["content-type", "accept-ranges"])
        };
        let own = Header::trusted("Content-Type", "application/json");
        let headers = self.head.headers.iter().filter(|it| !is_of_body(it)).chain([own]).collect();
        Self {
            head: Head { headers, ..self.head.clone() },
            body,
            media: Media::Json,
            sets_cookie: self.sets_cookie,
            has_cache_rules: self.has_cache_rules,
            retry_after: self.retry_after,
            charge: self.charge.clone(),
            ..Self::default()
        }
    }

    pub fn document(&self) -> &Document {
        self.document.get_or_init(|| Document::new(self.body.to_bytes()))
    }
}

impl Body {
    /// The bytes, which can outlive the body and no longer count against `fanout_max_buffered`.
    pub fn to_bytes(&self) -> Bytes {
        if let Self::Full(body) = self { body.bytes.clone() } else { Bytes::new() }
    }

    /// Holds a body from the cache, or from another task's request, to the limits of its new task.
    #[inline]
    pub fn hold_to_limits(&mut self, max_size: usize, budget: &Rc<Limit>) -> Result<(), Failure> {
        let bytes =
            if let Self::Full(body) = std::mem::take(self) { body.bytes } else { Bytes::new() };
        *self = Self::Full(FullBody::within_limits(bytes, max_size, budget)?);
        Ok(())
    }

    /// Changes the bytes, but not what the body counts against `fanout_max_buffered`.
    pub fn replace(&mut self, bytes: Bytes) {
        if let Self::Full(body) = self {
            body.bytes = bytes;
        }
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::Full(FullBody::default())
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self::Full(FullBody { bytes, _permit: None })
    }
}

/// A clone shares the bytes. It leaves a stream where it is.
impl Clone for Body {
    fn clone(&self) -> Self {
        match self {
            Self::Full(_) => self.to_bytes().into(),
            Self::Stream(_) | Self::Held => Self::Held,
            Self::Dropped => Self::Dropped,
        }
    }
}

impl Deref for Body {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        if let Self::Full(body) = self { &body.bytes } else { &[] }
    }
}
