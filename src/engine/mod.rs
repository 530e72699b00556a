//! Decides what runs when, and when the answer is due. Knows neither nginx nor sockets.

mod attempt;
mod body;
mod clock;
mod deadline;
mod failure;
mod fanout;
mod graph;
mod outcome;
mod policy;
mod queue;
mod results;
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
pub use failure::{Cause, ErrorSource, Failure, RetrySafety};
pub use fanout::{Event, Fanout};
pub use graph::{find_cycle, find_unordered};
pub use outcome::{Arrival, Outcome, Response, Vote};
pub use policy::{Concurrency, Policy, Require, Stragglers, Verdict};
pub use results::{KeyPrivacy, Record, Results, Role, TaskId, Totals, label};
pub use retry::{Retries, RetryBudget, Trigger};
pub use runners::SharedRunners;
pub use shares::{OwnedPermit, Permit, Quota, ShareKey, Shares};
pub use timing::{Phase, Timing};
pub use work::{Attempts, Expansion, Plan, Rules, Work};
