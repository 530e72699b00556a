//! Decides what runs when, and when the answer is due. Knows neither nginx nor sockets.

mod attempt;
mod body;
mod clock;
mod deadline;
mod failure;
mod fanout;
mod graph;
mod ledger;
mod outcome;
mod policy;
mod queue;
mod retry;
mod runners;
mod scheduler;
mod shares;
#[cfg(test)]
pub mod tests;
mod timing;
mod votes;
mod work;

pub use body::{Body, Budget, PartialBody};
pub use clock::Clock;
pub use deadline::{Deadline, exceeded};
pub use failure::{Cause, Excuse, Failure, Replay};
pub use fanout::{Event, Fanout};
pub use graph::{find_cycle, find_unordered};
pub use ledger::{KeyPrivacy, Ledger, Record, Role, TaskId, Totals, label};
pub use outcome::{Arrival, Outcome, Reply, Vote};
pub use policy::{Concurrency, Policy, Require, Stragglers, Verdict};
pub use retry::{Retries, RetryBudget, Trigger};
pub use runners::SharedRunners;
pub use shares::{Holder, OwnedPermit, Permit, Quota, Shares};
pub use timing::{Phase, Timing};
pub use work::{Attempts, Expansion, Plan, Rules, Work};
