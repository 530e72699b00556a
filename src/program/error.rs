//! Why a program does not compile, or has no value.

use std::fmt::{self, Write};
use std::time::Duration;

use crate::memory::Full;

/// jaq quotes whole values in its errors. They are cut at this many characters.
const MAX_TEXT: usize = 200;

/// The characters of a program that an error shows on each side of its place.
const CONTEXT: usize = 40;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text may quote a body, so it is for the log alone.
    #[error("{0}")]
    Failed(String),
    /// The worker lacks memory or threads, which is not the program's fault.
    #[error("{0}")]
    Overloaded(String),
    #[error("a program did not end within {1} ({0:?})")]
    Late(Duration, &'static str),
}

impl Error {
    pub(super) fn failed(cause: impl fmt::Display) -> Self {
        let mut text = LimitedText(String::new(), MAX_TEXT);
        let is_whole = write!(text, "{cause}").is_ok();
        Self::Failed(if is_whole { text.0 } else { text.0 + "..." })
    }
}

impl From<Full> for Error {
    fn from(full: Full) -> Self {
        Self::Overloaded(full.to_string())
    }
}

/// A text that accepts only a limited number of further characters.
struct LimitedText(String, usize);

impl Write for LimitedText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|c| {
            self.1 = self.1.checked_sub(1).ok_or(fmt::Error)?;
            self.0.write_char(c)
        })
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
        let at = part.as_ptr().addr().wrapping_sub(source.as_ptr().addr());
        let (before, after) = source.split_at_checked(at).unwrap_or(("", source));
        let start = before.rsplit('\n').next().unwrap_or_default();
        let (line, column) = (before.matches('\n').count() + 1, start.chars().count() + 1);

        let near = (start.chars().skip(column.saturating_sub(CONTEXT)))
            .chain(after.chars().take_while(|&c| c != '\n').take(CONTEXT));
        Self { line, column, near: near.collect() }
    }
}
