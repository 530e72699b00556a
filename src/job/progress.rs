//! A job while it runs: it takes the engine's events, and watches its client and the worker's exit.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join;
use http::StatusCode;

use super::answer::{CLIENT_CLOSED, answer};
use super::parts::PartSender;
use super::reporter;
use super::shedding::{self, Shedding};
use super::sink::Sink;
use super::work::{JobWork, handed_over};
use super::worker::DetachPermit;
use crate::attempt::{JobContext, TaskInput};
use crate::engine::{Event, Fanout, Plan, Policy, Task, TaskId, Verdict};
use crate::format::Decision;
use crate::log::Level;
use crate::response::Outcome;
use crate::runtime::{self, Shutdown, Sleep};
use crate::slices;
use crate::source::{Claim, Refusal};

/// An attempt's log line, span or stored result counts as this many bytes of work.
const RECORD_COST: usize = 1024;

/// nginx takes a client that has closed only its sending side for gone. Where the tasks would go on
/// anyway, such a client still gets an answer that is ready within this time.
const GRACE: Duration = Duration::from_millis(500);

pub struct Job<'a, S: Sink> {
    work: &'a JobWork<'a>,
    context: &'a JobContext,
    sink: &'a S,
    fanout: Fanout<'a, JobWork<'a>>,
    /// This is set if the format sends a part as each task ends.
    parts: Option<Box<PartSender<'a, S::Writer<'a>>>>,
    permit: Option<DetachPermit>,
    claim: Option<Box<Claim>>,
    shedding: Option<Box<Shedding>>,
    /// When this ends, the job begins to watch for its client's leaving.
    grace: Option<Box<Sleep>>,
    /// Whether the answer is decided, or the sink has closed without one.
    is_settled: bool,
    /// The job's share of the `fanout_tasks_queued` gauge.
    queued: usize,
    /// The last stage of the worker's exit that the job has acted on.
    shutdown: Option<Shutdown>,
}

impl<'a, S: Sink> Job<'a, S> {
    #[inline(always)]
    pub fn new(
        work: &'a JobWork<'a>,
        sink: &'a S,
        mut policy: Policy,
        claim: Option<Box<Claim>>,
    ) -> Self {
        let (context, now) = (&**work.job, runtime::now());
        context.epoch.set(now);
        context.stopwatch.as_ref().inspect(|stopwatch| stopwatch.count_from(now));

        let left = context.client_deadline.map(|end| end.saturating_duration_since(now));
        work.timeout.set(Some(policy.timeout).filter(|&own| left.is_none_or(|left| own <= left)));
        policy.timeout = policy.timeout.min(left.unwrap_or(Duration::MAX));

        Self {
            fanout: Fanout::new(work, policy, now, &work.worker.client.runners, context.log()),
            parts: None,
            permit: None,
            shedding: None,
            grace: None,
            is_settled: false,
            queued: 0,
            shutdown: None,
            work,
            context,
            sink,
            claim,
        }
    }

    /// Runs a job that sends its answer to `sink`.
    pub async fn answer(
        work: &'a JobWork<'a>,
        sink: &'a S,
        plan: Plan<'a, TaskInput>,
        claim: Option<Box<Claim>>,
    ) -> Result<(), Refusal> {
        let (location, settings) = (work.job.location, work.job.settings());
        let answer_timeout = S::IS_CLIENT.then(|| settings.client_limit().0);
        let mut job = Self::new(work, sink, Policy { answer_timeout, ..location.policy() }, claim);
        job.plan(plan);
        if settings.detaches() && job.claim.is_none() {
            job.detach()?;
        }
        work.job.slot.set(S::IS_CLIENT.then_some(&work.worker.client.connections.pressure));
        job.fanout.results_mut().job = job.claim.as_ref().and_then(|claim| claim.id.clone());
        if !settings.outlasts_client(work.writes.get()) {
            sink.close_on_abort();
        } else if S::IS_CLIENT && !settings.accepts_at_once() {
            job.grace = Some(runtime::sleep_until(work.job.epoch.get() + GRACE).into());
        }
        if let Some(head) = location.format.early_head() {
            job.parts =
                Some(PartSender::new(sink.start(&head, None, true), &*location.format).into());
        }

        let mut run = pin!(job.run());
        poll_fn(|cx| {
            let polled = run.as_mut().poll(cx);
            let _ = work.poll_relays(cx);
            work.job.recorder.flush();
            polled.map(Ok)
        })
        .await
    }

    /// Runs a job whose one task comes from the spool, and goes back there for any retry.
    pub async fn deliver(mut self, plan: Plan<'a, TaskInput>, earlier: u32) -> Option<bool> {
        self.plan(plan);
        self.fanout.results_mut()[0].earlier = earlier;
        (self.is_settled, self.shutdown) = (true, Some(Shutdown::Graceful));
        self.context.recorder.detached.set(true);
        self.work.hands_over.set(true);
        self.work.on_answer();

        while self.advance().await.is_some() {}
        self.claim.as_ref()?.was_taken
    }

    fn detach(&mut self) -> Result<(), Refusal> {
        let (worker, location) = (self.work.worker, self.context.location);
        let is_refused = shedding::would_only_wait(self.work, &self.fanout);
        self.keep_permit((!is_refused).then(|| worker.detach(location)).flatten());
        if self.permit.is_some() { Ok(()) } else { Err(Refusal::TooManyDetached) }
    }

    fn keep_permit(&mut self, permit: Option<DetachPermit>) {
        let pressure = permit.as_ref().map(|permit| permit.pressure);
        self.context.permit.set(pressure.filter(|it| shedding::is_subject_to(self.work, it)));
        self.permit = permit;
    }

    fn plan(&mut self, plan: Plan<'a, TaskInput>) {
        self.work.writes.set(self.work.any_writes(plan.len()));
        self.fanout.plan(plan);
    }

    async fn run(&mut self) {
        let (work, context, sink) = (self.work, self.context, self.sink);
        if !S::IS_CLIENT {
            self.hand_over();
        }
        let verdict = self.advance().await.expect("a fan-out is decided before it finishes");
        let status = context.location.format.status(verdict);

        if self.is_settled || self.parts.is_some() {
            if !self.is_settled {
                self.settle(status);
            }
            linger(work, self.finish().await).await;
            if let Some(parts) = self.parts.take() {
                Box::pin(parts.finish(self.fanout.results_mut(), status)).await;
            }
        } else if self.fanout.pending() > 0 {
            Box::pin(self.answer_early(status)).await;
        } else {
            self.stop_holding_client();
            let permit = self.finish().await;
            // From here on, only a discarded body or the answer's own body can still end.
            context.recorder.detached.set(true);
            let answer = answer(work, sink, Decision { results: self.fanout.results(), status });
            if work.relays.is_none() {
                drop(permit);
                return answer.await;
            }
            Box::pin(join(answer, linger(work, permit))).await;
            // A task that is waited for ends with its body, so the discarded bodies are read to the end.
            linger(work, work.worker.detach(context.location)).await;
        }
    }

    /// Sends an answer that shows the tasks as they are now, while they go on.
    async fn answer_early(&mut self, status: StatusCode) {
        let (work, sink) = (self.work, self.sink);
        self.stop_holding_client();
        self.context.recorder.detached.set(true);
        reporter::show_pending(&mut self.fanout);
        let results = self.fanout.results_mut().take_bodies();
        self.hand_over();

        let answer =
            async move { answer(work, sink, Decision { results: &results, status }).await };
        join(answer, async { linger(work, self.finish().await).await }).await;
    }

    /// Runs the tasks that are left after the verdict. Returns the detach permit, so that a slow
    /// client need not hold it.
    async fn finish(&mut self) -> Option<DetachPermit> {
        self.advance().await;
        let JobContext { recorder, location, .. } = self.context;
        let totals = recorder.detached.get().then(|| self.fanout.results().totals());
        // What a stored job leaves unfinished goes on from the spool.
        if let Some(totals) = totals.filter(|it| self.claim.is_none() || it.unfinished == 0) {
            recorder.detached_work_ended(totals, &location.name);
        }
        self.permit.take()
    }

    /// Runs the fan-out up to its verdict, and the next time up to its end.
    fn advance(&mut self) -> impl Future<Output = Option<Verdict>> {
        poll_fn(|cx| {
            let polled = loop {
                let polled = self.poll_advance(cx);
                let is_held_back = self.context.held_back.get() > 0 || self.fanout.is_held_back();
                if polled.is_ready() || !is_held_back {
                    if self.shedding.is_some() {
                        self.shedding = None;
                    }
                    break polled;
                }
                if !self.shedding.get_or_insert_default().poll(cx, self.work, &mut self.fanout) {
                    break polled;
                }
            };
            self.context.recorder.flush();
            self.set_queued(self.fanout.waiting());
            polled
        })
    }

    fn poll_advance(&mut self, cx: &mut Context) -> Poll<Option<Verdict>> {
        self.watch(cx);
        loop {
            // Parts go out once the engine has nothing more to say. Until they have, no task starts.
            let is_behind = self.parts.as_ref().is_some_and(|parts| parts.is_behind());
            self.fanout.pause(is_behind);

            let Poll::Ready(event) = self.fanout.poll_event(cx) else {
                let Some(parts) = self.parts.as_mut().filter(|_| is_behind) else {
                    return Poll::Pending;
                };
                ready!(parts.poll_send(cx, self.fanout.results_mut()));
                self.watch(cx);
                continue;
            };
            match event {
                Event::Retrying(task, outcome, resume) => self.on_retry(task, &outcome, resume),
                Event::Ended(task) => self.on_end(task),
                Event::Disagreed(task, with) => {
                    let (JobContext { recorder, location, .. }, results) =
                        (self.context, self.fanout.results());
                    recorder.disagreed(&results[task].key, &results[with].key, &location.name);
                }
                Event::Starved => self.warn_of_runners(),
                Event::Decided(verdict) => return Poll::Ready(Some(verdict)),
                Event::Finished => return Poll::Ready(None),
            }
            // Thousands of tasks may end at once.
            if self.context.recorder.watch.is_some() || self.claim.is_some() {
                ready!(slices::poll_spend(cx, RECORD_COST));
            }
        }
    }

    /// Acts on the worker's exit, and on the client's leaving.
    fn watch(&mut self, cx: &mut Context) {
        if let Some(stage) = runtime::shutdown().filter(|&stage| self.shutdown != Some(stage)) {
            self.on_shutdown(stage);
        }
        if self.grace.take_if(|grace| grace.poll_unpin(cx).is_ready()).is_some() {
            self.sink.close_on_abort();
        }
        if !self.is_settled && self.sink.poll_closed(cx).is_ready() {
            self.on_client_left();
        }
    }

    fn on_end(&mut self, task: TaskId) {
        self.work.source.on_end(&mut self.fanout.results_mut()[task]);
        reporter::task_ended(self.work, &mut self.fanout, task);
        if let Some(claim) = &mut self.claim {
            claim.ended(task, &self.fanout.results()[task]);
        }
        if self.is_settled {
            self.fanout.results_mut()[task].take_body();
        } else if let Some(parts) = &mut self.parts {
            parts.push(task);
        }
    }

    #[cold]
    fn on_retry(&mut self, task: TaskId, outcome: &Outcome, resume: Duration) {
        reporter::retrying(self.work, &self.fanout, task, outcome);
        let Some(claim) = &mut self.claim else { return };
        let sent = self.fanout.task(task).attempt.as_ref().is_some_and(|it| it.sent.get());
        claim.retrying(task, &self.fanout.results()[task], outcome, resume, sent);
    }

    #[cold]
    fn on_shutdown(&mut self, stage: Shutdown) {
        self.shutdown = Some(stage);
        if stage == Shutdown::Graceful && (self.is_settled || !S::IS_CLIENT) {
            self.hand_over();
        }

        let (open, log) = (self.fanout.results().totals().unfinished, self.context.log());
        if stage == Shutdown::Graceful {
            log.write(
                Level::Warn,
                format_args!("worker is exiting, finishing {open} fanout tasks"),
            );
        } else if self.claim.is_some() {
            self.work.hands_over.set(true);
            self.fanout.end_where(|_, _, _| Some(handed_over()));
        } else {
            let reason = "worker_shutdown_timeout expired";
            log.write(Level::Error, format_args!("{reason}, cancelling {open} fanout tasks"));
            self.fanout.cancel(reason);
        }
    }

    #[cold]
    fn on_client_left(&mut self) {
        let JobContext { recorder, location, .. } = self.context;
        self.settle(CLIENT_CLOSED);
        self.work.on_answer();

        if self.claim.is_some() {
            recorder.detached.set(true);
            return self.hand_over();
        }
        if location.settings.outlasts_client(self.work.writes.get()) && self.permit.is_none() {
            self.keep_permit(self.work.worker.abandon());
            if self.permit.is_none() {
                let message =
                    "the client left, and too many fan-outs go on without theirs, cancelling";
                recorder.failure(Level::Error, format_args!("{message}"));
            }
        }

        recorder.detached.set(self.permit.is_some());
        if self.permit.is_none() {
            self.fanout.cancel("the client left");
        }
    }

    /// Is called once nobody waits for a stored job. It leaves to the spool each retry, each task that
    /// the worker has no room for, and in a worker that is exiting, each task that has not started.
    fn hand_over(&mut self) {
        let work = self.work;
        if self.claim.is_some() && self.permit.is_none() {
            self.keep_permit(work.worker.detach(self.context.location));
        }
        let Some(claim) = &mut self.claim else { return };
        work.hands_over.set(true);

        let mut has_lane = claim.enter_lanes(|lane| work.worker.enter_lane(lane));
        self.fanout.end_where(|task, record, Task { input, .. }| {
            // A server that is slow, but keeps answering, needs many tasks in flight.
            let is_steady = |input| {
                work.all_peers(record.group, input, |peer| peer.server.pace.is_slow_but_steady())
            };
            let is_late = runtime::shutdown().is_some() && record.started.is_none();
            let stays = !record.is_pausing()
                && !is_late
                && self.permit.is_some()
                && (has_lane(task) || input.as_ref().is_some_and(is_steady));
            (!stays).then(handed_over)
        });
    }

    fn stop_holding_client(&mut self) {
        (self.is_settled, self.grace) = (true, None);
        self.context.slot.set(None);
    }

    fn settle(&mut self, status: StatusCode) {
        self.stop_holding_client();
        self.context.recorder.settled(self.fanout.results());
        self.context.recorder.answered(status);
    }

    fn set_queued(&mut self, tasks: usize) {
        if let Some(gauges) = self.work.worker.client.gauges {
            gauges.queued.replace(std::mem::replace(&mut self.queued, tasks), tasks);
        }
    }

    fn warn_of_runners(&self) {
        if self.work.worker.runner_warning.is_due() {
            let message = "no spare runner (fanout_max_runners), running tasks one by one";
            self.context.log().write(Level::Warn, format_args!("{message} until some are free"));
        }
    }
}

/// With a `permit`, reads the streamed bodies that are dropped to their ends, even after the answer.
async fn linger(work: &JobWork<'_>, permit: Option<DetachPermit>) {
    let goes_on = || permit.is_some() && runtime::shutdown() != Some(Shutdown::Overdue);
    poll_fn(|cx| if goes_on() { work.poll_relays(cx) } else { Poll::Ready(()) }).await;
}

impl<S: Sink> Drop for Job<'_, S> {
    fn drop(&mut self) {
        self.set_queued(0);
        if self.context.recorder.detached.get() && self.claim.is_none() {
            let lost = &self.work.worker.lost;
            lost.set(lost.get() + self.fanout.pending());
        }
    }
}
