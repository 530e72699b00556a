//! Sends a part of the answer for each task as it ends, no faster than the sink takes them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use http::StatusCode;

use super::sink::BodyWriter;
use crate::engine::{Fanout, Record, TaskId, Work};
use crate::format::{Format, Output, Results};

/// Parts are written together up to about this size.
const TOGETHER: usize = 16 * 1024;
/// The size of a part, less its key, headers and body.
const OVERHEAD: usize = 96;

pub struct Streaming<'a, B> {
    writer: B,
    format: &'a dyn Format,
    /// Tasks whose parts are not made yet. A part can be several times the size of its body, and
    /// only the body counts against `fanout_max_buffered`.
    backlog: VecDeque<TaskId>,
    rendering: Option<LocalBoxFuture<'a, Output>>,
    /// What is left to send of the parts that are made.
    pieces: VecDeque<Bytes>,
    behind: bool,
}

impl<'a, B: BodyWriter> Streaming<'a, B> {
    pub fn new(writer: B, format: &'a dyn Format) -> Self {
        let (backlog, pieces) = Default::default();
        Self { writer, format, backlog, rendering: None, pieces, behind: false }
    }

    pub fn push(&mut self, task: TaskId) {
        self.backlog.push_back(task);
        self.behind = true;
    }

    /// Whether the sink has yet to take the part of a task that has ended.
    pub fn is_behind(&self) -> bool {
        self.behind
    }

    /// Ready once the sink has caught up, or has closed.
    pub fn poll_send<W: Work>(&mut self, cx: &mut Context, fanout: &mut Fanout<W>) -> Poll<()> {
        loop {
            if let Some(rendering) = &mut self.rendering {
                self.pieces.extend(ready!(rendering.poll_unpin(cx)).into_pieces());
                self.rendering = None;
            }
            while let Some(piece) = self.pieces.front_mut() {
                piece.advance(ready!(self.writer.poll_write(cx, piece)));
                if piece.is_empty() {
                    self.pieces.pop_front();
                }
            }

            ready!(self.writer.poll_flush(cx));
            if self.backlog.is_empty() {
                self.behind = false;
                return Poll::Ready(());
            }
            self.rendering = Some(render(self.format, self.take_some(fanout)).boxed_local());
        }
    }

    /// Sends the remaining parts and the end of the answer.
    pub async fn finish<W: Work>(mut self, fanout: &mut Fanout<'_, W>, status: StatusCode) {
        poll_fn(|cx| self.poll_send(cx, fanout)).await;

        let mut out = Output::default();
        self.format.render(Results { ledger: fanout.ledger(), status }, &mut out).await;
        self.pieces.extend(out.into_pieces());
        poll_fn(|cx| self.poll_send(cx, fanout)).await;
        self.writer.finish();
    }

    fn take_some<W: Work>(&mut self, fanout: &mut Fanout<W>) -> Vec<Record> {
        let (mut tasks, mut size) = (Vec::new(), 0);
        while let Some(task) = (size < TOGETHER).then(|| self.backlog.pop_front()).flatten() {
            let task = fanout.take_record(task);
            let reply = task.outcome.reply().map_or(0, |it| it.head.headers.size() + it.body.len());
            size += OVERHEAD + task.key.len() + reply;
            tasks.push(task);
        }
        tasks
    }
}

async fn render(format: &dyn Format, tasks: Vec<Record>) -> Output {
    let mut out = Output::default();
    for task in tasks {
        format.render_task(&task, &mut out).await;
    }
    out
}
