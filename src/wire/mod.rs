//! Text in and out: targets, lists, batches, reports and metrics.

pub mod json;
