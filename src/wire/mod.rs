//! Text in and out: targets, lists, batches, reports and metrics.

pub mod json;
pub mod list;
pub mod origin;
pub mod pointer;
pub mod report;
pub mod target;
pub mod template;
