//! Makes a `Response` of the events that either version of HTTP decodes.

use std::rc::Rc;

use http::StatusCode;

use super::error::Error;
use super::head;
use crate::attempt::state::{Attempt, BodyWait};
use crate::format::Name;
use crate::limit::Limit;
use crate::proto::{Coding, Header, ParsedHead, Protocol, ResponseEvent};
use crate::request::Request;
use crate::response::{self, AttemptResult, Body, BodyCollector, Failure, Response};

/// A streamed response is not read while this many bytes wait for the client.
const STREAM_BUFFER: usize = 64 * 1024;

pub struct ResponseReader {
    pub attempt: Rc<Attempt>,
    pub request: Rc<Request>,
    /// The response without its body, once the head has come.
    response: Option<Box<Response>>,
    sink: BodySink,
}

/// Where the body goes.
enum BodySink {
    NoHeadYet,
    Collected(BodyCollector),
    /// It has the size that the head has stated, and the bytes that wait for the client.
    Streamed(Option<u64>, Vec<u8>),
    /// The body has this coding, which the module cannot undo. Only an empty one can be read.
    Undecodable(Box<str>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum KeepBody {
    /// The body is read and dropped.
    No,
    Verbatim,
    /// The body stays coded for the client to decode, except for gzip that nobody asked for.
    Relayed,
    Decoded,
}

impl ResponseReader {
    pub fn new(attempt: &Rc<Attempt>, request: &Rc<Request>) -> Self {
        let (attempt, request) = (attempt.clone(), request.clone());
        Self { attempt, request, response: None, sink: BodySink::NoHeadYet }
    }

    /// Returns the stated size and the waiting bytes of a body that is streamed.
    pub fn stream(&mut self) -> Option<(Option<u64>, &mut Vec<u8>)> {
        if let BodySink::Streamed(length, bytes) = &mut self.sink {
            Some((*length, bytes))
        } else {
            None
        }
    }

    /// How many bytes it can take now.
    pub fn room(&self) -> usize {
        match &self.sink {
            BodySink::Streamed(_, bytes) => STREAM_BUFFER.saturating_sub(bytes.len()),
            _ if self.attempt.handling.streams => STREAM_BUFFER,
            _ => usize::MAX,
        }
    }

    #[inline(always)]
    pub fn read(&mut self, event: ResponseEvent) -> Result<(), Failure> {
        match (event, &mut self.response) {
            (ResponseEvent::Head(head), _) => self.read_head(&head),
            (ResponseEvent::Chunk(bytes), _) => self.read_chunk(bytes),
            (ResponseEvent::Trailers(fields), Some(response)) => {
                Ok(head::read_trailers(response, fields, self.attempt.job.location)?)
            }
            _ => Ok(()),
        }
    }

    /// Returns the response, once it has ended.
    #[inline(always)]
    pub fn finish(&mut self) -> Box<Response> {
        let mut response = self.response.take().expect("a whole response has a head");
        if self.request.protocol == Protocol::Grpc {
            head::end_call(&mut response);
        }
        if let BodySink::Collected(body) = &mut self.sink {
            response.body = Body::Full(body.finish());
        }
        response
    }

    /// Returns a copy of the head of a streamed response, and a reader for the rest.
    pub fn split(&mut self) -> (Box<Response>, Self) {
        let rest = std::mem::replace(self, Self::new(&self.attempt, &self.request));
        (rest.response.clone().expect("a streamed response has a head"), rest)
    }

    /// Ends an exchange that has failed. If it has a head, and nothing needs the body, the status
    /// decides. That is not so for a success to a request which has not been sent whole.
    #[cold]
    pub fn without_body(&mut self, failure: Failure, is_sent: bool) -> AttemptResult {
        let decides = |response: &mut Box<Response>| {
            (is_sent || !response.ok) && can_lose_body(&self.attempt, &self.request, response)
        };
        let Some(mut response) = self.response.take_if(decides) else { return Err(failure) };
        (response.body_error, response.coding) = (Some(failure.cause), None);
        Ok(response)
    }

    /// Is called when the exchange must wait. Once the attempt's time is up, it tries `without_body`.
    #[inline]
    pub fn if_late(&mut self, is_sent: bool) -> Option<AttemptResult> {
        self.response.as_ref()?;
        if self.attempt.body_wait.get() != BodyWait::Stopped {
            self.attempt.body_wait.set(BodyWait::Waiting);
            return None;
        }
        self.without_body(Error::LateBody.into(), is_sent).ok().map(Ok)
    }

    #[inline(always)]
    fn read_head(&mut self, parsed: &ParsedHead) -> Result<(), Failure> {
        let Self { attempt, request, .. } = self;
        attempt.note(|log| log.head = Some((parsed.version, parsed.status)));
        let (job, max_body) = (&attempt.job, attempt.job.settings().max_body);
        let (mut response, has_coding) =
            head::read(parsed, request, job.location, attempt.kept_headers());

        // The status of a gRPC call comes after its body, and is all that `auth_request` wants.
        let needs_end = job.snapshot.is_check && request.protocol == Protocol::Grpc;
        let streams = attempt.handling.streams && !needs_end && parsed.length != Some(0);
        let keep = match keeps_body(attempt, request) {
            KeepBody::No if job.settings().pass_status.contains(parsed.status) => KeepBody::Decoded,
            keep => keep,
        };

        // A range is a part of the coded bytes, and cannot be decoded alone.
        let is_whole = parsed.status != StatusCode::PARTIAL_CONTENT;
        let coding = if has_coding { Coding::of(parsed.fields.iter()) } else { Ok(None) };
        self.sink = match (coding, keep) {
            _ if streams && response.ok => BodySink::Streamed(parsed.length, Vec::new()),
            (Ok(Some(coding)), KeepBody::Decoded)
            | (Ok(Some(coding @ Coding::Gzip)), KeepBody::Relayed)
                if is_whole || keep == KeepBody::Decoded =>
            {
                head::forget_coded_bytes(&mut response, coding);
                let budget = job.coded_budget.get_or_init(|| Limit::new(job.budget.max));
                BodySink::Collected(BodyCollector::coded(max_body, budget))
            }
            (Err(name), KeepBody::Decoded) => BodySink::Undecodable(name),
            (_, KeepBody::No) => BodySink::Collected(BodyCollector::new(max_body, None)),
            _ => BodySink::Collected(BodyCollector::new(max_body, Some(&job.budget))),
        };

        head::charge(&mut response)?;
        self.response = Some(response);
        match (&mut self.sink, parsed.length) {
            (BodySink::Collected(body), Some(length)) => body.expect(length),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn read_chunk(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.attempt.note(|log| log.bytes += bytes.len() as u64);
        match &mut self.sink {
            BodySink::Collected(body) => return body.push(bytes),
            BodySink::Undecodable(coding) => return Err(Error::Coding(coding.clone()).into()),
            BodySink::Streamed(_, waiting) => waiting.extend_from_slice(bytes),
            BodySink::NoHeadYet => unreachable!("a head comes first"),
        }
        Ok(())
    }
}

/// Undoes the content coding of a whole response.
pub async fn decode(
    attempt: &Attempt,
    request: &Request,
    mut response: Box<Response>,
) -> AttemptResult {
    // The answer to HEAD names a coding, but has no body.
    let Some(coding) = response.coding.take().filter(|_| !response.body.is_empty()) else {
        return Ok(response);
    };
    attempt.connection.set(None);
    attempt.selection.borrow_mut().release();

    let out = BodyCollector::new(attempt.job.settings().max_body, Some(&attempt.job.budget));
    response.body = match response::decode(coding, &response.body, out).await {
        Ok(body) => body,
        Err(failure) if can_lose_body(attempt, request, &response) => {
            response.body_error = Some(failure.cause);
            Body::default()
        }
        Err(failure) => return Err(failure),
    };

    if attempt.kept_headers().is_none() && !response.body.is_empty() {
        let length = response.body.len().to_string();
        response.head.headers.extend(Header::new(b"Content-Length", length.as_bytes()));
    }
    Ok(response)
}

/// Whether the body of a success decides its result, whenever it comes. A stored task's result is
/// reported later, so its format checks the body even after the answer.
fn is_examined(Attempt { job, handling, .. }: &Attempt) -> bool {
    handling.reads_body || job.location.needs.check && job.settings().persists && !handling.hidden
}

#[inline]
fn keeps_body(attempt: &Attempt, request: &Request) -> KeepBody {
    let location = attempt.job.location;
    let is_shown = !attempt.handling.hidden || location.shape().is_some();
    match location.needs {
        _ if is_examined(attempt) => KeepBody::Decoded,
        needs if !needs.body || !is_shown || attempt.is_after_answer => KeepBody::No,
        needs if !needs.verbatim => KeepBody::Decoded,
        _ if request.accepts_encoding => KeepBody::Verbatim,
        _ => KeepBody::Relayed,
    }
}

/// Whether the status alone decides if the body cannot be read. gRPC's status comes after the body.
fn can_lose_body(attempt: &Attempt, request: &Request, response: &Response) -> bool {
    let (job, format) = (&attempt.job, attempt.job.settings().format);
    // A stored task that the server has accepted must not fail or be resent because of a report.
    let is_in_answer = match (response.ok, job.settings().persists) {
        (true, is_stored) => !(is_stored && format == Name::Json),
        (false, is_stored) => !is_stored && matches!(format, Name::Json | Name::Ndjson | Name::Raw),
    };
    let is_needed = response.ok && is_examined(attempt)
        || is_in_answer && job.location.needs.body && !job.is_answered.get();
    request.protocol != Protocol::Grpc
        && (!is_needed || keeps_body(attempt, request) == KeepBody::No)
}
