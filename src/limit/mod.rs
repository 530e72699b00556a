//! The ways to limit something: a plain count, a fair share of it, a queue to wait in, and the
//! pressure under which tasks are shed.

mod count;
mod pressure;
mod queue;
mod shares;

pub use count::{Limit, Permit};
pub use pressure::Pressure;
pub use queue::WaitQueue;
pub use shares::{Quota, Share, ShareKey, SharePermit, Shares, Usage};
