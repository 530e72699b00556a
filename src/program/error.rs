//! Why a program does not compile, or has no value.

use std::time::Duration;

use crate::memory::Full;

/// The characters of a program that an error shows on each side of its place.
const CONTEXT: usize = 40;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text may quote a body, so it is for the log alone.
    #[error("{0}")]
    Failed(String),
    /// The worker lacks memory for the input or for a stack, which is not the program's fault.
    #[error("{0}")]
    Overloaded(String),
    #[error("a program did not end within {1} ({0:?})")]
    Late(Duration, &'static str),
}

impl From<Full> for Error {
    fn from(full: Full) -> Self {
        Self::Overloaded(full.to_string())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{problem} at {place}")]
pub struct CompileError {
    problem: String,
    place: TextPosition,
}

impl CompileError {
    pub(super) fn new(problem: String, source: &str, part: &str) -> Self {
        Self { problem, place: TextPosition::new(source, part) }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("line {line}, column {column} of the program, near \"{}\"", near.trim())]
pub struct TextPosition {
    line: usize,
    column: usize,
    near: String,
}

impl TextPosition {
    /// Returns the position of `part` if it is a slice of `source`, and otherwise the start.
    pub(super) fn new(source: &str, part: &str) -> Self {
        let (before, after) = source.split_at(offset_in(source, part).unwrap_or(0));
        let start = before.rsplit('\n').next().unwrap_or_default();
        let (line, column) = (before.matches('\n').count() + 1, start.chars().count() + 1);

        let near = (start.chars().skip(column.saturating_sub(CONTEXT)))
            .chain(after.chars().take_while(|&c| c != '\n').take(CONTEXT));
        Self { line, column, near: near.collect() }
    }
}

/// Returns where `part` begins, if it is a slice of `source`.
pub(super) fn offset_in(source: &str, part: &str) -> Option<usize> {
    Some(part.as_ptr().addr().wrapping_sub(source.as_ptr().addr()))
        .filter(|&at| source.is_char_boundary(at))
}
