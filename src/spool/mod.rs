//! Jobs on disk: an SQLite database that all workers share, and that each uses from a thread.

mod add;
mod claim;
mod erase;
mod error;
mod format;
mod handle;
mod id;
mod owner;
mod report;
mod save;
mod store;
#[cfg(test)]
mod tests;
mod thread;

pub use add::{NewJob, NewRequest, NewStoredTask};
pub use claim::{ClaimLimits, Claimed, StoredText};
pub use format::{Agreed, StoredContext, StoredHead};
pub use handle::Spool;
pub use id::JobId;
pub use report::JobReport;
pub use save::{Progress, TaskState, Tried};
pub use store::{SpoolOptions, Store, now};
