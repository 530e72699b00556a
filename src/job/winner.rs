//! Sends a winner's response as it arrives, under `fanout_buffering off`.

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, pending, select};

use super::relay::Relay;
use super::settings::IgnoreAbort;
use super::sink::{BodyWriter, Sink};
use super::surroundings::Surroundings;
use super::worker::Runtime;
use crate::engine::{Cause, Clock, Failure, Record};
use crate::log::Level;
use crate::proto::{Head, grpc};

pub async fn send<R: Runtime>(
    around: &Surroundings<'_, R, impl Sink>,
    head: &Head,
    relay: Relay<'_>,
    task: &Record,
    server: Option<Rc<str>>,
) {
    let Surroundings { location, sink, recorder, client_deadline, .. } = *around;
    recorder.answered(head.status);

    // Even a write has been made by now, and its server may say nothing for a long time.
    if location.settings.ignore_client_abort != IgnoreAbort::On {
        sink.close_on_abort();
    }
    let mut writer = sink.start(head, relay.length());
    if !writer.wants_body() {
        return writer.finish(None);
    }

    let ended = {
        let pass = pin!(relay.pass::<R::Clock>(&mut writer, location.settings.read_timeout));
        let overdue = client_deadline
            .map_or(Either::Right(pending()), |end| Either::Left(R::Clock::sleep_until(end)));
        sink.while_open(select(overdue, pass)).await.map(|first| match first {
            Either::Left(_) => Err(Failure::new(Cause::Timeout, "the client's timeout has passed")),
            Either::Right((ended, _)) => ended,
        })
    };

    match ended {
        None => {}
        Some(Ok(response)) => writer.finish(response.head.trailers.as_ref()),
        Some(Err(failure)) => {
            let level = if around.is_overdue() { Level::Info } else { Level::Error };
            let (key, failure) = (task.label(), failure.at(server.as_deref()));
            recorder
                .failure(level, format_args!("fanout answer from task {key:?} broke: {failure}"));
            // A gRPC client has the meaning of a server's reset only if it is passed on as a status.
            match failure.reset.filter(|_| around.is_grpc && head.trailers.is_some()) {
                Some(error_code) => {
                    let status =
                        grpc::Status::new(grpc::code_of_reset(error_code), failure.message);
                    writer.finish(Some(&status.fields()));
                }
                None => writer.abort(),
            }
        }
    }
}
