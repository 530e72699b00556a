//! Renders a `body=`, and writes each value as the body's `Content-Type` needs it.

use std::cell::OnceCell;

use super::error::Error;
use super::payload::Payload;
use super::template::{Scope, Slot, Template};
use super::value::{Spelling, Value};
use super::{escape, json_body};
use crate::json;
use crate::memory::{self, Buffer};
use crate::proto::{Header, Headers, Media, essence, is_form};

/// Caches a `body=` that is the same for every item of a list. Only its first syntax is cached.
#[derive(Default)]
pub struct SharedBody(OnceCell<(Syntax, Result<Payload, Error>)>);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    Json,
    Form,
    JsonLines,
    Xml,
    Multipart,
    Other,
}

impl Syntax {
    pub fn of(headers: &Headers) -> Self {
        let mut types = headers.iter().filter(|it| it.is("content-type")).map(Header::value);
        if types.clone().any(|it| Media::of(it) == Media::Json) {
            return Self::Json;
        } else if types.clone().any(is_form) {
            return Self::Form;
        }
        match essence(types.next().unwrap_or_default()).to_ascii_lowercase() {
            name if name.ends_with(b"ndjson") || name.ends_with(b"jsonl") => Self::JsonLines,
            name if name.ends_with(b"xml") => Self::Xml,
            name if name.starts_with(b"multipart/") => Self::Multipart,
            _ => Self::Other,
        }
    }
}

impl SharedBody {
    pub(super) fn render(
        &self,
        template: &Template,
        scope: &Scope,
        syntax: Syntax,
    ) -> Result<Payload, Error> {
        let render = || render(template, scope, syntax);
        let is_common = !template.slots().any(Slot::differs_by_request);
        match is_common.then(|| self.0.get_or_init(|| (syntax, render()))) {
            Some((first, body)) if *first == syntax => body.clone(),
            _ => render(),
        }
    }
}

fn render(template: &Template, scope: &Scope, syntax: Syntax) -> Result<Payload, Error> {
    // The body is counted only after it is made, so check first that its values can fit in memory.
    let values = template.slots().filter_map(|slot| scope.value(slot).ok());
    memory::hold(values.map(|value| value.bytes.len()).sum())?;

    let text = match syntax {
        Syntax::Json => json_body::render(template, scope)?,
        Syntax::Form => escape::form(template, scope)?,
        _ => template.render_with(scope, |out, value, _| write_value(out, value, syntax))?,
    };
    Ok(Buffer::try_from(text)?.freeze().into())
}

/// Once it is decoded, an argument can hold any byte. None of those may change the body's shape.
fn write_value(out: &mut Vec<u8>, value: Value, syntax: Syntax) -> Result<(), Error> {
    let argument = &*value.data();
    match syntax {
        _ if value.spelling != Spelling::Argument => out.extend_from_slice(value.bytes),
        Syntax::JsonLines => {
            let text = std::str::from_utf8(argument).or(Err(Error::BodyValue))?;
            json::write_escaped(out, text.as_bytes());
        }
        Syntax::Xml => argument.iter().for_each(|&byte| match byte {
            b'<' | b'>' | b'&' | b'"' | b'\'' => out.extend(format!("&#{byte};").bytes()),
            _ => out.push(byte),
        }),
        Syntax::Multipart if argument.iter().any(|byte| b"\r\n".contains(byte)) => {
            return Err(Error::BodyBreak);
        }
        _ => out.extend_from_slice(argument),
    }
    Ok(())
}
