//! Jobs on disk: an SQLite database that all workers share, and that each uses from a thread.

mod add;
mod claim;
mod erase;
mod error;
mod handle;
mod id;
mod owner;
mod report;
mod save;
mod store;
#[cfg(test)]
mod tests;
mod thread;

pub use add::{NewJob, NewRequest, NewTask};
pub use claim::{Claimed, Text, Wishes};
pub use handle::Spool;
pub use id::JobId;
pub use report::Report;
pub use save::{Progress, State, Tried};
pub use store::{Options, now};
