//! Decides what runs when, and when the answer is due. Knows neither nginx nor sockets.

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
#[cfg(test)]
pub mod tests;
mod work;

pub use body::{Body, Budget, PartialBody};
pub use clock::Clock;
pub use deadline::Deadline;
pub use failure::{Cause, Failure, Replay};
pub use fanout::{Event, Fanout};
pub use graph::{find_cycle, find_unordered};
pub use ledger::{Ledger, Record, Role, TaskId, Totals};
pub use outcome::{Outcome, Reply};
pub use policy::{Policy, Require, Stragglers, Verdict};
pub use retry::Retries;
pub use runners::SharedRunners;
pub use work::{Expansion, Plan, Rules, Work};
