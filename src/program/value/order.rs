//! Compares and sorts values, in jq's order.

use std::cmp::Ordering;

use super::list::List;
use super::text::Text;
use super::types::{Kind, Value};
use super::utf8;
use crate::program::meter::{self, Stopped};

pub fn compare(one: &Value, other: &Value) -> Result<Ordering, Stopped> {
    if let Some((one, other)) = one.number().zip(other.number()) {
        return Ok(one.compare(&other));
    }
    meter::tick(1)?;
    Ok(match (one, other) {
        _ if one.kind() != other.kind() => one.kind().cmp(&other.kind()),
        (Value::Bool(one), Value::Bool(other)) => one.cmp(other),
        (Value::String(one), Value::String(other)) => compare_texts(one, other),
        _ if one.kind() == Kind::Object => {
            let (one, other) = (sorted_entries(one)?, sorted_entries(other)?);
            let pairs = || one.iter().zip(other.iter());
            let keys = pairs()
                .map(|(one, other)| meter::tick(1).map(|()| compare_texts(&one.0, &other.0)));
            let values = pairs().map(|(one, other)| compare(&one.1, &other.1));
            first_difference(keys.chain([Ok(one.len().cmp(&other.len()))]).chain(values))?
        }
        _ => {
            let elements =
                one.members().zip(other.members()).map(|(one, other)| compare(&one, &other));
            first_difference(elements)?.then(one.len().cmp(&other.len()))
        }
    })
}

fn compare_texts(one: &Text, other: &Text) -> Ordering {
    utf8::compare(&one.bytes(), &other.bytes())
}

fn first_difference(
    mut orders: impl Iterator<Item = Result<Ordering, Stopped>>,
) -> Result<Ordering, Stopped> {
    orders.find(|it| !matches!(it, Ok(Ordering::Equal))).unwrap_or(Ok(Ordering::Equal))
}

pub fn equal(one: &Value, other: &Value) -> Result<bool, Stopped> {
    match (one, other) {
        (Value::String(one), Value::String(other)) => {
            return Ok(utf8::equal(&one.bytes(), &other.bytes()));
        }
        _ if one.kind() != other.kind() => return Ok(false),
        _ if one.kind() < Kind::Array => return Ok(compare(one, other)?.is_eq()),
        _ if one.is_same(other) => return Ok(true),
        _ if one.len() != other.len() => return Ok(false),
        _ => meter::tick(1)?,
    }

    if one.kind() == Kind::Array {
        return all(one.members().zip(other.members()).map(|(one, other)| equal(&one, &other)));
    }
    all(one.entries().map(|(key, value)| {
        other.member(&key.bytes()).map_or(Ok(false), |other| equal(&value, &other))
    }))
}

/// Whether all `tests` are true. It ends at the first that is not.
pub fn all(mut tests: impl Iterator<Item = Result<bool, Stopped>>) -> Result<bool, Stopped> {
    tests.find(|it| !matches!(it, Ok(true))).unwrap_or(Ok(true))
}

/// Whether any of the `tests` is true. It ends at the first that is.
pub fn any(tests: impl Iterator<Item = Result<bool, Stopped>>) -> Result<bool, Stopped> {
    all(tests.map(|test| test.map(|is_true| !is_true))).map(|none| !none)
}

/// Returns the keys and values of an object, in the order of the keys.
pub fn sorted_entries(object: &Value) -> Result<List<(Text, Value)>, Stopped> {
    let entries = List::collect(object.entries())?;
    let ranks = entries.iter().map(|(key, _)| text_rank(key));
    let order = sort(ranks, |one, other| Ok(compare_texts(&entries[one].0, &entries[other].0)))?;
    List::collect(order.iter().map(|it| entries[it.position].clone()))
}

/// Returns the positions of `keys`, from the least key on. Equal keys stay in their order.
pub fn sorted(keys: &[Value]) -> Result<List<Ranked>, Stopped> {
    sort(keys.iter().map(rank), |one, other| compare(&keys[one], &keys[other]))
}

/// A key that is being sorted. Where two ranks differ, they have the order of their keys.
#[derive(Clone, Copy)]
pub struct Ranked {
    rank: u64,
    pub position: usize,
}

/// The highest three bits of a rank have the type, and the others have the start of the value.
fn rank(value: &Value) -> u64 {
    let own = match value {
        Value::String(text) => text_rank(text),
        _ => match value.float() {
            Some(float) if float.is_nan() => 0,
            Some(float) if float < 0.0 => !float.to_bits(),
            Some(float) => float.to_bits() | (1 << 63),
            None => 0,
        },
    };
    ((value.kind() as u64) << 61) | (own >> 3)
}

fn text_rank(text: &Text) -> u64 {
    let (bytes, mut start) = (text.bytes(), [0; 8]);
    start.iter_mut().zip(bytes.iter()).for_each(|(own, &byte)| *own = byte);
    u64::from_be_bytes(start)
}

/// This is a merge sort, since the standard library's can be neither stopped nor given jq's order,
/// in which NaN is less than itself.
fn sort(
    ranks: impl Iterator<Item = u64>,
    compare: impl Fn(usize, usize) -> Result<Ordering, Stopped>,
) -> Result<List<Ranked>, Stopped> {
    let mut keys =
        List::collect(ranks.enumerate().map(|(position, rank)| Ranked { rank, position }))?;
    let mut spare = List::copy_of(&keys)?;
    let is_greater = |one: Ranked, other: Ranked| match one.rank == other.rank {
        true => {
            meter::tick(1).and_then(|()| compare(one.position, other.position)).map(Ordering::is_gt)
        }
        false => Ok(one.rank > other.rank),
    };
    merge_sort(&mut spare, &mut keys, &is_greater).map(|()| keys)
}

/// Sorts `to`. At the start, `from` has the same keys.
fn merge_sort(
    from: &mut [Ranked],
    to: &mut [Ranked],
    is_greater: &impl Fn(Ranked, Ranked) -> Result<bool, Stopped>,
) -> Result<(), Stopped> {
    if to.len() <= 8 {
        for next in 1..to.len() {
            let (key, mut at) = (to[next], next);
            while at > 0 && is_greater(to[at - 1], key)? {
                to[at] = to[at - 1];
                at -= 1;
            }
            to[at] = key;
        }
        return Ok(());
    }

    let (middle, end) = (to.len() / 2, to.len());
    merge_sort(&mut to[..middle], &mut from[..middle], is_greater)?;
    merge_sort(&mut to[middle..], &mut from[middle..], is_greater)?;

    let (mut left, mut right) = (0, middle);
    for piece in to.chunks_mut(1024) {
        meter::tick(piece.len() / 8)?;
        for slot in piece {
            let takes_right = left == middle || right < end && is_greater(from[left], from[right])?;
            *slot = from[if takes_right { right } else { left }];
            (left, right) = (left + usize::from(!takes_right), right + usize::from(takes_right));
        }
    }
    Ok(())
}
