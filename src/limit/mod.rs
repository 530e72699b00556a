//! The three ways to limit something: a plain count, a fair share of it, and a queue to wait in.

mod count;
mod queue;
mod shares;

pub use count::{Limit, Permit};
pub use queue::WaitQueue;
pub use shares::{Quota, ShareKey, SharePermit, Shares, Usage};
