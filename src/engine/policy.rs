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
    Detach,
    /// As `Detach`, and there is a spool to which they can be handed over.
    Persist,
}

impl Stragglers {
    pub fn detaches(self) -> bool {
        matches!(self, Self::Detach | Self::Persist)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concurrency {
    Count(usize),
    Percent(usize),
}

impl Concurrency {
    /// The most that may be in flight, of so many `tasks`.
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
    /// How long the client will wait, if it says.
    pub client_timeout: Option<Duration>,
    /// When the answer is due at the latest, if tasks can go on after it.
    pub answer_timeout: Option<Duration>,
    pub require: Require,
    pub stragglers: Stragglers,
    pub stagger: Duration,
}

impl Policy {
    /// The time that the fan-out has.
    pub fn limit(&self) -> Duration {
        self.client_timeout.map_or(self.timeout, |client| client.min(self.timeout))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Met,
    /// Met without a single task, and tasks go on after the answer.
    Accepted,
    Unmet,
    /// Unmet when the time of the fan-out, or of its answer, ran out.
    Expired,
}

/// The count of the tasks that count.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub succeeded: usize,
    /// The steps among those.
    pub steps: usize,
    /// And those that do not agree with the most, and so count as failures.
    pub dissent: usize,
    pub failed: usize,
    /// Without an outcome. A group whose tasks are not known yet counts as one.
    pub open: usize,
    /// The open groups whose tasks are not known yet.
    pub unknown: usize,
    /// Those of them that wait for a lookup and for no other task.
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
