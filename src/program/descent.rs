//! Lists all that lies below a value, without recursion.

use std::iter::from_fn;

use super::meter;
use super::value::{List, Outcome, Value};

/// Lists `root` and all that is below it, each before its members.
pub fn descend<T, I: Iterator<Item = Outcome<T>>>(
    root: T,
    members: impl Fn(&T) -> Outcome<Option<I>>,
) -> impl Iterator<Item = Outcome<T>> {
    let (mut root, mut open, mut failure) = (Some(root), List::<I>::new(), None);
    from_fn(move || {
        let mut next = root.take().map(Ok).or(failure.take().map(Err));
        while next.is_none() {
            next = open.last_mut()?.next();
            if next.is_none() {
                meter::spend(1);
                open.pop();
            }
        }
        if let Some(Ok(item)) = &next {
            failure = members(item).and_then(|it| it.map_or(Ok(()), |it| Ok(open.push(it)?))).err();
        }
        next
    })
}

/// Lists the events of `tostream`: each leaf with its path, and after the last member of a container,
/// the path of that member alone.
pub fn events(root: Value) -> impl Iterator<Item = Outcome> {
    let (mut root, mut open, mut path) = (Some(root), List::new(), List::<Value>::new());
    let mut next = move || loop {
        if let Some(value) = root.take() {
            if value.len() == 0 {
                return Ok(Some([List::copy_of(&path)?.into(), value].into()));
            }
            open.push(value.keyed_members()?)?;
            path.push(Value::Null)?;
        }
        let Some(members) = open.last_mut() else { return Ok(None) };
        let Some((key, member)) = members.next() else {
            let last = List::copy_of(&path)?;
            (_, _) = (open.pop(), path.pop());
            return Ok(Some([last.into()].into()));
        };
        (*path.last_mut().expect("a container is open"), root) = (key, Some(member));
    };
    from_fn(move || next().transpose())
}
