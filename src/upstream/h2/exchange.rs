//! One request and its response, on a stream of their own.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;

use futures_util::FutureExt;
use http::Request;
use hyper::body::Body;

use super::connection::Connection;
use super::upload::Upload;
use crate::engine::{Clock, Failure, Phase};
use crate::proto::{Protocol, ResponseEvent, grpc, h2};
use crate::request::Payload;
use crate::slices;
use crate::upstream::error::Error;
use crate::upstream::network::Socket;
use crate::upstream::options::Options;
use crate::upstream::reader::{CodedResponse, Reader};

pub enum Ending {
    Answered(Result<CodedResponse, Failure>),
    /// No head has come.
    Unanswered(h2::Error),
}

/// A request that hyper has taken.
struct Stream<'a, S, F: Future + Unpin> {
    connection: &'a Connection<S>,
    body: Option<Rc<Payload>>,
    /// Until it has ended.
    response: Option<F>,
}

/// `connection` must be open. Dropping this resets the stream.
pub async fn exchange<S: Socket, C: Clock>(
    connection: &Connection<S>,
    options: &Options<'_>,
) -> Ending {
    let body = Some(&options.request.body).filter(|it| !it.is_empty()).cloned().map(Rc::new);
    let request = match head::<C>(options) {
        Ok(head) => head.map(|()| Upload::new(body.as_ref())),
        Err(error) => return Ending::Unanswered(error),
    };
    let response = pin!(connection.send(request, C::now()));

    let mut stream = Stream { connection, body, response: Some(response) };
    let response = stream.response.as_mut().expect("it is there").await;
    stream.response = None;
    let response = match response {
        Ok(response) => response,
        Err(error) => {
            stream.body = None;
            return Ending::Unanswered(error);
        }
    };
    connection.wire().liveness.answer();
    options.time(Phase::Body);

    let mut reader = None;
    let read = async {
        let mut body = h2::decode_head(response, &mut emit(&mut reader, options))?;
        while !body.is_end_stream() {
            let frame = poll_fn(|cx| {
                let frame = match options.room() {
                    0 => Poll::Pending,
                    _ => Pin::new(&mut body).poll_frame(cx),
                };
                match frame {
                    Poll::Ready(frame) => Poll::Ready(ControlFlow::Continue(frame)),
                    Poll::Pending => Reader::if_late(&mut reader, !stream.is_uploading(), options)
                        .map_or(Poll::Pending, |late| Poll::Ready(ControlFlow::Break(late))),
                }
            });
            let frame = match frame.await {
                ControlFlow::Continue(Some(frame)) => frame,
                ControlFlow::Continue(None) => break,
                ControlFlow::Break(late) => return Ok(late),
            };
            let frame =
                frame.map_err(|error| Error::Stream(h2::Error::from(error).after_head()))?;
            h2::decode_frame(&frame, &mut emit(&mut reader, options))?;
            slices::spend(frame.data_ref().map_or(0, |data| data.len())).await;
        }
        Ok(reader.take().expect("a response has a head").finish(options))
    };
    let read = read.await;
    let is_sent = !stream.is_uploading();
    Ending::Answered(
        read.or_else(|failure| Reader::without_body(&mut reader, failure, is_sent, options)),
    )
}

fn emit(
    reader: &mut Option<Reader>,
    options: &Options,
) -> impl FnMut(ResponseEvent) -> Result<(), Failure> {
    |event| Reader::read(reader, event, options)
}

fn head<C: Clock>(options: &Options) -> Result<Request<()>, h2::Error> {
    let (request, (target, headers)) = (options.request, options.request.head());
    let mut head = h2::encode_head(&request.method, request.tls.is_some(), target, headers)?;

    let deadline = options.shared.client_deadline.filter(|_| request.protocol == Protocol::Grpc);
    if let Some(deadline) = deadline {
        let left = grpc::format_timeout(deadline.saturating_duration_since(C::now()));
        let left = left.try_into().expect("digits and a letter");
        head.headers_mut().entry(grpc::TIMEOUT).or_insert(left);
    }
    Ok(head)
}

impl<S, F: Future + Unpin> Stream<'_, S, F> {
    fn is_uploading(&self) -> bool {
        self.body.as_ref().is_some_and(|body| Rc::weak_count(body) > 0)
    }
}

impl<S, F: Future + Unpin> Drop for Stream<'_, S, F> {
    /// hyper cannot be told to end an upload whose response has begun. One that waits for a window
    /// would keep its stream for ever, so the connection is left to end instead.
    fn drop(&mut self) {
        if self.is_uploading() && self.response.take().is_none_or(|it| it.now_or_never().is_some())
        {
            self.connection.is_retired.set(true);
        }
    }
}
