//! Text in and out: targets, lists, batches, reports and metrics.

pub mod address;
pub mod batch;
#[cfg(test)]
pub mod fixtures;
pub mod html;
pub mod json;
pub mod list;
pub mod merge;
pub mod metrics;
pub mod origin;
pub mod output;
pub mod pointer;
pub mod prometheus;
pub mod report;
pub mod target;
pub mod template;
#[cfg(test)]
pub mod tests;
mod tokens;
