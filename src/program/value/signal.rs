//! Why an expression has no value.

use std::fmt;

use super::list::List;
use super::source::Characters;
use super::types::{Kind, Members, Value};
use super::write::{Style, Writer};
use crate::program::meter::Stopped;

/// An error quotes about this many bytes of a value.
const EXCERPT: usize = 30;

pub enum Signal {
    /// The expression has no output, like `empty`.
    Empty,
    /// This is an error that `try` can catch.
    Error(Value),
    /// The run is over, and nothing can catch that.
    Stop,
}

pub type Outcome<T = Value> = Result<T, Signal>;

impl From<Stopped> for Signal {
    fn from(_: Stopped) -> Self {
        Self::Stop
    }
}

impl Signal {
    #[cold]
    pub fn error(message: impl fmt::Display) -> Self {
        Self::Error(List::from(message.to_string().into_bytes()).into())
    }

    /// Turns an error into no output, as `?` does.
    pub fn ignore_if(self, is_optional: bool) -> Self {
        if is_optional && matches!(self, Self::Error(_)) { Self::Empty } else { self }
    }

    /// Says that `value` is not what was `wanted`, such as "a string".
    #[cold]
    pub fn expected(wanted: &str, value: &Value) -> Self {
        Self::error(format_args!("expected {wanted}, but got {}", Described(value)))
    }
}

/// Shows the start of a value's JSON. A precision says how many bytes of it.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let limit = f.precision().unwrap_or(EXCERPT);
        let mut writer = Writer::new(Style::Jq, limit);
        let is_whole = writer.value(self).is_ok();
        let text = String::from_utf8_lossy(&writer.text[..writer.text.len().min(limit)]);
        write!(f, "{text}{}", if is_whole { "" } else { "..." })
    }
}

/// Shows a value's type, and the start of its JSON.
pub struct Described<'a>(pub &'a Value);

impl fmt::Display for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({})", self.0.kind().name(), self.0)
    }
}

impl Value {
    #[inline]
    pub fn expect_string(&self) -> Outcome<Characters<'_>> {
        self.string().ok_or_else(|| Signal::expected("a string", self))
    }

    #[inline]
    pub fn expect_float(&self) -> Outcome<f64> {
        self.float().ok_or_else(|| Signal::expected("a number", self))
    }

    #[inline]
    pub fn expect_array(self) -> Outcome {
        if self.kind() == Kind::Array { Ok(self) } else { Err(Signal::expected("an array", &self)) }
    }

    /// Lists the members of an array or an object, as `.[]` does.
    #[inline]
    pub fn iterate(&self) -> Outcome<Members> {
        let is_container = self.kind() >= Kind::Array;
        is_container
            .then(|| self.members())
            .ok_or_else(|| Signal::expected("an array or an object", self))
    }

    /// Works like `iterate`, and gives each member its key or its position.
    pub fn keyed_members(&self) -> Outcome<impl Iterator<Item = (Self, Self)> + use<>> {
        let (mut members, is_array) = (self.iterate()?, self.kind() == Kind::Array);
        Ok((0..members.size_hint().0).map_while(move |position| match is_array {
            true => Some((position.into(), members.next()?)),
            false => members.next_entry().map(|(key, value)| (Self::String(key), value)),
        }))
    }
}
