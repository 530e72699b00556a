//! Compares and sorts values, in jq's order.

use std::cmp::Ordering;

use super::list::List;
use super::text::Text;
use super::types::{Kind, Value};
use super::utf8;
use crate::program::meter::{self, Stopped};

/// For no more keys than this, a sort does not look for a faster way.
const FEW_KEYS: usize = 64;

const FEW_COLUMNS: usize = 4;

pub fn compare(one: &Value, other: &Value) -> Result<Ordering, Stopped> {
    if let Some((one, other)) = one.number().zip(other.number()) {
        return Ok(one.compare(&other));
    }
    meter::tick(1)?;
    Ok(match (one, other) {
        _ if one.kind() != other.kind() => one.kind().cmp(&other.kind()),
        (Value::Bool(one), Value::Bool(other)) => one.cmp(other),
        (Value::String(one), Value::String(other)) => compare_texts(one, other),
        (Value::Array(one), Value::Array(other)) => {
            let elements = one.0.iter().zip(other.0.iter());
            let orders =
                elements.map(|(one, other)| meter::tick(1).and_then(|()| compare(one, other)));
            first_difference(orders)?.then(one.0.len().cmp(&other.0.len()))
        }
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
    let ranks = entries.iter().map(|(key, _)| text_rank(&key.bytes()));
    let order = sort(ranks, |one, other| Ok(compare_texts(&entries[one].0, &entries[other].0)))?;
    List::collect(order.iter().map(|it| entries[it.position()].clone()))
}

/// Returns the positions of `keys`, from the least key on. Equal keys stay in their order.
pub fn sorted(keys: &[Value]) -> Result<List<Ranked>, Stopped> {
    let mut skipped = 0;
    if let Some(first) = keys.first().filter(|_| keys.len() > FEW_KEYS) {
        let mut keys_in_turn = keys.iter().inspect(|_| meter::spend(1));
        let is_row = |key: &Value| key.kind() == Kind::Array && key.len() == first.len();
        if (1..=FEW_COLUMNS).contains(&first.len()) && keys_in_turn.all(is_row) {
            return sorted_by_columns(keys, first.len());
        }
        skipped = shared_start(keys);
    }
    let ranks = keys.iter().map(|key| rank(key, skipped));
    sort(ranks, |one, other| compare(&keys[one], &keys[other]))
}

/// Sorts arrays of one length by each column in turn, from the last one on, so that ranks can decide.
fn sorted_by_columns(rows: &[Value], columns: usize) -> Result<List<Ranked>, Stopped> {
    let mut order = List::collect((0..rows.len()).map(|at| Ranked::new(at, Rank::default())))?;
    for column in (0..columns).rev() {
        let cells = order.iter().map(|it| rows[it.position()].element(column).unwrap_or_default());
        let next = sorted(&List::collect(cells)?)?;
        order = List::collect(next.iter().map(|it| order[it.position()]))?;
    }
    Ok(order)
}

/// Counts the bytes that all the strings among `keys` begin with, up to a limit.
fn shared_start(keys: &[Value]) -> usize {
    let mut texts = keys.iter().inspect(|_| meter::spend(1)).filter_map(Value::string);
    let Some(first) = texts.next() else { return 0 };
    let shared = |most: usize, text: &[u8]| {
        first.iter().zip(text).take(most).take_while(|(one, other)| one == other).count()
    };
    texts
        .try_fold(first.len().min(64), |most, it| Some(shared(most, &it)).filter(|&it| it > 0))
        .unwrap_or(0)
}

/// A key that is being sorted.
#[derive(Clone, Copy)]
pub struct Ranked {
    bits: u64,
    is_whole: bool,
    position: u32,
}

impl Ranked {
    /// No worker has the memory for more keys than a `u32` can count.
    fn new(position: usize, Rank { bits, is_whole }: Rank) -> Self {
        Self { bits, is_whole, position: position as u32 }
    }

    pub fn position(self) -> usize {
        self.position as usize
    }
}

/// The start of a key, which saves looking at the key itself. Where two ranks differ, they have the order
/// of their keys. The highest three bits have the type.
#[derive(Clone, Copy, Default)]
struct Rank {
    bits: u64,
    /// Whether the bits stand for the whole key.
    is_whole: bool,
}

/// The rank of a string leaves out so many bytes at its start.
fn rank(value: &Value, skipped: usize) -> Rank {
    let Rank { bits, is_whole } = match value {
        Value::String(text) => text_rank(&text.bytes()[skipped..]),
        _ => {
            let bits = match value.float() {
                Some(float) if float < 0.0 => !float.to_bits(),
                Some(float) if float >= 0.0 => float.to_bits() | (1 << 63),
                _ => 0,
            };
            let is_small = matches!(value, Value::Integer(it) if it.unsigned_abs() < 1 << 53);
            let is_whole = is_small || matches!(value, Value::Float(it) if !it.is_nan());
            // The type takes the place of the last three bits.
            Rank {
                bits,
                is_whole: is_whole && value.float().is_some_and(|it| it.to_bits() % 8 == 0),
            }
        }
    };
    Rank { bits: ((value.kind() as u64) << 61) | (bits >> 3), is_whole }
}

fn text_rank(bytes: &[u8]) -> Rank {
    let mut start = [0; 8];
    start.iter_mut().zip(bytes.iter()).for_each(|(own, &byte)| *own = byte);
    Rank { bits: u64::from_be_bytes(start), is_whole: bytes.len() < 8 && !bytes.ends_with(&[0]) }
}

/// This is a merge sort, since the standard library's can be neither stopped nor given jq's order,
/// in which NaN is less than itself.
fn sort(
    ranks: impl Iterator<Item = Rank>,
    compare: impl Fn(usize, usize) -> Result<Ordering, Stopped>,
) -> Result<List<Ranked>, Stopped> {
    let mut keys = List::collect(ranks.enumerate().map(|(at, rank)| Ranked::new(at, rank)))?;
    let mut spare = List::copy_of(&keys)?;
    let is_greater = |one: Ranked, other: Ranked| {
        if one.bits != other.bits || one.is_whole && other.is_whole {
            return Ok(one.bits > other.bits);
        }
        meter::tick(1).and_then(|()| compare(one.position(), other.position())).map(Ordering::is_gt)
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
