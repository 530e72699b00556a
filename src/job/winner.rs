//! Sends a winner's response as it arrives, under `fanout_buffering off`.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use futures_util::future::{Either, pending, select};

use super::relay::Relay;
use super::sink::{BodyWriter, Sink};
use crate::attempt::JobContext;
use crate::engine::Record;
use crate::location::IgnoreAbort;
use crate::log::Level;
use crate::proto::{Head, grpc};
use crate::response::{Cause, Failure};
use crate::runtime;

pub async fn send(job: &JobContext, sink: &impl Sink, head: Head, mut relay: Relay, task: &Record) {
    let JobContext { location, recorder, client_deadline, .. } = job;
    let server = relay.attempt.server();
    recorder.answered(head.status);

    // A response that has arrived whole needs no streaming, and leaves in one packet.
    if let Some((body, trailers)) = poll_fn(|cx| Poll::Ready(relay.take_whole(cx))).await {
        // As with buffering, the attempt is in the log by the time that the client has its answer.
        recorder.flush();
        return sink.send(&Head { trailers, ..head }, vec![body]);
    }

    // The server has acted on the request by now, and may be silent for long. So watch the client.
    if location.settings.ignore_client_abort != IgnoreAbort::On {
        sink.close_on_abort();
    }
    let length = relay.stream.length().and_then(|it| it.try_into().ok());
    let mut writer = sink.start(&head, length, relay.stream.bytes().is_empty());
    if !writer.wants_body() {
        return writer.finish(None);
    }

    let ended = {
        let pass = pin!(relay.pass(&mut writer));
        let overdue = client_deadline
            .map_or(Either::Right(pending()), |end| Either::Left(runtime::sleep_until(end)));
        sink.while_open(select(overdue, pass)).await.map(|first| match first {
            Either::Left(_) => Err(Failure::new(Cause::Timeout, "the client's timeout has passed")),
            Either::Right((ended, _)) => ended,
        })
    };

    match ended {
        None => {}
        Some(Ok(response)) => writer.finish(response.head.trailers.as_ref()),
        Some(Err(failure)) => {
            let level = if job.is_overdue() { Level::Info } else { Level::Error };
            let (key, failure) = (task.label(), failure.at(server));
            recorder
                .failure(level, format_args!("fanout answer from task {key:?} broke: {failure}"));
            // A gRPC client has the meaning of a server's reset only if it is passed on as a status.
            match failure.reset.filter(|_| job.snapshot.wants_grpc && head.trailers.is_some()) {
                Some(error_code) => {
                    let status =
                        grpc::Status::new(grpc::code_of_reset(error_code), failure.message());
                    writer.finish(Some(&status.fields()));
                }
                None => writer.abort(),
            }
        }
    }
}
