//! Joins the engine to a job's source and to its attempts.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::relays::Relays;
use super::worker::Worker;
use crate::attempt::{self, Attempt, Fetcher, JobContext, TaskInput};
use crate::engine::{Deadline, Disposition, Expansion, Results, Start, Task, TaskId, Work};
use crate::limit::{Share, Shares};
use crate::location::Fetching;
use crate::request::{Page, is_idempotent, is_safe};
use crate::response::{AttemptResult, Body, Cause, Failure, Outcome};
use crate::slices;
use crate::source::Source;
use crate::upstream::{Peer, SLOW, Scarce};

/// How long a stored task waits after the worker has refused it. This does not count as a retry.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);

pub struct JobWork<'a> {
    pub worker: &'static Worker,
    pub job: &'a Rc<JobContext>,
    pub source: &'a dyn Source,
    /// The streamed responses, under `fanout_buffering off`.
    pub relays: Option<Box<Relays>>,
    /// Whether any task may change something on its server.
    pub writes: Cell<bool>,
    /// The fan-out's timeout, unless the client has given a shorter one.
    pub timeout: Cell<Option<Duration>>,
    /// Whether a stored task that must wait for a retry goes to the spool.
    pub hands_over: Cell<bool>,
}

impl<'a> JobWork<'a> {
    pub fn new(worker: &'static Worker, job: &'a Rc<JobContext>, source: &'a dyn Source) -> Self {
        let relays = (!job.settings().buffering).then(|| Relays::new(job.clone()).into());
        let (writes, timeout, hands_over) = Default::default();
        Self { worker, job, source, relays, writes, timeout, hands_over }
    }

    /// Whether any of the `groups` may change something. An unknown method counts as a write.
    pub fn any_writes(&self, groups: usize) -> bool {
        !(0..groups)
            .all(|it| self.source.method(it, &TaskInput::Alone).as_ref().is_some_and(is_safe))
    }

    /// Whether the peers that a task could go to are known, and all pass the `test`.
    pub fn all_peers(&self, group: usize, input: &TaskInput, test: impl Fn(&Peer) -> bool) -> bool {
        if let Some(peer) = input.peer() {
            return test(peer);
        }
        let origin = self.source.origin(group, input);
        let peers = origin.and_then(|origin| self.worker.client.hosts.last_peers(&origin));
        peers.is_some_and(|it| it.up().next().is_some() && it.up().all(|peer| test(peer)))
    }

    #[inline(never)]
    fn start_shared(
        &self,
        attempt: Rc<Attempt>,
        fetching: &'static Fetching,
    ) -> LocalBoxFuture<'a, AttemptResult> {
        let source = self.source;
        let request = move |input: &TaskInput, page: Option<&Page>| match page {
            None => source.request(fetching.group, input),
            Some(page) => source.page_request(fetching.group, input, page),
        };
        attempt::run_shared(self.worker.fetcher(), attempt, fetching, request).boxed_local()
    }

    /// Reads the responses that have outlived their attempts. It is ready if none is being dropped.
    pub fn poll_relays(&self, cx: &mut Context) -> Poll<()> {
        self.relays.as_ref().map_or(Poll::Ready(()), |relays| relays.poll(cx))
    }

    /// Lets go of what only the answer needed.
    pub fn on_answer(&self) {
        self.job.is_answered.set(true);
        self.source.on_answer();
        self.relays.iter().for_each(|relays| relays.on_answer());
    }
}

impl Work for JobWork<'_> {
    type Input = TaskInput;
    type Attempt = Rc<Attempt>;

    fn expand(&self, group: usize, results: &Results) -> Expansion<'_, TaskInput> {
        self.source.expand(group, results)
    }

    #[inline(always)]
    fn share(&self, runners: &'static Shares, group: usize, input: &TaskInput) -> Share {
        let depth = self.job.snapshot.depth;
        let key =
            || self.source.origin(group, input).map(|it| it.share_key(depth)).unwrap_or_default();
        match input.peer() {
            Some(peer) => peer.share(Scarce::Runners, runners, depth, key),
            None => runners.of_host(key()),
        }
    }

    fn is_stalled(&self, group: usize, input: &TaskInput) -> bool {
        self.all_peers(group, input, |peer| peer.is_stalled(SLOW))
    }

    fn is_idempotent(&self, group: usize, input: &TaskInput) -> bool {
        self.source.method(group, input).as_ref().is_some_and(is_idempotent)
    }

    fn shortcut(&self, group: usize, input: &TaskInput, now: Instant) -> Option<Outcome> {
        let handling =
            Some(self.source.handling(group)).filter(|it| Fetcher::has_shortcut(self.job, it))?;
        let request = self.source.request(group, input).ok()?;
        slices::add(request.size() as usize);
        self.worker.fetcher().hit(self.job, handling, input, &request, now).map(Outcome::Responded)
    }

    #[inline]
    fn start(&self, start: Start<Self>) -> (Rc<Attempt>, LocalBoxFuture<'_, AttemptResult>) {
        let (source, group) = (self.source, start.record.group);
        let attempt = Attempt::of_task(self.job, source.handling(group), start);
        if let Some(fetching) = &attempt.handling.fetching {
            return (attempt.clone(), self.start_shared(attempt, fetching));
        }
        let request = move |attempt: &Attempt| source.request(group, &attempt.input);
        (attempt.clone(), attempt::run(&self.worker.client, attempt, request).boxed_local())
    }

    fn deadline(attempt: &Rc<Attempt>) -> &Deadline {
        &attempt.deadline
    }

    fn was_sent(attempt: &Rc<Attempt>) -> bool {
        attempt.was_sent()
    }

    fn of_earlier_pages(attempt: &Rc<Attempt>) -> usize {
        attempt.of_earlier_pages() as usize
    }

    fn stop_reading(attempt: &Rc<Attempt>) -> bool {
        attempt.stop_reading()
    }

    fn time_out(&self, attempt: &Rc<Attempt>, limit: Duration) -> Failure {
        attempt.time_out(limit)
    }

    fn expire(&self, attempt: Option<&Rc<Attempt>>) -> Failure {
        let name = match self.timeout.get() {
            None => "the client's timeout".into(),
            // A task from the spool has only the rest of the timeout, so the message gives no number.
            Some(_) if self.hands_over.get() => "fanout_timeout".into(),
            Some(timeout) => format!("fanout_timeout ({timeout:?})"),
        };
        // Only the configured timeout counts against a server, or a client could mark them all as failed.
        attempt
            .zip(self.timeout.get())
            .inspect(|(attempt, timeout)| attempt.blame_timeout(*timeout));

        let what = attempt.map_or("not started", |it| it.wait_reason().unwrap_or("no response"));
        Failure::new(Cause::Timeout, format!("{what} within {name}"))
            .at(attempt.and_then(|it| it.server()))
    }

    #[inline]
    fn on_result(
        &self,
        attempt: &Rc<Attempt>,
        result: &mut AttemptResult,
        pause: Option<Duration>,
        spend_budget: impl FnOnce() -> bool,
    ) -> Disposition {
        attempt.runner.set(None);
        match (&mut *result, &self.relays) {
            (Ok(response), Some(relays)) if matches!(response.body, Body::Stream(_)) => {
                relays.add(attempt, response)
            }
            (Ok(response), _) if response.has_next_page => return Disposition::Continue,
            (Ok(_), _) => {}
            (Err(failure), _) => {
                attempt.release();
                *failure = failure.clone().at(attempt.server());
            }
        }

        let is_stored = self.job.settings().persists;
        let is_refused = || result.as_ref().is_err_and(|it| it.is_refusal(attempt.sent.get()));
        match pause {
            _ if is_stored && is_refused() => Disposition::Release(REFUSAL_PAUSE, handed_over()),
            Some(pause) if !self.hands_over.get() && spend_budget() => Disposition::Retry(pause),
            Some(pause) if is_stored => Disposition::Release(pause, handed_over()),
            _ => Disposition::End,
        }
    }

    #[inline(always)]
    fn followers<'i>(&self, _: usize, input: &'i TaskInput) -> &'i [u32] {
        if let TaskInput::Chunk(chunk) = input { &chunk.distances } else { &[] }
    }

    #[inline(always)]
    fn split(&self, _: usize, input: &TaskInput, outcome: &Outcome) -> Option<Vec<Outcome>> {
        if let TaskInput::Chunk(chunk) = input { Some(chunk.take_outcomes(outcome)) } else { None }
    }

    /// A write to no server has no quorum, and an access check that asked no server must deny.
    fn may_be_empty(&self) -> bool {
        !(self.writes.get() || self.job.snapshot.is_check)
    }

    fn review(&self, results: &Results, tasks: &[Task<Self>]) -> Vec<(TaskId, Failure)> {
        let server = |task: TaskId| tasks[task].attempt.as_ref().and_then(|it| it.server());
        let conflicts = self.job.location.format.conflicts(results).into_iter();
        conflicts.map(|(task, error)| (task, Failure::from(error).at(server(task)))).collect()
    }
}

/// How a task ends in memory when it goes on from the spool.
pub fn handed_over() -> Failure {
    Failure::new(Cause::HandedOver, "goes on from the spool")
}
