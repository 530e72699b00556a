//! Delivers the tasks that wait in the spool. One worker does, so that it alone sets each server's pace.

mod dispatch;
mod lane;
mod task;
#[cfg(test)]
mod tests;
mod upkeep;

pub use dispatch::deliver;
pub use upkeep::keep_up;
