//! Decides what runs when, and when the answer is due. It knows nothing of what a task does.

mod deadline;
mod fanout;
mod future_set;
mod graph;
mod policy;
mod queue;
mod results;
mod retry;
mod runners;
mod scheduler;
mod start_order;
#[cfg(test)]
mod tests;
mod timing;
mod votes;
mod work;

pub use deadline::Deadline;
pub use fanout::{Event, Fanout};
pub use future_set::FutureSet;
pub use graph::{find_cycle, find_unordered};
pub use policy::{Concurrency, Policy, Require, Stragglers, Verdict};
pub use results::{KeyPrivacy, Record, Results, Role, TaskId, Totals, label};
pub use retry::{Retries, RetryBudget, Trigger};
pub use runners::SharedRunners;
pub use timing::{Phase, Timing};
pub use work::{Disposition, Expansion, NewTask, Plan, Rest, Rules, Start, Task, Work};
