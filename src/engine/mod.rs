//! Decides what runs when, and when the answer is due. Knows neither nginx nor sockets.

mod body;
mod ledger;
mod outcome;

pub use body::{Body, Budget};
pub use ledger::{Ledger, Record, TaskId, Totals};
pub use outcome::{Cause, Failure, Headers, Media, Outcome, Replay, Reply};
