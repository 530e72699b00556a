//! Compiles and runs jq programs with the jaq library.

mod budget;
mod builtins;
mod compile;
mod document;
mod error;
mod garbage;
mod output;
mod parse;
mod paths;
mod reads;
mod run;
mod syntax;
#[cfg(test)]
mod tests;
mod threads;

pub use compile::Program;
pub use document::{Document, Input};
pub use error::{CompileError, Error, TextPosition};
pub use garbage::collect_garbage;
pub use output::{Digest, Json, ProgramOutput, Truth, VariableText};
pub use parse::MAX_DEPTH;
pub use threads::Threads;
