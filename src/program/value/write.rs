//! Writes a value as text.

use std::io::Write;

use super::list::List;
use super::number::Number;
use super::order;
use super::source::Source;
use super::text::Text;
use super::types::{Kind, Value};
use super::utf8::{self, Needle};
use crate::json::{self, Minifier, Token};
use crate::program::meter::{self, Stopped};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// JSON in which the parts of a body are spelled as they came, but without the spaces.
    Verbatim,
    /// JSON exactly as jq spells it.
    Jq,
    /// A text that is the same for equal values, and is not JSON. Stored jobs have digests of it, so
    /// it must never change.
    Canonical,
}

pub enum Unwritten {
    TooLong,
    Stopped,
}

impl From<Stopped> for Unwritten {
    fn from(_: Stopped) -> Self {
        Self::Stopped
    }
}

pub struct Writer {
    pub text: List<u8>,
    style: Style,
    limit: usize,
}

impl Writer {
    pub fn new(style: Style, limit: usize) -> Self {
        Self { text: List::new(), style, limit }
    }

    /// Appends `value`. It fails soon after the text has passed the limit.
    pub fn value(&mut self, value: &Value) -> Result<(), Unwritten> {
        match value {
            Value::Null | Value::State(_) => self.text.extend(b"null")?,
            Value::Bool(truth) => self.text.extend(if *truth { b"true" } else { b"false" })?,
            Value::Integer(integer) => self.number(&Number::Integer(*integer))?,
            Value::Float(float) => self.number(&Number::Float(*float))?,
            Value::Literal(literal) => self.number(&Number::Literal(literal.clone()))?,
            Value::String(text) => self.string(text)?,
            Value::LazyArray(source, token) | Value::LazyObject(source, token)
                if self.style == Style::Verbatim =>
            {
                self.part_of_body(value, source, *token)?;
            }
            _ => self.container(value)?,
        }
        self.check_length()
    }

    #[inline]
    fn check_length(&self) -> Result<(), Unwritten> {
        if self.text.len() > self.limit { Err(Unwritten::TooLong) } else { Ok(()) }
    }

    /// Copies a container from its body, unless jq would drop a repeated key or mend a surrogate.
    fn part_of_body(
        &mut self,
        value: &Value,
        source: &Source,
        token: Token,
    ) -> Result<(), Unwritten> {
        meter::tick(1)?;
        let text = source.index.container(token);
        if source.has_repeated_keys(token) || has_lone_surrogate(source, text)? {
            // Another style keeps each level from being searched again.
            self.style = Style::Jq;
            let written = self.container(value);
            self.style = Style::Verbatim;
            return written;
        }

        let mut minifier = Minifier::default();
        utf8::pieces(text).try_for_each(|piece| {
            self.text.append(piece.len(), |out| minifier.write(piece, out))?;
            self.check_length()
        })
    }

    /// The members of a container that was built are written where they lie, without a clone.
    fn container(&mut self, value: &Value) -> Result<(), Unwritten> {
        let member = |this: &mut Self, (key, value): (&Text, &Value)| {
            this.string(key)?;
            this.text.push(b':')?;
            this.value(value)
        };
        match value {
            Value::Array(array) => self.list(*b"[]", array.0.iter(), Self::value),
            _ if value.kind() == Kind::Array => {
                self.list(*b"[]", value.members(), |this, it| this.value(&it))
            }
            _ if self.style == Style::Canonical => {
                let entries = order::sorted_entries(value)?;
                self.list(*b"{}", entries.iter().map(|(key, value)| (key, value)), member)
            }
            Value::Object(object) => self.list(*b"{}", object.iter(), member),
            _ => self.list(*b"{}", value.entries(), |this, it| member(this, (&it.0, &it.1))),
        }
    }

    #[inline]
    fn list<T>(
        &mut self,
        [open, close]: [u8; 2],
        items: impl Iterator<Item = T>,
        write: impl Fn(&mut Self, T) -> Result<(), Unwritten>,
    ) -> Result<(), Unwritten> {
        meter::tick(8)?;
        self.text.push(open)?;
        self.check_length()?;
        for (index, item) in items.enumerate() {
            if index > 0 {
                self.text.push(b',')?;
            }
            write(self, item)?;
        }
        Ok(self.text.push(close)?)
    }

    #[inline]
    fn string(&mut self, text: &Text) -> Result<(), Unwritten> {
        if let (Style::Verbatim, Text::Lazy(source, token)) = (self.style, text) {
            let quoted = source.scalar(*token);
            if !has_lone_surrogate(source, quoted)? {
                return Ok(self.text.extend(quoted)?);
            }
        }
        self.characters(&text.bytes())
    }

    #[inline(never)]
    fn characters(&mut self, bytes: &[u8]) -> Result<(), Unwritten> {
        self.text.push(b'"')?;
        if self.style == Style::Canonical {
            self.text.extend(itoa::Buffer::new().format(bytes.len()).as_bytes())?;
            self.text.push(b':')?;
            return Ok(self.text.extend(bytes)?);
        }
        for piece in utf8::pieces(bytes) {
            self.text.append(piece.len() + 1, |out| escape(piece, out))?;
            self.check_length()?;
        }
        Ok(self.text.push(b'"')?)
    }

    fn number(&mut self, number: &Number) -> Result<(), Stopped> {
        let is_big_integer = |text: &[u8]| {
            text.len() <= 1000 && text != b"-0" && !text.iter().any(|byte| b".eE".contains(byte))
        };
        match (self.style, number) {
            (Style::Verbatim, Number::Literal(literal)) => self.text.extend(&literal.text),
            (Style::Canonical, Number::Literal(literal))
                if literal.float.is_infinite() || is_big_integer(&literal.text) =>
            {
                self.text.extend(&literal.text)
            }
            (Style::Canonical, Number::Literal(_) | Number::Float(_)) => {
                self.text.append(32, |out| write_canonical_float(out, number.to_float()))
            }
            _ => number.write(&mut self.text),
        }
    }
}

/// Unlike other writers of JSON, jq escapes the character DEL.
fn escape(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(0x7F, text) {
        json::write_escaped_utf8(out, &text[..at]);
        out.extend(br"\u007f");
        text = &text[at + 1..];
    }
    json::write_escaped_utf8(out, text);
}

fn write_canonical_float(out: &mut Vec<u8>, float: f64) {
    if float.fract() == 0.0 {
        // Adding zero turns a negative zero into a positive one.
        write!(out, "{:.0}", float + 0.0).expect("text is written into memory");
        meter::spend(if float.abs() < 1e19 { 2 } else { 200 });
    } else {
        json::write(out, &float.clamp(f64::MIN, f64::MAX));
    }
}

/// Whether a part of a body has half a surrogate pair.
#[inline(always)]
fn has_lone_surrogate(source: &Source, text: &[u8]) -> Result<bool, Stopped> {
    if source.index.has_escapes { find_lone_surrogate(text) } else { Ok(false) }
}

fn find_lone_surrogate(text: &[u8]) -> Result<bool, Stopped> {
    if text.len() <= 64 && !text.contains(&b'\\') {
        return Ok(false);
    }
    let (backslash, mut from) = (Needle::new(b"\\"), 0);
    while let Some(at) = backslash.find(text, from)? {
        from = match text[at + 1..] {
            _ if json::is_surrogate_pair(&text[at..]) => at + 12,
            [b'u', b'd' | b'D', b'8'..=b'f', ..] => return Ok(true),
            _ => at + 2,
        };
    }
    Ok(false)
}
