//! Changes a value at a path, as jq does. jaq's version fails on a missing parent, reorders keys,
//! and recurses once for each key of a path that a body may have given.

use std::cell::Cell;
use std::mem::take;

use jaq_core::path::Opt;
use jaq_core::{ValT as _, ValX};
use jaq_json::{Error, Rc, Val, ValR};
use jaq_std::ValT as _;

use super::budget;
use super::parse::MAX_DEPTH;

pub fn keys(path: &Val) -> Result<&[Val], Error> {
    let Val::Arr(keys) = path else { return Err(Error::typ(path.clone(), "path")) };
    bounded(keys)
}

fn bounded(keys: &[Val]) -> Result<&[Val], Error> {
    let too_long = || Error::str(format_args!("a path has more than {MAX_DEPTH} keys"));
    (keys.len() <= MAX_DEPTH).then_some(keys).ok_or_else(too_long)
}

pub fn set<'a>(value: Val, path: &Val, new: Val) -> ValX<'a, Val> {
    let path = keys(path)?;
    budget::nest(path.len());
    modify(value, path, &|_| Ok(new.clone()))
}

/// Changes what lies at each path, and at the end deletes what `change` has no output for.
pub fn update<'a>(
    mut value: Val,
    paths: Vec<Vec<Val>>,
    change: impl Fn(Val) -> Option<ValX<'a, Val>>,
) -> ValX<'a, Val> {
    let mut emptied = Vec::new();
    for path in &paths {
        budget::nest(path.len());
        let is_empty = Cell::new(false);
        value = modify(value, bounded(path)?, &|old| {
            change(old).unwrap_or_else(|| match path.last() {
                Some(Val::Obj(_)) => Ok(Val::Arr(Rc::default())),
                _ => {
                    is_empty.set(true);
                    Ok(Val::Null)
                }
            })
        })?;
        if is_empty.get() {
            emptied.push(&path[..]);
        }
    }
    Ok(remove(value, emptied)?)
}

pub fn delete(value: Val, paths: Val) -> ValR {
    let Val::Arr(paths) = paths else { return Err(Error::typ(paths, "array")) };
    remove(value, paths.iter().map(keys).collect::<Result<_, _>>()?)
}

fn modify<'a>(value: Val, path: &[Val], change: &dyn Fn(Val) -> ValX<'a, Val>) -> ValX<'a, Val> {
    let [key, rest @ ..] = path else { return change(value) };
    let mut value = match (value, key) {
        (Val::Null, Val::TStr(_)) => Val::obj(Default::default()),
        (Val::Null, _) => Val::Arr(Rc::default()),
        (value, _) => value,
    };

    if let (Val::Arr(elements), Some(index @ 0..)) = (&mut value, key.as_isize()) {
        if let Some(gap) = index.unsigned_abs().checked_sub(elements.len()) {
            budget::fill(gap.saturating_mul(size_of::<Val>()))?;
            Rc::make_mut(elements).resize(index.unsigned_abs() + 1, Val::Null);
        }
    }
    value.map_index(key, Opt::Essential, |old| std::iter::once(modify(old, rest, change)))
}

/// Deletes all `paths` with one pass over each container, however many of its members go.
fn remove(mut value: Val, mut paths: Vec<&[Val]>) -> ValR {
    if paths.is_empty() {
        return Ok(value);
    } else if paths.iter().any(|path| path.is_empty()) || matches!(value, Val::Null) {
        return Ok(Val::Null);
    }

    let mut deleted = Vec::new();
    paths.sort_unstable_by_key(|path| &path[0]);
    for same in paths.chunk_by(|one, other| one[0] == other[0]) {
        let (key, rests) = (&same[0][0], Vec::from_iter(same.iter().map(|path| &path[1..])));
        for position in positions(&value, key)? {
            if rests.iter().any(|rest| rest.is_empty()) {
                deleted.push(position);
            } else if let Val::Obj(_) = key {
                return Err(Error::str("cannot delete within a slice"));
            } else {
                let member = member(&mut value, position);
                *member = remove(take(member), rests.clone())?;
            }
        }
    }

    deleted.sort_unstable();
    let mut stays = (0..).map(|position| deleted.binary_search(&position).is_err());
    match &mut value {
        _ if deleted.is_empty() => {}
        Val::Arr(elements) => Rc::make_mut(elements).retain(|_| stays.next() == Some(true)),
        Val::Obj(members) => Rc::make_mut(members).retain(|_, _| stays.next() == Some(true)),
        _ => {}
    }
    Ok(value)
}

/// Returns the positions in a container that a key, an index or a slice selects.
fn positions(container: &Val, key: &Val) -> Result<std::ops::Range<usize>, Error> {
    let one = |position: Option<usize>| position.map_or(0..0, |position| position..position + 1);
    match (container, key, key.as_isize()) {
        (Val::Obj(members), Val::TStr(_), _) => Ok(one(members.get_index_of(key))),
        (Val::Arr(elements), _, Some(index)) => {
            let from = if index < 0 { elements.len() } else { 0 };
            Ok(one(from.checked_add_signed(index).filter(|&position| position < elements.len())))
        }
        (Val::Arr(elements), Val::Obj(slice), _) => {
            let len = elements.len();
            let position = |name, otherwise| match slice.get(&Val::utf8_str(name)) {
                None | Some(Val::Null) => Ok(otherwise),
                Some(bound) => match bound.as_isize() {
                    Some(at @ 0..) => Ok(len.min(at.unsigned_abs())),
                    Some(at) => Ok(len.saturating_add_signed(at)),
                    None => Err(Error::typ(bound.clone(), "integer")),
                },
            };
            Ok(position("start", 0)?..position("end", len)?)
        }
        _ => Err(Error::index(container.clone(), key.clone())),
    }
}

fn member(container: &mut Val, position: usize) -> &mut Val {
    match container {
        Val::Arr(elements) => &mut Rc::make_mut(elements)[position],
        Val::Obj(members) => &mut Rc::make_mut(members)[position],
        _ => unreachable!("only containers have positions"),
    }
}
