//! Decides what runs when, and when the answer is due. Knows neither nginx nor sockets.

mod allowance;
mod body;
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

pub use allowance::Allowance;
pub use body::{Body, Budget, PartialBody};
pub use fanout::{Event, Fanout};
pub use graph::find_cycle;
pub use ledger::{Ledger, Record, TaskId, Totals};
pub use outcome::{Cause, Failure, Headers, Media, Outcome, Replay, Reply};
pub use policy::{Policy, Require, Stragglers, Verdict};
pub use retry::Retries;
pub use runners::Spares;
pub use work::{Clock, Expansion, Rules, Work};
