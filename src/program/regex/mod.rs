//! Regular expressions in the syntax of Oniguruma, which jq uses.
//!
//! No library can be paused within a search or a compilation, so one pattern on one long string
//! could hold the worker for seconds. This one is a backtracking matcher that counts its steps.

mod class;
mod matcher;
mod parse;
mod steps;

pub use matcher::{Matcher, SearchOptions};
pub use parse::{PatternError, SyntaxOptions};
pub use steps::Regex;
