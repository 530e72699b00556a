//! The functions of strings, and those that convert to and from them.

use super::context::Context;
use crate::program::meter;
use crate::program::value::{Kind, List, Number, Outcome, Signal, Style, Value, Writer, utf8};

pub fn to_json(value: Value) -> Outcome {
    let mut writer = Writer::new(Style::Jq, usize::MAX);
    writer.value(&value).or(Err(Signal::Stop))?;
    Ok(writer.text.into())
}

pub fn to_string(value: Value) -> Outcome {
    if value.kind() == Kind::String { Ok(value) } else { to_json(value) }
}

/// Joins the parts of a string that has `\(…)` in it.
pub fn concatenate(_: &Context, parts: &mut [Value]) -> Outcome {
    let mut text = List::new();
    for part in parts {
        text.extend(&part.expect_string()?)?;
    }
    Ok(text.into())
}

pub fn to_number(value: Value) -> Outcome {
    let number = value.number().or_else(|| Number::parse(&value.string()?));
    number.map(Value::from).ok_or_else(|| Signal::expected("a number or its text", &value))
}

pub fn to_boolean(value: Value) -> Outcome {
    match value.string().as_deref() {
        Some(text @ (b"true" | b"false")) => Ok((text == b"true").into()),
        _ if value.kind() == Kind::Boolean => Ok(value.is_true().into()),
        _ => Err(Signal::expected("a boolean or its text", &value)),
    }
}

pub fn starts_with(text: Value, start: Value) -> Outcome {
    Ok(utf8::starts_with(&text.expect_string()?, &start.expect_string()?).into())
}

pub fn ends_with(text: Value, end: Value) -> Outcome {
    Ok(utf8::ends_with(&text.expect_string()?, &end.expect_string()?).into())
}

/// Returns the part of a string that `keep` chooses.
fn part(text: &Value, keep: impl FnOnce(&[u8]) -> &[u8]) -> Outcome {
    let whole = text.expect_string()?;
    let kept = keep(&whole);
    Ok(if kept.len() == whole.len() { text.clone() } else { Value::copy_string(kept)? })
}

pub fn without_start(text: Value, start: Value) -> Outcome {
    let start = start.expect_string()?;
    part(&text, |text| if utf8::starts_with(text, &start) { &text[start.len()..] } else { text })
}

pub fn without_end(text: Value, end: Value) -> Outcome {
    let end = end.expect_string()?;
    part(
        &text,
        |text| if utf8::ends_with(text, &end) { &text[..text.len() - end.len()] } else { text },
    )
}

pub fn trim_start(text: Value) -> Outcome {
    part(&text, |text| {
        let first = utf8::chars(text).find(|(_, character)| !character.is_whitespace());
        &text[first.map_or(text.len(), |(at, _)| at)..]
    })
}

pub fn trim_end(text: Value) -> Outcome {
    part(&text, |mut text| {
        let is_space =
            |text: &[u8], at| utf8::char_at(text, at).is_some_and(|it| it.0.is_whitespace());
        while let Some(last) = utf8::previous(text, text.len()).filter(|&at| is_space(text, at)) {
            meter::spend(1);
            text = &text[..last];
        }
        text
    })
}

pub fn change_case(text: Value, change: impl Fn(&u8) -> u8) -> Outcome {
    let text = text.expect_string()?;
    let mut changed = List::with_capacity(text.len())?;
    utf8::pieces(&text)
        .try_for_each(|it| changed.append(it.len(), |out| out.extend(it.iter().map(&change))))?;
    Ok(changed.into())
}

pub fn explode(text: Value) -> Outcome {
    Ok(List::collect(utf8::chars(&text.expect_string()?).map(|(_, it)| Value::from(it as usize)))?
        .into())
}

pub fn implode(codes: Value) -> Outcome {
    let mut text = List::new();
    for code in codes.expect_array()?.members() {
        let number = code.float().filter(|it| !it.is_nan());
        let number = number.ok_or_else(|| Signal::expected("the number of a character", &code))?;
        let character = u32::try_from(number as i64).ok().and_then(char::from_u32);
        utf8::push_char(&mut text, character.unwrap_or(char::REPLACEMENT_CHARACTER))?;
    }
    Ok(text.into())
}

pub fn join(values: Value, separator: Value) -> Outcome {
    let mut text = List::new();
    for (position, value) in values.iterate()?.enumerate() {
        if position > 0 && !separator.is_null() {
            text.extend(&separator.expect_string()?)?;
        }
        match value.kind() {
            Kind::Null => {}
            Kind::Array | Kind::Object => return Err(Signal::expected("a scalar to join", &value)),
            _ => text.extend(&to_string(value)?.expect_string()?)?,
        }
    }
    Ok(text.into())
}
