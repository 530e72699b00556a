//! Converts a program's value to a result.

use sha2::{Digest as _, Sha256};

use super::meter;
use super::value::{Kind, List, Style, Unwritten, Value, Writer};

/// A program's result. It is made within the run, and has none of the run's values.
pub trait ProgramOutput: Sized + 'static {
    /// Fails if the text would be longer than `limit` bytes.
    fn new(value: &Value, limit: usize) -> Result<Self, Unwritten>;
}

pub struct Json(pub Vec<u8>);

/// A value in the form that a `fanout_set` variable holds.
pub enum VariableText {
    Null,
    String(Vec<u8>),
    Json(Vec<u8>),
}

/// The members of an object, less those that are `null`.
pub struct Members {
    /// Each key's own bytes are followed by its value as JSON.
    pub text: Vec<u8>,
    /// Where each key and each value ends.
    pub ends: Vec<[usize; 2]>,
}

/// Every value is true except `false` and `null`.
pub struct Truth(pub bool);

/// Equal values have the same digest, whatever their key order or the spelling of their numbers.
/// It is half of a SHA-256, so all processes agree on it. `null` has none, because it is what a
/// program gives for a body that lacks the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub Option<[u8; 16]>);

fn write(value: &Value, style: Style, limit: usize) -> Result<List<u8>, Unwritten> {
    let mut writer = Writer::new(style, limit);
    writer.text.reserve(1024)?;
    writer.value(value).map(|()| writer.text)
}

impl ProgramOutput for Json {
    fn new(value: &Value, limit: usize) -> Result<Self, Unwritten> {
        write(value, Style::Verbatim, limit).map(|text| Self(text.into_vec()))
    }
}

impl ProgramOutput for VariableText {
    fn new(value: &Value, limit: usize) -> Result<Self, Unwritten> {
        Ok(match value.string() {
            Some(text) if text.len() > limit => return Err(Unwritten::TooLong),
            Some(text) => Self::String(List::copy_of(&text)?.into_vec()),
            None => match Json::new(value, limit)? {
                Json(text) if text == b"null" => Self::Null,
                Json(text) => Self::Json(text),
            },
        })
    }
}

/// Any value but an object gives `None`.
impl ProgramOutput for Option<Members> {
    fn new(value: &Value, limit: usize) -> Result<Self, Unwritten> {
        if value.kind() != Kind::Object {
            return Ok(None);
        }
        let (mut writer, mut ends) = (Writer::new(Style::Verbatim, limit), List::new());
        for (key, value) in value.entries() {
            meter::tick(1)?;
            if !value.is_null() {
                writer.text.extend(&key.bytes())?;
                let middle = writer.text.len();
                writer.value(&value)?;
                ends.push([middle, writer.text.len()])?;
            }
        }
        Ok(Some(Members { text: writer.text.into_vec(), ends: ends.into_vec() }))
    }
}

impl ProgramOutput for Truth {
    fn new(value: &Value, _: usize) -> Result<Self, Unwritten> {
        Ok(Self(value.is_true()))
    }
}

impl ProgramOutput for Digest {
    fn new(value: &Value, limit: usize) -> Result<Self, Unwritten> {
        let (text, mut hasher) = (write(value, Style::Canonical, limit)?, Sha256::new());
        for piece in text.chunks(16 * 1024) {
            meter::tick(piece.len() / 16)?;
            hasher.update(piece);
        }
        let digest = *hasher.finalize().first_chunk().expect("a digest has 32 bytes");
        Ok(Self((*text != *b"null").then_some(digest)))
    }
}
