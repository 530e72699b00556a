//! Runs an exchange up to the end of its response, or for a streamed one up to the head.

use std::task::{Context, Poll};

use super::reader::ResponseReader;
use crate::response::{AttemptResult, Body, BodyStream, Failure};

/// One request and its response, over either version of HTTP. Dropping it gives them up.
pub trait Exchange: 'static {
    /// Passes what arrives to `reader`, while that has room. It is ready once the response has ended.
    fn poll(&mut self, cx: &mut Context, reader: &mut ResponseReader) -> Poll<Result<(), Failure>>;

    /// Whether the whole request has been sent.
    fn is_sent(&self) -> bool;

    /// The most memory that the response can take in this process while nobody polls for it.
    fn most_unread(&self) -> usize {
        0
    }
}

struct Stream<E> {
    /// The exchange, or how it has ended already.
    exchange: Result<E, Result<(), Failure>>,
    reader: ResponseReader,
}

/// Polls for the response. If it is streamed, the `exchange` is moved into its body.
#[inline]
pub fn poll_response<E: Exchange>(
    cx: &mut Context,
    exchange: &mut Option<E>,
    reader: &mut ResponseReader,
) -> Poll<AttemptResult> {
    let open = exchange.as_mut().expect("the exchange has not been taken");
    // The job must get a streamed head as it came, so the trailers that may follow are not read yet.
    let polled = if reader.stream().is_some() { Poll::Pending } else { open.poll(cx, reader) };

    Poll::Ready(match polled {
        _ if reader.stream().is_some() => into_stream(polled, exchange, reader),
        Poll::Ready(Ok(())) => Ok(reader.finish()),
        Poll::Ready(Err(failure)) => reader.without_body(failure, open.is_sent()),
        Poll::Pending => return reader.if_late(open.is_sent()).map_or(Poll::Pending, Poll::Ready),
    })
}

fn into_stream<E: Exchange>(
    polled: Poll<Result<(), Failure>>,
    exchange: &mut Option<E>,
    reader: &mut ResponseReader,
) -> AttemptResult {
    let open = exchange.take().expect("the exchange has not been taken");
    let exchange = if let Poll::Ready(end) = polled { Err(end) } else { Ok(open) };
    let (mut response, reader) = reader.split();
    response.body = Body::Stream(Box::new(Stream { exchange, reader }));
    Ok(response)
}

impl<E: Exchange> BodyStream for Stream<E> {
    fn poll_end(&mut self, cx: &mut Context) -> Poll<AttemptResult> {
        let end = match &mut self.exchange {
            Ok(exchange) => std::task::ready!(exchange.poll(cx, &mut self.reader)),
            Err(end) => end.clone(),
        };
        self.exchange = Err(end.clone());
        Poll::Ready(end.map(|()| self.reader.finish()))
    }

    fn bytes(&mut self) -> &mut Vec<u8> {
        self.reader.stream().expect("the body is streamed").1
    }

    fn is_full(&self) -> bool {
        self.reader.room() == 0
    }

    fn most_unread(&self) -> usize {
        self.exchange.as_ref().map_or(0, E::most_unread)
    }

    fn close(&mut self, failure: Failure) {
        self.exchange = Err(Err(failure));
        *self.bytes() = Vec::new();
    }

    fn length(&mut self) -> Option<u64> {
        self.reader.stream()?.0
    }

    fn target(&self) -> String {
        self.reader.request.to_string()
    }
}
