//! Converts a program's value to a result. jaq has values that JSON lacks, and none gets out.

use std::io::Write;

use jaq_core::ValT;
use jaq_json::{Num, Val};
use sha2::{Digest as _, Sha256};

use super::parse::MAX_DEPTH;
use crate::json;

/// A program may wrap the deepest input in as many levels again.
const MAX_NESTING: usize = 2 * MAX_DEPTH;

/// A program's result. It is made where the program ran, so the worker never gets jaq's value.
pub trait ProgramOutput: Send + Sized + 'static {
    /// Fails if the text would be longer than `limit` bytes.
    fn new(value: &Val, limit: usize) -> Result<Self, Unwritable>;
}

#[derive(Debug, thiserror::Error)]
pub enum Unwritable {
    #[error("the value is nested deeper than {MAX_NESTING} levels")]
    Deep,
    #[error("the value is longer than {0} bytes")]
    Large(usize),
    #[error("a key of an object is not a string")]
    Key,
}

pub struct Json(pub Vec<u8>);

/// A value in the form that a `fanout_set` variable holds.
pub enum VariableText {
    Null,
    String(Vec<u8>),
    Json(Vec<u8>),
}

/// Every value is true except `false` and `null`.
pub struct Truth(pub bool);

/// Equal values have the same digest, whatever their key order or the spelling of their numbers.
/// It is half of a SHA-256, so all processes agree on it. `null` has none, because it is what a
/// program gives for a body that lacks the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub Option<[u8; 16]>);

impl ProgramOutput for Json {
    fn new(value: &Val, limit: usize) -> Result<Self, Unwritable> {
        ValueWriter::run(value, limit, false).map(Self)
    }
}

impl ProgramOutput for VariableText {
    fn new(value: &Val, limit: usize) -> Result<Self, Unwritable> {
        Ok(match value {
            Val::Null => Self::Null,
            Val::TStr(text) | Val::BStr(text) if text.len() > limit => {
                return Err(Unwritable::Large(limit));
            }
            Val::TStr(text) | Val::BStr(text) => Self::String(text.to_vec()),
            _ => match ValueWriter::run(value, limit, false)? {
                text if text == b"null" => Self::Null,
                text => Self::Json(text),
            },
        })
    }
}

impl ProgramOutput for Truth {
    fn new(value: &Val, _: usize) -> Result<Self, Unwritable> {
        Ok(Self(value.as_bool()))
    }
}

impl ProgramOutput for Digest {
    fn new(value: &Val, limit: usize) -> Result<Self, Unwritable> {
        let text = ValueWriter::run(value, limit, true)?;
        let digest = || *Sha256::digest(&text).first_chunk().expect("a digest has 32 bytes");
        Ok(Self((text != b"null").then(digest)))
    }
}

pub fn check_depth(value: &Val) -> Result<(), Unwritable> {
    fn fits(value: &Val, levels: usize) -> bool {
        let inner = |value| levels > 0 && fits(value, levels - 1);
        match value {
            Val::Arr(elements) => elements.iter().all(inner),
            Val::Obj(members) => members.iter().all(|(key, value)| inner(key) && inner(value)),
            _ => true,
        }
    }
    if fits(value, MAX_NESTING) { Ok(()) } else { Err(Unwritable::Deep) }
}

struct ValueWriter {
    text: Vec<u8>,
    limit: usize,
    /// Whether equal values must give the same bytes. If so, the text need not be JSON.
    is_canonical: bool,
}

impl ValueWriter {
    fn run(value: &Val, limit: usize, is_canonical: bool) -> Result<Vec<u8>, Unwritable> {
        let mut writer = Self { text: Vec::with_capacity(512), limit, is_canonical };
        writer.value(value, 0).map(|()| writer.text)
    }

    fn value(&mut self, value: &Val, depth: usize) -> Result<(), Unwritable> {
        match value {
            _ if depth > MAX_NESTING => return Err(Unwritable::Deep),
            Val::Null => self.text.extend(b"null"),
            Val::Bool(truth) => json::write(&mut self.text, truth),
            Val::Num(number) => self.number(number),
            Val::TStr(text) | Val::BStr(text) if self.is_canonical => {
                self.display(format_args!("\"{}:", text.len()));
                self.text.extend_from_slice(text);
            }
            Val::TStr(text) | Val::BStr(text) => {
                json::write(&mut self.text, &String::from_utf8_lossy(text));
            }
            Val::Arr(elements) => {
                self.list(*b"[]", elements.iter(), |this, it| this.value(it, depth + 1))?;
            }
            Val::Obj(members) => {
                let mut members = Vec::from_iter(members.iter());
                if !members.iter().all(|(key, _)| matches!(key, Val::TStr(_) | Val::BStr(_))) {
                    return Err(Unwritable::Key);
                } else if self.is_canonical {
                    members.sort_unstable_by_key(|&(key, _)| key);
                }
                self.list(*b"{}", members, |this, (key, value)| {
                    this.value(key, depth)?;
                    this.text.push(b':');
                    this.value(value, depth + 1)
                })?;
            }
        }
        if self.text.len() > self.limit { Err(Unwritable::Large(self.limit)) } else { Ok(()) }
    }

    fn list<T>(
        &mut self,
        [open, close]: [u8; 2],
        items: impl IntoIterator<Item = T>,
        write: impl Fn(&mut Self, T) -> Result<(), Unwritable>,
    ) -> Result<(), Unwritable> {
        self.text.push(open);
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.text.push(b',');
            }
            write(self, item)?;
        }
        self.text.push(close);
        Ok(())
    }

    fn number(&mut self, number: &Num) {
        match number {
            Num::Int(integer) => json::write(&mut self.text, integer),
            Num::BigInt(integer) => self.display(integer),
            Num::Float(float) => self.float(*float),
            Num::Dec(digits) => match digits.parse::<f64>().unwrap_or(f64::NAN) {
                float if self.is_canonical && float.is_finite() => self.float(float),
                _ if json::is_valid(digits.as_bytes()) => self.text.extend(digits.bytes()),
                // A program's own numbers may be spelled as JSON's cannot.
                float => self.float(float),
            },
        }
    }

    /// Writes a float as jq does.
    fn float(&mut self, float: f64) {
        let is_whole = float.fract() == 0.0 && (self.is_canonical || float.abs() < 1e17);
        match float.clamp(f64::MIN, f64::MAX) {
            // Adding zero turns a negative zero into a positive one.
            _ if is_whole => self.display(format_args!("{:.0}", float + 0.0)),
            float => json::write(&mut self.text, &float),
        }
    }

    fn display(&mut self, text: impl std::fmt::Display) {
        write!(self.text, "{text}").expect("text is written into memory");
    }
}
