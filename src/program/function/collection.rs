//! The functions of arrays and objects.

use std::cmp::Ordering;

use crate::program::meter::{self, Stopped};
use crate::program::value::utf8::{self, Needle};
use crate::program::value::{
    Described, Kind, List, Object, Outcome, Shape, Signal, Value, operators, order, path,
};

pub fn length(value: Value) -> Outcome {
    match value.kind() {
        Kind::Boolean => Err(Signal::expected("a value with a length", &value)),
        Kind::Number if value.expect_float()?.is_sign_negative() => operators::negate(value),
        Kind::Number => Ok(value),
        Kind::String => Ok(utf8::count_chars(&value.expect_string()?).into()),
        Kind::Null | Kind::Array | Kind::Object => Ok(value.len().into()),
    }
}

pub fn keys(value: Value) -> Outcome {
    if value.kind() != Kind::Object {
        return keys_unsorted(value);
    }
    let entries = order::sorted_entries(&value)?;
    Ok(List::collect(entries.iter().map(|(key, _)| Value::String(key.clone())))?.into())
}

pub fn keys_unsorted(value: Value) -> Outcome {
    Ok(List::collect(value.keyed_members()?.map(|(key, _)| key))?.into())
}

pub fn to_entries(value: Value) -> Outcome {
    let shape = Shape::of(&["key", "value"])?;
    Ok(List::collect(value.keyed_members()?.map(|(key, value)| shape.object([key, value])))?.into())
}

pub fn from_entries(entries: Value) -> Outcome {
    let mut object = Object::default();
    for entry in entries.iterate()? {
        let keys =
            ["key", "Key", "name", "Name"].iter().filter_map(|it| entry.member(it.as_bytes()));
        let Some(Value::String(key)) = { keys }.find(Value::is_true) else {
            return Err(Signal::expected("an entry whose key is a string", &entry));
        };
        meter::tick(4)?;
        *object.entry(&key)? =
            entry.member(b"value").or_else(|| entry.member(b"Value")).unwrap_or_default();
    }
    Ok(object.into())
}

pub fn add(values: Value) -> Outcome {
    values.iterate()?.try_fold(Value::Null, operators::add)
}

pub fn reverse(value: Value) -> Outcome {
    if value.kind() != Kind::Array {
        let is_empty = length(value.clone())?.expect_float()? == 0.0;
        return if is_empty { Ok([].into()) } else { Err(Signal::expected("an array", &value)) };
    }
    let mut elements = value.into_elements()?;
    Ok(List::collect((0..elements.len()).map_while(|_| elements.pop()))?.into())
}

pub fn flatten(value: Value, depth: Value) -> Outcome {
    fn add(flat: &mut List<Value>, container: &Value, depth: f64) -> Outcome<()> {
        meter::tick(1)?;
        container.iterate()?.try_for_each(|member| match member.kind() {
            Kind::Array if depth != 0.0 => add(flat, &member, depth - 1.0),
            _ => Ok(flat.push(member)?),
        })
    }
    let mut flat = List::new();
    add(&mut flat, &value, depth.expect_float()?).map(|()| flat.into())
}

/// Returns the elements of `array` in the order of their `keys`, each with its key.
fn sorted(array: Value, keys: Value) -> Outcome<impl Iterator<Item = (Value, Value)>> {
    let (mut keys, mut elements) =
        (keys.expect_array()?.into_elements()?, array.expect_array()?.into_elements()?);
    let order = order::sorted(&keys)?;
    Ok((0..order.len()).map(move |next| {
        let position = order[next].position();
        (std::mem::take(&mut elements[position]), std::mem::take(&mut keys[position]))
    }))
}

pub fn sort_by(array: Value, keys: Value) -> Outcome {
    Ok(List::collect(sorted(array, keys)?.map(|(element, _)| element))?.into())
}

/// Calls `add` with each element in order, and with whether its key differs from the one before.
fn group(
    array: Value,
    keys: Value,
    add: fn(&mut List<Value>, Value, bool) -> Result<(), Stopped>,
) -> Outcome {
    let (mut all, mut last) = (List::new(), None);
    for (element, key) in sorted(array, keys)? {
        meter::tick(2)?;
        let is_new = !last.as_ref().map_or(Ok(false), |last| order::equal(last, &key))?;
        if is_new {
            last = Some(key);
        }
        add(&mut all, element, is_new)?;
    }
    Ok(all.into())
}

pub fn group_by(array: Value, keys: Value) -> Outcome {
    group(array, keys, |groups, element, is_new| match groups.last_mut() {
        Some(group) if !is_new => group.array_mut()?.push(element),
        _ => groups.push([element].into()),
    })
}

pub fn unique_by(array: Value, keys: Value) -> Outcome {
    group(array, keys, |all, element, is_new| if is_new { all.push(element) } else { Ok(()) })
}

/// Of equal keys, the first is the least and the last is the greatest.
pub fn extreme_by(array: Value, keys: Value, wants_least: bool) -> Outcome {
    let mut keyed = array.expect_array()?.members().zip(keys.members());
    let Some(mut best) = keyed.next() else { return Ok(Value::Null) };
    for next in keyed {
        if order::compare(&next.1, &best.1)?.is_lt() == wants_least {
            best = next;
        }
    }
    Ok(best.0)
}

pub fn bsearch(array: Value, wanted: Value) -> Outcome {
    let array = array.expect_array()?;
    let mut range = 0..array.len();
    while !range.is_empty() {
        let middle = range.start + range.len() / 2;
        match order::compare(&wanted, &array.element(middle).unwrap_or_default())? {
            Ordering::Less => range.end = middle,
            Ordering::Equal => return Ok(middle.into()),
            Ordering::Greater => range.start = middle + 1,
        }
    }
    Ok(Value::Integer(-1 - range.start as i64))
}

pub fn contains(whole: Value, part: Value) -> Outcome {
    fn is_within(whole: &Value, part: &Value) -> Result<bool, Stopped> {
        meter::tick(2)?;
        if let Some((whole, part)) = whole.string().zip(part.string()) {
            return Ok(Needle::new(&part).find(&whole, 0)?.is_some());
        }
        match (whole.kind(), part.kind()) {
            (Kind::Array, Kind::Array) => order::all(
                part.members()
                    .map(|part| order::any(whole.members().map(|own| is_within(&own, &part)))),
            ),
            (Kind::Object, Kind::Object) => order::all(part.entries().map(|(key, part)| {
                whole.member(&key.bytes()).map_or(Ok(false), |own| is_within(&own, &part))
            })),
            _ => order::equal(whole, part),
        }
    }

    // To jq, `true` and `false` are two types.
    if whole.kind() != part.kind() || whole.is_true() != part.is_true() {
        let (whole, part) = (Described(&whole), Described(&part));
        return Err(Signal::error(format_args!("cannot look for {part} in {whole}")));
    }
    Ok(is_within(&whole, &part)?.into())
}

pub fn indices(whole: Value, part: Value) -> Outcome {
    let Some((text, wanted)) = whole.string().zip(part.string()) else {
        let is_element = whole.kind() == Kind::Array && part.kind() != Kind::Array;
        return path::index(&whole, &if is_element { [part].into() } else { part });
    };
    let (needle, mut found) = (Needle::new(&wanted), List::<Value>::new());
    let (mut from, mut counted, mut offset) = (0, 0, 0);
    while let Some(at) = needle.find(&text, from)?.filter(|_| !wanted.is_empty()) {
        offset += utf8::count_chars(&text[counted..at]);
        found.push(offset.into())?;
        (counted, from) = (at, at + 1);
    }
    Ok(found.into())
}
