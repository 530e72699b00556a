//! Directive arguments with variables in them.

use std::borrow::Cow;
use std::cell::OnceCell;

use super::error::Error;
use crate::json::{self, Picked};

/// Where a variable's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// One of nginx's, evaluated before the first task starts.
    Variable(usize),
    /// `$fanout_item`.
    Item,
    /// A `fanout_set` value.
    Set(usize),
}

impl Slot {
    /// Whether the value is decoded data, filled in for each task.
    pub fn is_data(self) -> bool {
        !matches!(self, Self::Variable(_))
    }
}

/// A `fanout_set` variable, empty until its task has answered with the value.
#[derive(Debug)]
pub struct Set<'a> {
    pub name: &'a str,
    pub value: OnceCell<Picked>,
}

/// The values that one task sees.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope<'a> {
    pub variables: &'a [Vec<u8>],
    pub sets: &'a [Set<'a>],
    pub item: &'a [u8],
}

impl<'a> Scope<'a> {
    pub fn value(&self, slot: Slot) -> Result<&'a [u8], Error> {
        match slot {
            Slot::Variable(index) => Ok(&self.variables[index]),
            Slot::Item => Ok(self.item),
            Slot::Set(index) => Ok(self.picked(index)?.text.as_bytes()),
        }
    }

    pub fn picked(&self, index: usize) -> Result<&'a Picked, Error> {
        let Set { name, value } = &self.sets[index];
        value.get().ok_or_else(|| Error::Unset(name.to_string()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Slot(Slot),
}

#[derive(Clone, Debug, Default)]
pub struct Template {
    pieces: Vec<Piece>,
}

impl Template {
    /// Parses `$name`, `${name}` and `$1` as nginx does; `lookup` says what each name is.
    pub fn parse<E: From<Error>>(
        source: &str,
        mut lookup: impl FnMut(&str) -> Result<Slot, E>,
    ) -> Result<Self, E> {
        let mut pieces = Vec::new();
        let mut rest = source;

        while !rest.is_empty() {
            let (text, variable) = rest.split_at(rest.find('$').unwrap_or(rest.len()));
            if !text.is_empty() {
                pieces.push(Piece::Text(text.to_owned()));
            }
            let Some(variable) = variable.strip_prefix('$') else { break };
            let (name, tail) =
                split_name(variable).ok_or_else(|| Error::VariableName(source.into()))?;
            pieces.push(Piece::Slot(lookup(name)?));
            rest = tail;
        }

        Ok(Self { pieces })
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Slot(slot) => Some(*slot),
            Piece::Text(_) => None,
        })
    }

    /// The text, if there is no variable in it.
    pub fn literal(&self) -> Option<&str> {
        match self.pieces.as_slice() {
            [] => Some(""),
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// The text with every value as it is.
    pub fn render<'a>(&'a self, scope: &Scope<'a>) -> Result<Cow<'a, [u8]>, Error> {
        match self.pieces.as_slice() {
            [Piece::Text(text)] => Ok(text.as_bytes().into()),
            [Piece::Slot(slot)] => scope.value(*slot).map(Cow::from),
            _ => self
                .render_with(scope, |out, _, value| {
                    out.extend_from_slice(value);
                    Ok(())
                })
                .map(Cow::from),
        }
    }

    /// The text with every value escaped as the inside of a JSON string.
    pub fn render_json(&self, scope: &Scope) -> Result<Vec<u8>, Error> {
        self.render_with(scope, |out, _, value| {
            json::write_escaped(out, std::str::from_utf8(value).map_err(|_| Error::BodyValue)?);
            Ok(())
        })
    }

    pub fn render_with(
        &self,
        scope: &Scope,
        write: impl Fn(&mut Vec<u8>, Slot, &[u8]) -> Result<(), Error>,
    ) -> Result<Vec<u8>, Error> {
        let mut out = Vec::new();
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => out.extend_from_slice(text.as_bytes()),
                Piece::Slot(slot) => write(&mut out, *slot, scope.value(*slot)?)?,
            }
        }
        Ok(out)
    }
}

/// Splits what follows a `$` into the variable's name and the rest.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (name, rest) = match text.as_bytes().first()? {
        b'{' => text[1..].split_once('}')?,
        b'1'..=b'9' => text.split_at(1),
        _ => text.split_at(text.find(|c| !is_name(c)).unwrap_or(text.len())),
    };
    (!name.is_empty() && name.chars().all(is_name)).then_some((name, rest))
}
