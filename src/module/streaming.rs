//! The `ndjson` format: a line for each task as it ends.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::StatusCode;

use super::answer;
use super::config::Location;
use crate::engine::{Fanout, TaskId, Work};
use crate::nginx::response::Responder;
use crate::nginx::stream::Stream;
use crate::wire::output::Output;
use crate::wire::{batch, report};

/// Lines are written together up to about this size.
const BATCH: usize = 16 * 1024;

pub struct Streaming<'a> {
    stream: Stream<'a>,
    location: &'a Location,
    /// Tasks whose lines are not made yet. A line can be several times the size of its body, and
    /// only the body counts against `fanout_max_buffered`.
    backlog: VecDeque<TaskId>,
    /// What is left to send of the lines that are made.
    pieces: VecDeque<Bytes>,
    behind: bool,
}

impl<'a> Streaming<'a> {
    pub fn start(responder: &'a Responder, location: &'a Location) -> Self {
        let stream = Stream::start(responder, &answer::head(StatusCode::OK, answer::NDJSON, true));
        Self { stream, location, backlog: VecDeque::new(), pieces: VecDeque::new(), behind: false }
    }

    pub fn push(&mut self, task: TaskId) {
        self.backlog.push_back(task);
        self.behind = true;
    }

    /// Whether the client has yet to take the line of a task that has ended.
    pub fn is_behind(&self) -> bool {
        self.behind
    }

    /// Ready once the client has caught up, or has left.
    pub fn poll_send<W: Work>(&mut self, cx: &mut Context, fanout: &mut Fanout<W>) -> Poll<()> {
        loop {
            while let Some(piece) = self.pieces.front_mut() {
                piece.advance(ready!(self.stream.poll_write(cx, piece)));
                if piece.is_empty() {
                    self.pieces.pop_front();
                }
            }

            ready!(self.stream.poll_flush(cx));
            if self.backlog.is_empty() {
                self.behind = false;
                return Poll::Ready(());
            }

            let mut lines = Output::default();
            while let Some(task) =
                (lines.size() < BATCH).then(|| self.backlog.pop_front()).flatten()
            {
                let record = &fanout.ledger()[task];
                if self.location.is_batch() {
                    batch::write_response(&mut lines, record);
                    lines.put(b"\n");
                } else {
                    report::write_line(&mut lines, record, answer::detail(self.location));
                }
                fanout.drop_body(task);
            }
            self.pieces.extend(lines.into_pieces());
        }
    }

    /// Sends the remaining lines and the last one, and ends the request.
    pub async fn finish<W: Work>(mut self, fanout: &mut Fanout<'_, W>, status: StatusCode) {
        poll_fn(|cx| self.poll_send(cx, fanout)).await;
        self.pieces.extend(report::render_done(status, fanout.ledger().totals()));
        poll_fn(|cx| self.poll_send(cx, fanout)).await;
        self.stream.finish();
    }
}
