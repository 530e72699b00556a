//! The arithmetic operators, for all the types that have them.

use jaq_core::ops::Math;

use super::list::List;
use super::order;
use super::signal::{Outcome, Signal};
use super::types::{Kind, Value};
use super::utf8::{self, Needle};
use crate::program::meter::{self, Stopped};

#[inline]
pub fn calculate(mut left: Value, operator: Math, right: Value) -> Outcome {
    if let Some(result) =
        left.number().zip(right.number()).and_then(|(l, r)| l.calculate(operator, &r))
    {
        return Ok(result.into());
    }
    match (left.kind(), operator, right.kind()) {
        (Kind::Null, Math::Add, _) => return Ok(right),
        (_, Math::Add, Kind::Null) => {}
        (Kind::String, Math::Add, Kind::String) => {
            let (Value::String(start), Some(end)) = (left, right.string()) else { unreachable!() };
            let mut text = start.into_list()?;
            text.extend(&end)?;
            return Ok(text.into());
        }
        (Kind::Array, Math::Add, Kind::Array) => {
            let elements = left.array_mut()?;
            elements.reserve(right.len())?;
            right.members().try_for_each(|element| elements.push(element))?;
        }
        (Kind::Object, Math::Add, Kind::Object) => merge(&mut left, &right, false)?,
        (Kind::Object, Math::Mul, Kind::Object) => merge(&mut left, &right, true)?,
        (Kind::Array, Math::Sub, Kind::Array) => return Ok(subtract(&left, &right)?.into()),
        (Kind::String, Math::Mul, Kind::Number) => return repeat(&left, &right),
        (Kind::Number, Math::Mul, Kind::String) => return repeat(&right, &left),
        (Kind::String, Math::Div, Kind::String) => return split(left, right),
        _ => {
            let operator = operator.as_str();
            return Err(Signal::error(format_args!("cannot calculate {left} {operator} {right}")));
        }
    }
    Ok(left)
}

pub fn add(left: Value, right: Value) -> Outcome {
    calculate(left, Math::Add, right)
}

pub fn negate(value: Value) -> Outcome {
    Ok(value.number().ok_or_else(|| Signal::expected("a number", &value))?.negate()?.into())
}

fn merge(left: &mut Value, right: &Value, is_deep: bool) -> Result<(), Stopped> {
    meter::tick(2)?;
    let mut members = right.members();
    let object = left.object_with_room(members.size_hint().0)?;
    while let Some((key, value)) = members.next_entry() {
        let own = object.entry(&key)?;
        if is_deep && own.kind() == Kind::Object && value.kind() == Kind::Object {
            merge(own, &value, true)?;
        } else {
            *own = value;
        }
    }
    Ok(())
}

fn subtract(left: &Value, right: &Value) -> Result<List<Value>, Stopped> {
    let (unwanted, mut kept) = (List::collect(right.members())?, List::new());
    for element in left.members() {
        let is_it = |other| meter::tick(1).and_then(|()| order::equal(&element, other));
        if !order::any(unwanted.iter().map(is_it))? {
            kept.push(element)?;
        }
    }
    Ok(kept)
}

fn repeat(text: &Value, times: &Value) -> Outcome {
    let Some((text, times @ 0.0..)) = text.string().zip(times.float()) else {
        return Ok(Value::Null);
    };
    let size = text.len().saturating_mul(times as usize);
    if size >= i32::MAX as usize {
        return Err(Signal::error("the repeated string would be too long"));
    }

    // A short text is first repeated to a size that is worth copying.
    let block =
        (text.len() < 4096).then(|| text.repeat((4096 / text.len().max(1)).min(times as usize)));
    let (block, mut repeated) = (block.as_deref().unwrap_or(&text), List::with_capacity(size)?);
    while repeated.len() < size {
        repeated.extend(&block[..block.len().min(size - repeated.len())])?;
    }
    Ok(repeated.into())
}

pub fn split(text: Value, separator: Value) -> Outcome {
    let (text, separator) = (text.expect_string()?, separator.expect_string()?);
    let mut parts = List::new();
    if separator.is_empty() {
        for (at, character) in utf8::chars(&text) {
            parts.push(Value::copy_string(&text[at..at + character.len_utf8()])?)?;
        }
    } else if !text.is_empty() {
        let (needle, mut from) = (Needle::new(&separator), 0);
        while let Some(at) = needle.find(&text, from)? {
            parts.push(Value::copy_string(&text[from..at])?)?;
            from = at + separator.len();
        }
        parts.push(Value::copy_string(&text[from..])?)?;
    }
    Ok(parts.into())
}
