//! One request and its response, on an HTTP/2 stream of their own.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use hyper::body::{Body, Incoming};

use super::group::StreamPermit;
use crate::attempt::state::Attempt;
use crate::attempt::transport::error::Error;
use crate::attempt::transport::exchange::{self, Exchange};
use crate::attempt::transport::h2::{Connection, STREAM_WINDOW, Upload};
use crate::attempt::transport::reader::ResponseReader;
use crate::engine::Phase;
use crate::proto::{Protocol, ResponseEvent, grpc, h2};
use crate::request::{Payload, Request};
use crate::response::{AttemptResult, Failure};
use crate::{runtime, slices};

/// h2 takes about this many bytes for each frame that waits to be read.
const FRAME_OVERHEAD: usize = 250;

/// A stream whose head has come.
struct Http2Exchange {
    body: Incoming,
    upload: Option<Rc<Payload>>,
    permit: StreamPermit,
    /// The number of frames that have been read, and their bytes.
    frames: (u64, u64),
}

/// A stream that waits for its head. Dropping it resets the stream.
struct AwaitedHead<'a, F: Future> {
    head: Option<Pin<&'a mut F>>,
    upload: &'a Option<Rc<Payload>>,
    connection: &'a Connection,
}

/// The connection of `permit` must be open. If no head comes, the caller gets the permit back.
pub async fn exchange(
    mut permit: StreamPermit,
    attempt: &Rc<Attempt>,
    request: &Rc<Request>,
) -> Result<AttemptResult, (h2::Error, StreamPermit)> {
    let upload = (!request.body.is_empty()).then(|| Rc::new(request.body.clone()));
    let (mut reader, connection) = (ResponseReader::new(attempt, request), &*permit.connection);

    let read = 'head: {
        let sent = match encode(connection, attempt, request, Upload::new(upload.as_ref())) {
            Ok(encoded) => connection.send(encoded),
            Err(error) => break 'head Err(error),
        };
        let sent = pin!(sent);
        permit.is_unfinished = true;
        let mut awaited = AwaitedHead { head: Some(sent), upload: &upload, connection };
        let head = awaited.head.as_mut().expect("it is there").await;
        awaited.head = None;

        head.map(|head| {
            connection.note_answer();
            attempt.enter(Phase::Body);
            let (head, body) = head.into_parts();
            let emit = &mut |event: ResponseEvent| reader.read(event);
            (h2::decode_head(&head, &body, emit), body)
        })
    };

    let (read, body) = match read {
        Ok(read) => read,
        Err(error) => {
            permit.is_unfinished = matches!(error, h2::Error::Malformed(_) | h2::Error::Upload);
            return Err((error, permit));
        }
    };
    let open = Http2Exchange { body, upload, permit, frames: (0, 0) };
    if let Err(failure) = read {
        return Ok(reader.without_body(failure, open.is_sent()));
    }

    let mut exchange = Some(open);
    let result = poll_fn(|cx| exchange::poll_response(cx, &mut exchange, &mut reader)).await;
    Ok(result.map_err(|failure| exchange.expect("only a response takes it").permit.blame(failure)))
}

fn encode(
    connection: &Connection,
    attempt: &Attempt,
    request: &Request,
    body: Upload,
) -> Result<http::Request<Upload>, h2::Error> {
    let (target, headers) = request.head();
    let encoder = &mut *connection.encoder.borrow_mut();
    let mut encoded =
        encoder.encode(&request.method, request.tls.is_some(), target, headers, body)?;

    let deadline = attempt.job.client_deadline.filter(|_| request.protocol == Protocol::Grpc);
    if let Some(deadline) = deadline {
        let left = grpc::format_timeout(deadline.saturating_duration_since(runtime::now()));
        let left = left.try_into().expect("digits and a letter");
        encoded.headers_mut().entry(grpc::TIMEOUT).or_insert(left);
    }
    Ok(encoded)
}

impl Exchange for Http2Exchange {
    fn poll(&mut self, cx: &mut Context, reader: &mut ResponseReader) -> Poll<Result<(), Failure>> {
        while !self.body.is_end_stream() {
            if reader.room() == 0 {
                return Poll::Pending;
            }
            let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(cx)) else { break };
            let frame =
                frame.map_err(|error| Error::Stream(h2::Error::from(error).after_head()))?;
            h2::decode_frame(&frame, &mut |event: ResponseEvent| reader.read(event))?;
            let size = frame.data_ref().map_or(0, |data| data.len());
            self.frames = (self.frames.0 + 1, self.frames.1 + size as u64);
            ready!(slices::poll_spend(cx, size));
        }
        self.permit.is_unfinished = !self.is_sent();
        Poll::Ready(Ok(()))
    }

    fn is_sent(&self) -> bool {
        !is_uploading(&self.upload)
    }

    /// The server may fill the stream's window, in frames like those that it has sent so far.
    fn most_unread(&self) -> usize {
        let (count, bytes) = self.frames;
        let frames = u64::from(STREAM_WINDOW) * count / bytes.max(count).max(1);
        STREAM_WINDOW as usize + frames as usize * FRAME_OVERHEAD
    }
}

/// hyper holds a weak reference to the body until it has sent all of it.
fn is_uploading(upload: &Option<Rc<Payload>>) -> bool {
    upload.as_ref().is_some_and(|body| Rc::weak_count(body) > 0)
}

impl Drop for Http2Exchange {
    /// hyper cannot be told to end an upload whose response has begun. An upload that waits for a
    /// window would keep its stream for ever, so the connection takes no more streams and ends.
    fn drop(&mut self) {
        if !self.is_sent() {
            self.permit.connection.is_retired.set(true);
        }
    }
}

impl<F: Future> Drop for AwaitedHead<'_, F> {
    /// Retires the connection if it is still uploading and the head has come unseen by the task.
    fn drop(&mut self) {
        if is_uploading(self.upload) && self.head.take().and_then(|it| it.now_or_never()).is_some()
        {
            self.connection.is_retired.set(true);
        }
    }
}
