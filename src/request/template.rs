//! Directive arguments with variables in them.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::num::NonZeroU32;

use super::error::Error;
use super::value::{Spelling, Value, Variable};
use crate::json::{Element, Picked};

/// Where a variable's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// A variable of nginx, which is evaluated before the first task starts.
    Variable(usize),
    /// `$fanout_item`.
    Item,
    /// A `fanout_set` value.
    Set(usize),
    /// A `fanout_set` value that is taken from `$fanout_item`.
    Field(usize),
    /// `$fanout_page`.
    Page,
}

impl Slot {
    pub fn is_of_item(self) -> bool {
        matches!(self, Self::Item | Self::Field(_))
    }

    /// Whether it can differ between the requests that one directive makes for one client.
    pub fn differs_by_request(self) -> bool {
        self.is_of_item() || self == Self::Page
    }
}

/// A `fanout_set` variable, empty until its source has given the value.
#[derive(Debug, Default)]
pub struct Set<'a> {
    pub name: &'a str,
    pub value: OnceCell<Picked>,
    /// Holds the elements if the value is the array of a `fanout_map`, or `None` if they are too many.
    pub elements: OnceCell<Option<Vec<Element>>>,
}

/// The values that one task sees.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope<'a> {
    pub variables: &'a [Variable],
    pub sets: &'a [Set<'a>],
    pub item: Value<'a>,
    /// See `Item::number`.
    pub item_number: Option<NonZeroU32>,
    /// The item's fields have the same indexes here as in `sets`.
    pub fields: &'a [OnceCell<Picked>],
    /// `$fanout_page`, which is empty for the first page.
    pub cursor: Option<&'a Picked>,
}

impl<'a> Scope<'a> {
    #[inline(always)]
    pub fn value(&self, slot: Slot) -> Result<Value<'a>, Error> {
        match slot {
            Slot::Variable(index) => Ok(self.variables[index].value()),
            Slot::Item => Ok(self.item),
            Slot::Page => Ok(self
                .cursor
                .map_or(Value { bytes: b"", spelling: Spelling::String }, Value::from)),
            Slot::Set(index) | Slot::Field(index) => {
                let unset = || Error::Unset(self.sets[index].name.into());
                self.picked(slot).map(Value::from).ok_or_else(unset)
            }
        }
    }

    /// Returns the value of a `fanout_set` variable, if it has one.
    pub fn picked(&self, slot: Slot) -> Option<&'a Picked> {
        match slot {
            Slot::Set(index) => self.sets[index].value.get(),
            Slot::Field(index) => self.fields.get(index)?.get(),
            Slot::Page => self.cursor,
            Slot::Variable(_) | Slot::Item => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Slot(Slot),
}

/// The pieces before and after one piece of a template.
#[derive(Clone, Copy)]
pub struct Around<'a> {
    pub before: &'a [Piece],
    pub after: &'a [Piece],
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
        Self::parse_pieces(source, |name| lookup(name).map(Piece::Slot))
    }

    /// Works like `parse`, but a name may also stand for a fixed text.
    pub fn parse_pieces<E: From<Error>>(
        source: &str,
        mut lookup: impl FnMut(&str) -> Result<Piece, E>,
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
            pieces.push(lookup(name)?);
            rest = tail;
        }

        Ok(Self { pieces })
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    pub(super) fn around(&self, index: usize) -> Around<'_> {
        Around { before: &self.pieces[..index], after: &self.pieces[index + 1..] }
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Slot(slot) => Some(*slot),
            Piece::Text(_) => None,
        })
    }

    /// Returns the text if there is no variable in it.
    pub fn literal(&self) -> Option<&str> {
        match self.pieces.as_slice() {
            [] => Some(""),
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// Returns the text with every value filled in, and not escaped.
    pub fn render<'a>(&'a self, scope: &Scope<'a>) -> Result<Cow<'a, [u8]>, Error> {
        match self.pieces.as_slice() {
            [Piece::Text(text)] => Ok(text.as_bytes().into()),
            [Piece::Slot(slot)] if *slot != Slot::Item => Ok(scope.value(*slot)?.bytes.into()),
            _ => Ok(self.render_with(scope, append)?.into()),
        }
    }

    /// Renders like `render`, but removes the line breaks from JSON values.
    pub fn render_header<'a>(&'a self, scope: &Scope<'a>) -> Result<Cow<'a, [u8]>, Error> {
        let may_be_json = |it: Value| matches!(it.spelling, Spelling::Json | Spelling::Chunk);
        if !self.slots().any(|slot| scope.value(slot).is_ok_and(may_be_json)) {
            return self.render(scope);
        }

        let line = self.render_with(scope, |out, Value { bytes, spelling }, _| {
            let is_space = |byte: &&u8| spelling == Spelling::Json && b"\r\n".contains(byte);
            out.extend(bytes.iter().filter(|byte| !is_space(byte)));
            Ok(())
        });
        line.map(Cow::from)
    }

    /// Returns true if the text is neither empty nor `0`. JSON's `false` counts as empty, as does a
    /// value that its task did not find.
    pub fn holds(&self, scope: &Scope) -> bool {
        let is_false = |value: &Value| value.spelling == Spelling::Json && value.bytes == b"false";
        let mut text = self.pieces.iter().flat_map(|piece| match piece {
            Piece::Text(text) => text.as_bytes(),
            Piece::Slot(slot) => {
                scope.value(*slot).ok().filter(|it| !is_false(it)).unwrap_or_default().bytes
            }
        });
        !matches!((text.next(), text.next()), (None | Some(b'0'), None))
    }

    /// Returns bytes that differ whenever any of the values does, even if the text is the same. Returns
    /// `None` if the text is empty or a value is missing.
    pub fn distinct_values(&self, scope: &Scope) -> Option<Vec<u8>> {
        let mut sizes = Vec::new();
        let text = self.render_values(scope, |out, value, around| {
            sizes.extend_from_slice(&value.bytes.len().to_ne_bytes());
            append(out, value, around)
        });
        Some([text.ok().filter(|text| !text.is_empty())?, sizes].concat())
    }

    /// `write` appends each value, and each member of a chunk.
    pub(super) fn render_with(
        &self,
        scope: &Scope,
        mut write: impl FnMut(&mut Vec<u8>, Value, Around) -> Result<(), Error>,
    ) -> Result<Vec<u8>, Error> {
        self.render_values(scope, |out, value, around| {
            value.write_each(out, |out, it| write(out, it, around))
        })
    }

    /// `write` appends each value.
    pub(super) fn render_values(
        &self,
        scope: &Scope,
        mut write: impl FnMut(&mut Vec<u8>, Value, Around) -> Result<(), Error>,
    ) -> Result<Vec<u8>, Error> {
        let mut out = Vec::new();
        for (index, piece) in self.pieces.iter().enumerate() {
            match piece {
                Piece::Text(text) => out.extend_from_slice(text.as_bytes()),
                Piece::Slot(slot) => write(&mut out, scope.value(*slot)?, self.around(index))?,
            }
        }
        Ok(out)
    }
}

fn append(out: &mut Vec<u8>, value: Value, _: Around) -> Result<(), Error> {
    out.extend_from_slice(value.bytes);
    Ok(())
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
