//! Sends a part of the answer for each task as it ends, no faster than the sink takes them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use http::StatusCode;

use super::sink::{BodyWriter, Transfer};
use crate::engine::{Record, Results, TaskId};
use crate::format::{Decision, Format, Rendering};
use crate::response::Outcome;

/// Parts are written together up to about this size.
const WRITE_SIZE: usize = 64 * 1024;
/// The size of a part without its key, headers and body.
const OVERHEAD: usize = 96;

pub struct PartSender<'a, B> {
    writer: B,
    format: &'a dyn Format,
    /// Tasks whose parts are not made yet. A part can be several times the size of its body, and
    /// only the body counts against `fanout_max_buffered`.
    backlog: VecDeque<TaskId>,
    transfer: Option<Transfer<'a>>,
}

impl<'a, B: BodyWriter> PartSender<'a, B> {
    pub fn new(writer: B, format: &'a dyn Format) -> Self {
        Self { writer, format, backlog: VecDeque::new(), transfer: None }
    }

    pub fn push(&mut self, task: TaskId) {
        self.backlog.push_back(task);
    }

    /// Whether the sink has yet to take the part of a task that has ended.
    pub fn is_behind(&self) -> bool {
        self.transfer.is_some() || !self.backlog.is_empty()
    }

    /// Returns `Ready` once the sink has caught up, or has closed.
    pub fn poll_send(&mut self, cx: &mut Context, results: &mut Results) -> Poll<()> {
        loop {
            if let Some(transfer) = &mut self.transfer {
                ready!(transfer.poll(cx, &mut self.writer));
                self.transfer = None;
            }
            if self.backlog.is_empty() {
                return Poll::Ready(());
            }

            let (format, tasks) = (self.format, self.take_some(results));
            self.transfer = Some(Transfer::new(Rendering::new(async move |out| {
                for task in tasks {
                    format.render_task(&task, out).await;
                }
            })));
        }
    }

    /// Sends the remaining parts and the end of the answer.
    pub async fn finish(mut self, results: &mut Results, status: StatusCode) {
        poll_fn(|cx| self.poll_send(cx, results)).await;

        let (format, decision) = (self.format, Decision { results, status });
        let mut end = Transfer::new(Rendering::new(async |out| format.render(decision, out).await));
        poll_fn(|cx| end.poll(cx, &mut self.writer)).await;
        self.writer.finish(None);
    }

    fn take_some(&mut self, results: &mut Results) -> Vec<Record> {
        let (mut tasks, mut size) = (Vec::new(), 0);
        while let Some(task) = (size < WRITE_SIZE).then(|| self.backlog.pop_front()).flatten() {
            let body = results[task].take_body();
            let mut task = results[task].clone();
            if let Outcome::Responded(response) = &mut task.outcome {
                response.body = body;
            }
            let response =
                task.outcome.response().map_or(0, |it| it.head.headers.size() + it.body.len());
            size += OVERHEAD + task.key.len() + response;
            tasks.push(task);
        }
        tasks
    }
}
