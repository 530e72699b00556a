//! Gets, sets and deletes by a key or by a path of keys. As in jq, a key is a string, a number, or an
//! object with the `start` and `end` of a slice.

use std::mem::take;
use std::ops::Range;

use super::list::List;
use super::order;
use super::signal::{Described, Outcome, Signal};
use super::types::{Kind, Object, Value};
use super::utf8;
use crate::program::meter::{self, Stopped};

/// This is jq's own limit.
const MAX_KEYS: usize = 10_000;

/// This is jq's own limit too.
const MAX_POSITION: usize = i32::MAX as usize / 4;

#[cold]
fn cannot_index(value: &Value, key: &Value) -> Signal {
    Signal::error(format_args!("cannot index {value} with {key}"))
}

/// Returns `value[key]`.
#[inline]
pub fn index(value: &Value, key: &Value) -> Outcome {
    Ok(match (value.kind(), key.kind()) {
        (Kind::Object, Kind::String) => value.member(&key.expect_string()?).unwrap_or_default(),
        (Kind::Null, Kind::String | Kind::Number | Kind::Object) => Value::Null,
        (Kind::Array, Kind::Number) => {
            position(key, value.len()).and_then(|it| value.element(it)).unwrap_or_default()
        }
        (Kind::Array, Kind::Object) => value.slice(bounds(key, value.len())?)?,
        (Kind::String, Kind::Object) => {
            let text = value.expect_string()?;
            let characters = bounds(key, utf8::count_chars(&text))?;
            let rest = &text[utf8::place_of_char(&text, characters.start)..];
            Value::copy_string(&rest[..utf8::place_of_char(rest, characters.len())])?
        }
        (Kind::Array, Kind::Array) => occurrences(value, key)?.into(),
        _ => return Err(cannot_index(value, key)),
    })
}

/// A negative number counts from the end. The result may lie past the end.
fn position(number: &Value, len: usize) -> Option<usize> {
    let position = number.float().filter(|it| !it.is_nan())? as isize;
    if position < 0 { len.checked_add_signed(position) } else { Some(position as usize) }
}

/// A slice's start is rounded down, and its end is rounded up.
fn bounds(slice: &Value, len: usize) -> Outcome<Range<usize>> {
    let bound = |name: &str, otherwise: f64| match slice.member(name.as_bytes()) {
        None => Err(Signal::expected("a slice with a start and an end", slice)),
        Some(Value::Null) => Ok(otherwise),
        Some(bound) => Ok(match bound.expect_float()? {
            bound if bound.is_nan() => otherwise,
            bound if bound < 0.0 => (bound + len as f64).max(0.0),
            bound => bound.min(len as f64),
        }),
    };
    let (start, end) = (bound("start", 0.0)? as usize, bound("end", len as f64)?.ceil() as usize);
    Ok(start..end.max(start))
}

/// Returns the positions at which `array` has all the elements of `part`.
fn occurrences(array: &Value, part: &Value) -> Result<List<Value>, Stopped> {
    let mut found = List::new();
    for start in (0..(array.len() + 1).saturating_sub(part.len())).take_while(|_| part.len() > 0) {
        meter::tick(2)?;
        let pairs = array.elements(start..start + part.len()).zip(part.members());
        if order::all(pairs.map(|(own, wanted)| order::equal(&own, &wanted)))? {
            found.push(start.into())?;
        }
    }
    Ok(found)
}

pub fn has(value: Value, key: Value) -> Outcome {
    Ok(Value::Bool(match (value.kind(), key.kind()) {
        (Kind::Null, _) => false,
        (Kind::Object, Kind::String) => value.member(&key.expect_string()?).is_some(),
        (Kind::Array, Kind::Number) => {
            (0.0..value.len() as f64).contains(&key.expect_float()?.trunc())
        }
        _ => return Err(cannot_index(&value, &key)),
    }))
}

/// Returns the keys of a path.
pub fn keys(path: Value) -> Outcome<List<Value>> {
    if path.len() > MAX_KEYS && path.kind() == Kind::Array {
        return Err(Signal::error(format_args!("a path has more than {MAX_KEYS} keys")));
    }
    Ok(path.expect_array()?.into_elements()?)
}

pub fn get(value: &Value, path: &[Value]) -> Outcome {
    meter::tick(path.len())?;
    path.iter().try_fold(value.clone(), |value, key| index(&value, key))
}

/// Works like `get`, but leaves `null` in the value's place where that needs no copy. The value can
/// then be changed without a copy either.
pub fn take_out(value: &mut Value, path: &[Value]) -> Outcome {
    let [key, rest @ ..] = path else { return Ok(take(value)) };
    meter::tick(1)?;
    let own = match (value.kind(), key.kind(), value.unshared_members().is_some()) {
        (Kind::Object, Kind::String, true) => value.object_mut()?.get_mut(&key.expect_string()?),
        (Kind::Array, Kind::Number, true) => {
            let elements = value.array_mut()?;
            position(key, elements.len()).and_then(|position| elements.get_mut(position))
        }
        _ => return get(value, path),
    };
    take_out(own.unwrap_or(&mut Value::Null), rest)
}

/// Sets the value at `path`, and makes the containers that are missing on the way.
pub fn set(value: &mut Value, path: &[Value], new: Value) -> Outcome<()> {
    let [key, rest @ ..] = path else {
        *value = new;
        return Ok(());
    };
    meter::tick(2)?;
    match (value.kind(), key) {
        (Kind::Null, Value::String(_)) => *value = Object::default().into(),
        (Kind::Null, _) if matches!(key.kind(), Kind::Number | Kind::Object) => *value = [].into(),
        _ => {}
    }

    match (value.kind(), key.kind(), key) {
        (Kind::Object, _, Value::String(name)) => set(value.object_mut()?.entry(name)?, rest, new),
        (Kind::Array, Kind::Number, _) => {
            let position = position(key, value.len()).filter(|&it| it <= MAX_POSITION);
            let position =
                position.ok_or_else(|| Signal::expected("a position in the array", key))?;
            let elements = value.array_mut()?;
            elements.reserve((position + 1).saturating_sub(elements.len()))?;
            (elements.len()..=position).try_for_each(|_| elements.push(Value::Null))?;
            set(&mut elements[position], rest, new)
        }
        (Kind::Array, Kind::Object, _) => {
            let range = bounds(key, value.len())?;
            let mut part = value.slice(range.clone())?;
            set(&mut part, rest, new)?;
            let (before, after) =
                (value.elements(0..range.start), value.elements(range.end..value.len()));
            *value =
                List::collect(before.chain(part.expect_array()?.members()).chain(after))?.into();
            Ok(())
        }
        _ => Err(Signal::error(format_args!(
            "cannot set {} in {}",
            Described(key),
            value.kind().name()
        ))),
    }
}

/// Deletes all `paths` at once, so that no deletion moves the elements that another one names.
pub fn delete(mut value: Value, paths: Value) -> Outcome {
    let paths = paths.expect_array()?.into_elements()?;
    let paths = List::try_collect(
        order::sorted(&paths)?.iter().map(|it| keys(paths[it.position()].clone())),
    )?;
    match paths.first() {
        Some(first) if first.is_empty() => value = Value::Null,
        Some(_) => delete_below(&mut value, &paths, 0)?,
        None => {}
    }
    Ok(value)
}

/// The `paths` are sorted, and their first `depth` keys have led to `value`. Each has more keys.
fn delete_below(value: &mut Value, mut paths: &[List<Value>], depth: usize) -> Outcome<()> {
    let mut doomed = List::new();
    while let [first, others @ ..] = paths {
        meter::tick(2)?;
        let (key, mut count) = (&first[depth], 0);
        while count < others.len() && order::equal(&others[count][depth], key)? {
            meter::tick(1)?;
            count += 1;
        }
        let same;
        (same, paths) = paths.split_at(count + 1);

        if same.iter().any(|path| path.len() == depth + 1) {
            doomed.push(key.clone())?;
        } else if !index(value, key)?.is_null() {
            let key = std::slice::from_ref(key);
            let mut member = take_out(value, key)?;
            delete_below(&mut member, same, depth + 1)?;
            set(value, key, member)?;
        }
    }

    match value.kind() {
        _ if doomed.is_empty() => Ok(()),
        Kind::Null => Ok(()),
        Kind::Array => delete_elements(value, &doomed),
        Kind::Object => doomed.iter().try_for_each(|key| {
            meter::tick(1)?;
            Ok(value.object_mut()?.remove(&key.expect_string()?)?)
        }),
        _ => Err(cannot_index(value, &doomed[0])),
    }
}

fn delete_elements(array: &mut Value, keys: &[Value]) -> Outcome<()> {
    // For each position, this has the furthest end of the deletions that begin there.
    let len = array.len();
    let mut ends = List::collect(std::iter::repeat_n(0, len + 1))?;
    for key in keys {
        meter::tick(1)?;
        let range = match key.kind() {
            Kind::Object => bounds(key, len)?,
            // jq counts a number between -1 and 0 from the end, and so finds nothing.
            Kind::Number if key.float().is_some_and(|it| -1.0 < it && it < 0.0) => continue,
            Kind::Number => position(key, len).filter(|&it| it < len).map_or(0..0, |it| it..it + 1),
            _ => return Err(cannot_index(array, key)),
        };
        ends[range.start] = range.end.max(ends[range.start]);
    }

    let mut end = 0;
    let kept = array.members().enumerate().filter(|&(position, _)| {
        end = end.max(ends[position]);
        position >= end
    });
    *array = List::collect(kept.map(|(_, element)| element))?.into();
    Ok(())
}
