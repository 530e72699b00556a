//! Makes the answer from a fan-out's results. There is one trait, and a file for each format.

mod answer;
mod batch;
mod bodies;
mod error;
mod exposition;
mod families;
mod grpc;
mod html;
mod jq;
mod merge;
mod merger;
mod name;
mod ndjson;
mod output;
mod prometheus;
mod raw;
mod report;
mod table;
#[cfg(test)]
mod tests;
mod tidy;
mod waterfall;

pub use answer::{Decision, Format, JSON, Needs, PROMETHEUS, head};
pub use batch::Batch;
pub use grpc::Grpc;
pub use jq::Jq;
pub use name::Name;
pub use output::Rendering;
pub use prometheus::escape_label;
pub use raw::Raw;
pub use report::{Detail, Overloaded, Report, result};
#[cfg(any(test, fuzzing))]
pub use tidy::assert_parser_agrees;
