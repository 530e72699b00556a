//! What the manual promises, stated over recordings with none of the engine's bookkeeping.

use std::time::Duration;

use super::ms;
use super::player::{End, Recording, Row, RowKey, Seen, Sent, View};
use super::scenario::{Act, GroupSpec, Scenario};
use crate::engine::{Require, Stragglers, Verdict};
use crate::response::{Cause, RetrySafety};

const SUCCESS: End = End::Status(200);
const CANCELLED: End = End::Failed(Cause::Cancelled);

/// A scenario, and what came of it.
#[derive(Debug)]
pub struct Run<'a> {
    pub scenario: &'a Scenario,
    pub recording: &'a Recording,
}

impl Run<'_> {
    pub fn each_task_has_one_result(&self) {
        for (index, group) in self.scenario.groups.iter().enumerate() {
            let keys: Vec<_> = self.rows_of(index).map(|row| row.key).collect();
            match keys[..] {
                _ if self.is_left_out(index) => assert_eq!(keys, []),
                [RowKey::Late | RowKey::Lookup] => {
                    let ended = self.rows_of(index).next().unwrap().ended;
                    assert!(self.known_at(index).is_none_or(|known| ended <= known));
                }
                _ if group.broken => assert_eq!(keys, [RowKey::Broken]),
                _ => {
                    assert_eq!(keys, Vec::from_iter((0..group.tasks.len()).map(RowKey::Task)))
                }
            }
        }
        assert!(self.rows().is_sorted_by_key(|row| row.group));

        for (&task, row) in self.recording.tasks.iter().zip(self.rows()) {
            let ends =
                self.recording.events.iter().filter(|(_, event)| *event == Seen::Ended(task));
            assert_eq!(Vec::from_iter(ends.map(|&(at, _)| at)), [row.ended]);
        }
        let ends =
            self.recording.events.iter().filter(|(_, event)| matches!(event, Seen::Ended(_)));
        assert_eq!(ends.count(), self.rows().len());
    }

    pub fn each_result_is_true(&self) {
        for row in self.rows() {
            let calls = self.calls_of(row);
            let blocked_at = self.blocked_at(row.group);
            assert!(blocked_at.is_none_or(|at| row.ended <= at), "{row:?}");
            assert!(calls.iter().all(|call| call.span.end <= row.ended), "{row:?}");
            assert!(calls.first().is_none_or(|call| Some(call.span.start) == row.started));

            match row.end {
                End::Pending => panic!("{row:?} has no result"),
                End::Expired => assert_eq!(row.ended, self.scenario.policy.timeout),
                CANCELLED if row.started.is_none() && self.drains() => {}
                CANCELLED => assert_eq!(Some(row.ended), self.cancelled_at()),
                End::Failed(Cause::Dependency) => assert_eq!(Some(row.ended), blocked_at),
                End::Failed(Cause::Resolve) => {
                    assert_eq!(Some(row.ended), self.known_at(row.group))
                }
                _ => {
                    let (at, end, _) = self.due(calls.last().unwrap());
                    assert_eq!((row.ended, row.end, row.attempts), (at, end, calls.len()));
                }
            }
        }
    }

    pub fn all_is_done_by_the_deadline(&self) {
        let last = self.rows().iter().map(|row| row.ended).max().unwrap_or_default();
        let finished = self.recording.finished.at;
        assert!(last <= finished && finished <= self.scenario.policy.timeout);
        assert!(self.cancelled_at().is_none_or(|at| finished <= at));

        // Only a lookup that finds nothing can end a fan-out without a result.
        let found =
            (0..self.scenario.groups.len()).any(|group| self.known_at(group) == Some(finished));
        assert!(finished == last || found);
    }

    pub fn only_what_is_safe_is_sent_again(&self) {
        for row in self.rows() {
            let calls = self.calls_of(row);
            assert!(calls.iter().map(|call| call.retried).eq(0..calls.len()));

            for (index, call) in calls.iter().enumerate() {
                let (at, ..) = self.due(call);
                match (calls.get(index + 1), self.pause_after(call)) {
                    (Some(_), None) => panic!("{call:?} was sent again"),
                    (Some(next), Some((least, most))) => {
                        assert_eq!(call.span.end, at);
                        assert!(at + least <= next.span.start, "{next:?}");
                        let is_prompt = next.span.start <= at + most || self.starved_by(at + most);
                        assert!(is_prompt, "{next:?}");
                    }
                    // A retry that is due is left out only if the fan-out would be over by then.
                    (None, Some((_, most))) => {
                        let over = self.cancelled_at().unwrap_or(Duration::MAX);
                        let is_late = at + most >= over.min(self.scenario.policy.timeout);
                        assert!(is_late || self.starved_by(at + most), "{call:?}");
                    }
                    (None, None) => {}
                }
            }
        }
    }

    pub fn the_verdict_is_prompt_and_right(&self) {
        let Recording { undecided, decided, finished, .. } = self.recording;
        let stragglers = self.scenario.policy.stragglers;
        let unfinished = decided.rows.iter().any(|row| row.end == End::Pending);

        let settled = || undecided.iter().filter(|view| self.is_met(view).is_some());
        let drained = |row: &Row| row.end == CANCELLED && !decided.client_left;
        let drained =
            self.drains() && (settled().next().is_some() || decided.rows.iter().any(drained));

        if stragglers == Stragglers::Wait {
            assert_eq!(decided.at, finished.at);
        } else if self.drains() {
            assert_eq!(decided.at, finished.at);
            for view in undecided {
                let mut unstarted = view.rows.iter().filter(|row| row.started.is_none());
                let wrong = if self.is_met(view).is_some() { End::Pending } else { CANCELLED };
                assert!(unstarted.all(|row| row.end != wrong), "{view:?}");
            }
        } else {
            undecided.iter().for_each(|view| assert_eq!(self.is_met(view), None, "{view:?}"));
        }
        assert!(!unfinished || stragglers == Stragglers::Detach);

        let verdict = match self.is_met(decided).expect("the requirement is settled") {
            true if unfinished && self.needed(decided) == 0 => Verdict::Accepted,
            true => Verdict::Met,
            false if drained => Verdict::Unmet,
            false if decided.rows.iter().any(|row| row.end == End::Expired) => Verdict::Expired,
            false => Verdict::Unmet,
        };
        assert_eq!(Vec::from_iter(self.recording.verdicts()), [verdict]);
    }

    pub fn no_task_starts_early(&self) {
        let policy = self.scenario.policy;
        assert!(self.recording.calls.iter().all(|call| call.in_flight <= self.concurrency()));

        let mut starts: Vec<_> = self.rows().iter().filter_map(|row| row.started).collect();
        starts.sort();
        for pair in starts.windows(2) {
            let skipped_stagger = self.ends().any(|end| (pair[0]..=pair[1]).contains(&end));
            assert!(pair[0] + policy.stagger <= pair[1] || skipped_stagger, "stagger: {pair:?}");
        }

        for (row, at) in self.rows().iter().filter_map(|row| Some((row, row.started?))) {
            assert!(self.ready_at(row).is_some_and(|ready| ready <= at), "{row:?}");
            assert!(!self.scenario.pause.contains(&at), "{row:?}");
            assert!(self.busy(at) <= self.concurrency());

            let mut earlier = self.rows().iter().filter(|other| self.turn(other) < self.turn(row));
            let waited = |other| self.waits(other, at) && self.ready_at(other) < Some(at);
            let is_each = self.scenario.groups[row.group].each;
            let may_pass = |other: &Row| is_each || other.group != row.group;
            let is_in_turn = earlier.all(|other| !waited(other) || may_pass(other));
            assert!(is_in_turn, "{row:?} jumped the queue");
        }
    }

    /// With everything at `now` done, a task waits only for a reason.
    pub fn no_task_waits_without_reason(&self, now: Duration, spare_is_free: bool) {
        let policy = self.scenario.policy;
        let Some(row) = self.rows().iter().find(|row| self.waits(row, now)) else { return };

        let starts = self.rows().iter().filter_map(|row| row.started);
        let staggered = starts.filter(|&at| at <= now).max().is_some_and(|last| {
            now < last + policy.stagger && !self.ends().any(|end| last < end && end <= now)
        });
        let busy = self.busy(now);
        if staggered || busy == self.concurrency() || self.scenario.pause.contains(&now) {
            return;
        }

        assert!(self.running(now) > 0 && !spare_is_free, "{row:?} waits at {now:?}");
        assert!(self.starved_by(now));
    }

    fn starved_by(&self, now: Duration) -> bool {
        let warnings =
            self.recording.events.iter().filter(|(_, event)| matches!(event, Seen::Starved));
        matches!(Vec::from_iter(warnings)[..], [&(at, _)] if at <= now)
    }

    fn concurrency(&self) -> usize {
        self.scenario.policy.concurrency.of(self.rows().len())
    }

    fn drains(&self) -> bool {
        self.scenario.policy.stragglers == Stragglers::Drain
    }

    /// The runners in use once everything at `now` is done.
    pub fn running(&self, now: Duration) -> usize {
        self.recording.calls.iter().filter(|call| call.span.contains(&now)).count()
    }

    /// The tasks that count against the concurrency then: those that pause too.
    fn busy(&self, now: Duration) -> usize {
        let runs = |row: &&Row| row.started.is_some_and(|at| at <= now) && now < row.ended;
        self.rows().iter().filter(runs).count()
    }

    /// Every instant at which a task could become free to start.
    pub fn instants(&self) -> impl Iterator<Item = Duration> {
        let of_row = |row: &Row| {
            let next = row.started.map(|at| at + self.scenario.policy.stagger);
            [self.ready_at(row), row.started, next, Some(row.ended)]
        };
        self.rows()
            .iter()
            .flat_map(of_row)
            .flatten()
            .chain([self.scenario.pause.end])
            .chain(self.recording.calls.iter().map(|call| call.span.end))
    }

    fn rows(&self) -> &[Row] {
        &self.recording.finished.rows
    }

    fn rows_of(&self, group: usize) -> impl Iterator<Item = &Row> {
        self.rows().iter().filter(move |row| row.group == group)
    }

    fn calls_of(&self, row: &Row) -> Vec<&Sent> {
        let same = |call: &&Sent| (call.group, RowKey::Task(call.task)) == (row.group, row.key);
        self.recording.calls.iter().filter(same).collect()
    }

    /// When each task that ran gave up its runner.
    fn ends(&self) -> impl Iterator<Item = Duration> {
        self.rows().iter().filter(|row| row.started.is_some()).map(|row| row.ended)
    }

    fn after(&self, group: usize) -> impl Iterator<Item = usize> {
        self.scenario.groups[group].rules.after.iter().copied()
    }

    fn is_left_out(&self, group: usize) -> bool {
        self.scenario.groups[group].left_out
            || self.after(group).any(|other| self.is_left_out(other))
    }

    /// When the last of a group's dependencies succeeded.
    fn released_at(&self, group: usize) -> Option<Duration> {
        self.after(group).try_fold(Duration::ZERO, |at, other| {
            let ready = self.released_at(other)?.max(self.known_at(other)?);
            let ended = |at: Duration, row: &Row| (row.end == SUCCESS).then(|| at.max(row.ended));
            self.rows_of(other).try_fold(at.max(ready), ended)
        })
    }

    /// When the first task that a group depends on, directly or not, ended without success.
    fn blocked_at(&self, group: usize) -> Option<Duration> {
        let failures = self.after(group).flat_map(|other| {
            let failed = self.rows_of(other).filter(|row| row.end != SUCCESS);
            failed.map(|row| row.ended).chain(self.blocked_at(other))
        });
        failures.min()
    }

    fn known_at(&self, index: usize) -> Option<Duration> {
        let GroupSpec { late, lookup, .. } = self.scenario.groups[index];
        let asked = if late { self.released_at(index)? } else { Duration::ZERO };
        Some(asked + lookup.unwrap_or_default())
    }

    fn ready_at(&self, row: &Row) -> Option<Duration> {
        let RowKey::Task(_) = row.key else { return None };
        Some(self.released_at(row.group)?.max(self.known_at(row.group)?))
    }

    fn waits(&self, row: &Row, now: Duration) -> bool {
        now < row.started.unwrap_or(row.ended) && self.ready_at(row).is_some_and(|at| at <= now)
    }

    /// A task's place in the queue.
    fn turn(&self, row: &Row) -> (usize, Option<usize>) {
        let GroupSpec { tasks, first, reserves, .. } = &self.scenario.groups[row.group];
        let mut order: Vec<_> = (0..tasks.len()).map(RowKey::Task).collect();
        let rotating = tasks.len() - reserves;
        order[..rotating].rotate_left(first.checked_rem(rotating).unwrap_or(0));
        (row.group, order.iter().position(|&key| key == row.key))
    }

    fn cancelled_at(&self) -> Option<Duration> {
        let by_policy = self.scenario.policy.stragglers == Stragglers::Cancel;
        by_policy.then_some(self.recording.decided.at).into_iter().chain(self.scenario.cancel).min()
    }

    /// When and how an attempt ends if it is left alone.
    fn due(&self, call: &Sent) -> (Duration, End, Act) {
        let group = &self.scenario.groups[call.group];
        let (delay, act) = group.tasks[call.task][call.retried];

        if let Some(limit) = group.rules.timeout.filter(|&limit| limit < delay) {
            let act = Act::Fail(RetrySafety::Idempotent);
            return (call.span.start + limit, End::Failed(Cause::Timeout), act);
        }
        let end = match act {
            Act::Answer(status) => End::Status(status),
            Act::Defer(_) => End::Status(503),
            Act::Fail(_) => End::Failed(Cause::Protocol),
            Act::Panic => End::Failed(Cause::Internal),
        };
        (call.span.start + delay, end, act)
    }

    /// The shortest and longest pause before the next attempt, if there may be one.
    fn pause_after(&self, call: &Sent) -> Option<(Duration, Duration)> {
        let group = &self.scenario.groups[call.group];
        let retries = &group.rules.retries;
        let repeatable = group.idempotent || retries.non_idempotent;

        let asked = match self.due(call).2 {
            _ if call.retried == retries.count => return None,
            Act::Fail(RetrySafety::Any) => Duration::ZERO,
            _ if !repeatable => return None,
            Act::Fail(RetrySafety::Idempotent) | Act::Answer(429 | 502 | 503 | 504) => {
                Duration::ZERO
            }
            Act::Defer(pause) => pause,
            _ => return None,
        };

        // The clock rounds up to a whole millisecond.
        let backoff = retries.backoff.max(ms(1)) * 2u32.pow(call.retried as u32);
        let cap = |pause: Duration| pause.max(asked).min(retries.max.unwrap_or(Duration::MAX));
        Some((cap(backoff), cap(backoff * 3 / 2 + ms(1))))
    }

    fn counted<'v>(&self, view: &'v View) -> impl Iterator<Item = &'v Row> {
        view.rows.iter().filter(|row| !self.scenario.groups[row.group].rules.optional)
    }

    fn needed(&self, view: &View) -> usize {
        match (self.scenario.policy.require, self.counted(view).count()) {
            (Require::Count(count), _) => count,
            (Require::All, tasks) | (Require::Majority, tasks @ 0) => tasks,
            (Require::Majority, tasks) => tasks / 2 + 1,
        }
    }

    /// True when the requirement is met, false when it is out of reach.
    fn is_met(&self, view: &View) -> Option<bool> {
        let require = self.scenario.policy.require;
        // What the verdict itself cancelled was still open when the verdict fell.
        let is_open =
            |row: &&Row| row.end == End::Pending || row.end == CANCELLED && !view.client_left;
        let open: Vec<_> = self.counted(view).filter(is_open).map(|row| row.key).collect();
        let succeeded = self.counted(view).filter(|row| row.end == SUCCESS).count();

        let resolving = open.contains(&RowKey::Lookup);
        let may_grow = require != Require::All && (resolving || open.contains(&RowKey::Late));

        if require == Require::Majority && resolving {
            None
        } else if succeeded >= self.needed(view) || view.rows.is_empty() {
            Some(true)
        } else {
            (succeeded + open.len() < self.needed(view) && !may_grow).then_some(false)
        }
    }
}
