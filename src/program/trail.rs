//! The path by which a value was reached, for `path(f)` and for the left side of an assignment.

use super::value::{Described, List, Outcome, Signal, Value};

#[derive(Clone)]
pub struct Trail {
    /// This is an array.
    pub keys: Value,
    /// The value at the path, if an expression has computed another one since. As in jq, the trail goes
    /// on only if that turns out to be the very same value.
    pub left_at: Option<Value>,
}

impl Trail {
    pub fn root() -> Self {
        Self { keys: [].into(), left_at: None }
    }

    /// Returns the trail for what an expression computes from `input`.
    pub fn leave(self, input: &Value) -> Self {
        Self { left_at: self.left_at.or_else(|| Some(input.clone())), ..self }
    }

    /// Returns the path of `value`.
    pub fn path_of(&self, value: &Value) -> Outcome<&Value> {
        if self.left_at.as_ref().is_some_and(|it| !it.is_same(value)) {
            return Err(Signal::error(format_args!(
                "{} is not at a path of the input",
                Described(value)
            )));
        }
        Ok(&self.keys)
    }

    /// Returns the trail for what lies at `keys` within `value`.
    pub fn follow(&self, value: &Value, keys: &[Value]) -> Outcome<Self> {
        let own = self.path_of(value)?;
        let mut path = List::with_capacity(own.len() + keys.len())?;
        own.members().chain(keys.iter().cloned()).try_for_each(|key| path.push(key))?;
        Ok(Self { keys: path.into(), left_at: None })
    }
}
