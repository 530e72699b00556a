//! The one rule behind gather, race, quorum and fire-and-forget: k of n, and what the rest do.

use std::time::Duration;

use super::work::Rules;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Require {
    All,
    Majority,
    Count(usize),
}

/// What becomes of the remaining tasks once the requirement is met or out of reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stragglers {
    Wait,
    Cancel,
    /// Those that have not started are cancelled, and the others are waited for.
    Drain,
    /// They go on after the answer.
    Detach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concurrency {
    Count(usize),
    Percent(usize),
}

impl Concurrency {
    /// Returns how many tasks may be in flight at once, out of a total of `tasks`.
    pub fn of(self, tasks: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (tasks * percent / 100).max(1),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub concurrency: Concurrency,
    pub timeout: Duration,
    /// When the answer is due at the latest, if tasks can go on after it.
    pub answer_timeout: Option<Duration>,
    pub require: Require,
    pub stragglers: Stragglers,
    pub stagger: Duration,
    /// Whether `Work::review` must confirm the successes just before the verdict.
    pub reviews: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Met,
    /// The requirement needs no success, and the tasks go on after the answer.
    Accepted,
    Unmet,
    /// The requirement was not met when the time of the fan-out, or of its answer, ran out.
    Expired,
}

/// The numbers of the tasks that count towards the requirement.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub succeeded: usize,
    /// The successes that are steps.
    pub steps: usize,
    /// The successes that do not agree with most others, and so count as failures.
    pub dissent: usize,
    pub failed: usize,
    /// The tasks without an outcome. A placeholder counts as one.
    pub open: usize,
    /// The open tasks that are placeholders.
    pub unknown: usize,
    /// The placeholders that wait for a lookup and for no other task.
    pub resolving: usize,
}

impl Tally {
    pub fn needed(&self, require: Require) -> usize {
        let total = self.succeeded + self.failed + self.open;
        match require {
            Require::All => total,
            Require::Majority => total.min(total / 2 + 1),
            Require::Count(count) => count,
        }
    }

    /// Counts a success as a failure instead.
    pub fn reject(&mut self, rules: &Rules) {
        if rules.counts() {
            self.succeeded -= 1;
            self.steps -= usize::from(rules.step);
            self.failed += 1;
        }
    }

    /// Whether the requirement is met, once that is settled either way.
    pub fn met(&self, require: Require) -> Option<bool> {
        let (needed, agreed) = (self.needed(require), self.succeeded - self.dissent);

        if require == Require::Majority && self.resolving > 0 {
            None
        } else if agreed >= needed {
            Some(true)
        } else if require == Require::All {
            (self.failed + self.dissent > 0).then_some(false)
        } else {
            // A group of unknown size may yet bring any number of successes.
            (self.unknown == 0 && agreed + self.open < needed).then_some(false)
        }
    }
}
