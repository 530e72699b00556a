//! Tells the recorder of each attempt and each task that ends.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::work::JobWork;
use crate::attempt::Attempt;
use crate::engine::{Fanout, TaskId};
use crate::response::{Body, Outcome};
use crate::telemetry::{Failed, Timeline};

/// One task, as the reports see it.
struct TaskView<'a, 'w> {
    work: &'a JobWork<'w>,
    fanout: &'a Fanout<'w, JobWork<'w>>,
    task: TaskId,
    attempt: Option<&'a Attempt>,
}

pub fn retrying<'w>(
    work: &JobWork<'w>,
    fanout: &Fanout<'w, JobWork<'w>>,
    task: TaskId,
    outcome: &Outcome,
) {
    let view = TaskView { work, fanout, task, attempt: fanout.task(task).attempt.as_deref() };
    let pause = fanout.results()[task].pauses.last().expect("a retry comes after a pause");
    view.end_attempt(view.attempt.and_then(|it| it.timeline.as_deref()), pause.start, outcome);
    if !outcome.succeeded() {
        work.job.recorder.retrying(&view.failed(outcome));
    }
}

/// Reports a task that has ended, and drops its last attempt.
#[inline(always)]
pub fn task_ended<'w>(work: &JobWork<'w>, fanout: &mut Fanout<'w, JobWork<'w>>, task: TaskId) {
    let attempt = fanout.take_attempt(task);
    let (view, record) =
        (TaskView { work, fanout, task, attempt: attempt.as_deref() }, &fanout.results()[task]);

    // A task that is handed over has not ended, though its attempt may have.
    if !record.outcome.is_handed_over() {
        work.job.recorder.task_ended(task, record, || view.failed(&record.outcome));
    } else if !record.was_attempting() {
        return;
    }
    // A success that was not timed leaves nothing more to say.
    if work.job.stopwatch.is_some() || !record.outcome.succeeded() {
        let timeline = view.end_last_attempt();
        keep_timings(fanout, task, timeline);
    }
}

/// Gives the tasks that go on their timings so far, for an answer that shows them.
pub fn show_pending(fanout: &mut Fanout<JobWork>) {
    for task in Vec::from_iter(fanout.results().ids()) {
        let timeline = fanout.task(task).attempt.as_ref().and_then(|it| it.timeline.clone());
        keep_timings(fanout, task, timeline);
    }
}

fn keep_timings(
    fanout: &mut Fanout<JobWork>,
    task: TaskId,
    timeline: Option<Rc<RefCell<Timeline>>>,
) {
    if let Some(timeline) = timeline {
        let record = &mut fanout.results_mut()[task];
        record.timings = timeline.borrow().timings(record.ended);
    }
}

impl TaskView<'_, '_> {
    /// Logs the end of the task's last attempt, and returns the task's timeline.
    #[cold]
    fn end_last_attempt(&self) -> Option<Rc<RefCell<Timeline>>> {
        let (results, record) = (self.fanout.results(), &self.fanout.results()[self.task]);
        let stopwatch = self.work.job.stopwatch.as_ref().filter(|_| self.attempt.is_none());
        let without_attempt =
            stopwatch.map(|it| it.start(None, record, results.queued(record.group)));

        // An attempt whose body is streamed ends with that body.
        let streams = record.outcome.success().is_some_and(|it| !matches!(it.body, Body::Full(_)));
        let ends = without_attempt.is_some() || record.was_attempting() && !streams;
        let timeline = without_attempt.or_else(|| self.attempt?.timeline.clone());
        if ends {
            self.end_attempt(timeline.as_deref(), record.ended, &record.outcome);
        }
        timeline
    }

    fn end_attempt(&self, timeline: Option<&RefCell<Timeline>>, end: Duration, outcome: &Outcome) {
        let recorder = &self.work.job.recorder;
        let mut log = timeline.and_then(|timeline| timeline.borrow_mut().stop(end, outcome));
        if let Some(log) =
            log.as_mut().filter(|it| it.request.is_none() && recorder.wants_attempts())
        {
            log.request = self.describe().ok().map(Rc::new);
        }
        recorder.attempt_ended(log.as_ref(), outcome);
    }

    fn failed<'o>(&'o self, outcome: &'o Outcome) -> Failed<'o> {
        let target = self.describe().map_or_else(|written| written, |label| label.to_string());
        let (key, server) =
            (self.fanout.results()[self.task].label(), self.attempt.and_then(Attempt::server));
        Failed { key, outcome, server, target }
    }

    fn describe(&self) -> Result<crate::request::Label, String> {
        let group = self.fanout.results()[self.task].group;
        self.work.source.describe(group, self.fanout.task(self.task).input.as_ref())
    }
}
