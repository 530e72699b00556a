//! Compiles and runs jq programs.
//!
//! jaq-core parses a program, and runs its generators, variables and definitions. `lower` rewrites
//! the rest into calls of `natives`, which give jq's results on the types of `value`. A run has a stack
//! of its own, so that it can be paused and stopped: see `meter` and `run`.

mod code;
mod compile;
mod descent;
mod document;
mod error;
mod formula;
mod function;
mod lower;
mod lowered;
#[allow(unsafe_code)]
mod meter;
mod natives;
mod output;
mod reads;
mod regex;
mod run;
mod syntax;
#[cfg(test)]
mod tests;
mod trail;
mod value;

pub use compile::Program;
pub use document::{Document, Input};
pub use error::{CompileError, Error, TextPosition};
pub use output::{Digest, Json, Members, ProgramOutput, Truth, VariableText};
pub use run::Limits;
