//! Sends an answer that is made of all the results at once.

use std::future::poll_fn;
use std::task::Poll;

use http::StatusCode;

use super::location::Location;
use super::sink::{BodyWriter, Sink};
use super::transfer::Transfer;
use crate::format::{Detail, Format, Overloaded, Rendering, Report, Results};
use crate::log::Level;
use crate::memory::{self, Full};
use crate::slices::SLICE;
use crate::telemetry::Recorder;

/// The most text that is made before the head is sent, and the largest answer that nginx's filters
/// are given in one go.
const AT_ONCE: usize = 8 * 1024 * 1024;

pub async fn answer(
    location: &Location,
    results: Results<'_>,
    sink: &impl Sink,
    recorder: &Recorder<'_>,
) {
    recorder.settled();

    // A whole head has more than `fanout_report_headers` names.
    let headers = location.settings.detail().headers && !location.format.needs().whole_head;
    let report = Report(Detail { body: false, headers });
    let format: &dyn Format =
        if location.format.can_show(results) { &*location.format } else { &report };

    if let Err(full) = send(format, results, sink, recorder).await {
        recorder.failure(Level::Error, format_args!("fanout cannot make its answer: {full}"));
        let results = Results { status: StatusCode::SERVICE_UNAVAILABLE, ..results };
        send(&Overloaded(full), results, sink, recorder).await.expect("a report cannot fail");
    }
}

async fn send(
    format: &dyn Format,
    results: Results<'_>,
    sink: &impl Sink,
    recorder: &Recorder<'_>,
) -> Result<(), Full> {
    let head = format.head(results);
    let mut rendering = Rendering::new(async |out| format.render(results, out).await);

    let is_whole = sink.while_open(poll_fn(|cx| match rendering.poll(cx) {
        Poll::Pending if is_enough(rendering.copied()) => Poll::Ready(Ok(false)),
        made => made.map_ok(|()| true),
    }));
    let is_whole = is_whole.await.transpose()?;
    recorder.answered(head.status);

    match is_whole.map(|is_whole| is_whole.then(|| rendering.size())) {
        None => {}
        Some(Some(..=AT_ONCE)) => {
            sink.send(&head, std::iter::from_fn(|| rendering.next_piece()).collect())
        }
        Some(length) => {
            let (mut writer, mut transfer) = (sink.start(&head, length), Transfer::new(rendering));
            sink.while_open(poll_fn(|cx| transfer.poll(cx, &mut writer))).await;
            writer.finish();
        }
    }
    Ok(())
}

/// Whether the rest of an answer must wait until so much of it has been sent.
fn is_enough(copied: usize) -> bool {
    copied >= AT_ONCE || copied > 0 && !memory::has_room(SLICE)
}
