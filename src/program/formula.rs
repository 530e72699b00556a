//! The expressions that need no generator: fields, operators, functions, and the making of arrays and
//! objects. jaq would allocate an iterator for each of their parts, and in several it differs from jq.

use std::mem::take;
use std::rc::Rc;

use jaq_core::ops::{Cmp, Math};
use smallvec::SmallVec;

use super::function::{Context, Function};
use super::meter;
use super::trail::Trail;
use super::value::{List, Object, Outcome, Shape, Signal, Value, operators, order, path};

/// An offset in the program's text.
pub type Place = usize;

/// A formula has one output or none, unless it has `Each` or `Comma` outside an `Array`.
#[derive(Clone)]
pub enum Formula {
    Input,
    Empty,
    Constant(Value),
    /// The number is a position among the variables that the formula is given.
    Variable(usize),
    /// The operands are the indexed value and the key.
    Index {
        operands: Box<[Formula; 2]>,
        is_optional: bool,
        place: Place,
    },
    /// The operand is the path.
    GetPath(Box<Formula>),
    Math(Math, Box<[Formula; 2]>, Place),
    Compare(Cmp, Box<[Formula; 2]>),
    Call(Function, Box<[Formula]>, Place),
    Pipe(Box<[Formula; 2]>),
    If(Box<[Formula; 3]>),
    Alternative(Box<[Formula; 2]>),
    Try(Box<[Formula; 2]>),
    Array(Box<Formula>),
    /// This makes an object whose keys are known.
    Record(Rc<Shape>, Box<[Formula]>),
    /// Keys and values take turns.
    Object(Box<[Formula]>, Place),
    Each {
        is_optional: bool,
        place: Place,
    },
    Comma(Vec<Formula>),
}

impl Formula {
    pub fn parts(&mut self) -> &mut [Self] {
        match self {
            Self::Input
            | Self::Empty
            | Self::Constant(_)
            | Self::Variable(_)
            | Self::Each { .. } => &mut [],
            Self::GetPath(part) | Self::Array(part) => std::slice::from_mut(part),
            Self::Index { operands: parts, .. }
            | Self::Math(_, parts, _)
            | Self::Compare(_, parts)
            | Self::Pipe(parts)
            | Self::Alternative(parts)
            | Self::Try(parts) => &mut **parts,
            Self::If(parts) => &mut **parts,
            Self::Call(_, parts, _) | Self::Record(_, parts) | Self::Object(parts, _) => parts,
            Self::Comma(parts) => parts,
        }
    }

    /// Whether a formula that has no more than one output may have none.
    pub fn may_be_empty(&mut self) -> bool {
        match self {
            Self::Empty | Self::Index { is_optional: true, .. } => true,
            Self::Array(_) => false,
            _ => self.parts().iter_mut().any(Self::may_be_empty),
        }
    }
}

/// Computes formulas.
pub struct Evaluator<'a> {
    pub context: &'a Context<'a>,
    pub variables: &'a [Value],
}

impl Evaluator<'_> {
    /// The part that is computed last gets `input` itself, so that it can change it without a copy.
    #[inline]
    pub fn value(&self, formula: &Formula, input: Value) -> Outcome {
        match formula {
            Formula::Input => Ok(input),
            _ => {
                self.leaf(formula).map_or_else(|| self.compute(formula, input), |it| Ok(it.clone()))
            }
        }
    }

    #[inline]
    fn leaf<'f>(&'f self, formula: &'f Formula) -> Option<&'f Value> {
        match formula {
            Formula::Constant(value) => Some(value),
            Formula::Variable(position) => Some(&self.variables[*position]),
            _ => None,
        }
    }

    /// Computes two operands. As in jq, the second comes first.
    #[inline]
    fn pair(&self, [first, second]: &[Formula; 2], input: Value) -> Outcome<(Value, Value)> {
        let second = match self.leaf(second) {
            Some(leaf) => leaf.clone(),
            None => self.value(second, input.clone())?,
        };
        Ok((self.value(first, input)?, second))
    }

    fn compute(&self, formula: &Formula, input: Value) -> Outcome {
        meter::tick(1)?;
        match formula {
            Formula::Index { operands, is_optional, place } => {
                let found = match (&operands[0], self.leaf(&operands[1])) {
                    (Formula::Input, Some(key)) => path::index(&input, key),
                    _ => {
                        self.pair(operands, input).map(|(value, key)| path::index(&value, &key))?
                    }
                };
                found.map_err(|signal| self.context.locate(signal.ignore_if(*is_optional), *place))
            }
            Formula::GetPath(keys) => {
                path::get(&input, &path::keys(self.value(keys, input.clone())?)?)
            }
            Formula::Math(operator, operands, place) => {
                let (left, right) = self.pair(operands, input)?;
                operators::calculate(left, *operator, right)
                    .map_err(|it| self.context.locate(it, *place))
            }
            Formula::Compare(operator, operands) => {
                let (left, right) = self.pair(operands, input)?;
                Ok(Value::Bool(match operator {
                    Cmp::Eq | Cmp::Ne => order::equal(&left, &right)? == (*operator == Cmp::Eq),
                    _ => operator.run(&(order::compare(&left, &right)? as i8), &0),
                }))
            }
            Formula::Call(function, operands, place) => {
                self.call(*function, operands, input)?.map_err(|it| self.context.locate(it, *place))
            }
            Formula::Pipe(parts) => self.value(&parts[1], self.value(&parts[0], input)?),
            Formula::If(parts) => self.value(self.branch(parts, &input)?, input),
            Formula::Alternative(parts) => match self.value(&parts[0], input.clone()) {
                Ok(Value::Null | Value::Bool(false)) | Err(Signal::Empty) => {
                    self.value(&parts[1], input)
                }
                outcome => outcome,
            },
            Formula::Try(parts) => match self.value(&parts[0], input) {
                Err(Signal::Error(error)) => self.value(&parts[1], error),
                outcome => outcome,
            },
            Formula::Array(elements) => {
                let mut array = List::new();
                self.for_each(elements, input, &mut |element| Ok(array.push(element)?))?;
                Ok(array.into())
            }
            Formula::Record(shape, parts) => {
                let mut values = Vec::with_capacity(parts.len());
                for part in parts {
                    values.push(self.value(part, input.clone())?);
                }
                Ok(shape.object(values))
            }
            Formula::Object(parts, place) => self.object(parts, input, *place),
            Formula::Empty => Err(Signal::Empty),
            _ => unreachable!("the formula is a leaf, or has many outputs"),
        }
    }

    fn branch<'f>(
        &self,
        [condition, then, otherwise]: &'f [Formula; 3],
        input: &Value,
    ) -> Outcome<&'f Formula> {
        Ok(if self.value(condition, input.clone())?.is_true() { then } else { otherwise })
    }

    /// The outer signal is an operand's, and the inner one is the function's.
    fn call(&self, function: Function, operands: &[Formula], mut input: Value) -> Outcome<Outcome> {
        Ok(match (function, operands) {
            (Function::One(function), [operand]) => function(self.value(operand, input)?),
            (Function::Two(function) | Function::OfArguments(function), _) => {
                let (first, second) =
                    self.pair(operands.try_into().expect("there are two"), input)?;
                function(first, second)
            }
            (Function::Many(_, function), _) => {
                let mut values = SmallVec::<[Value; 4]>::from_elem(Value::Null, operands.len());
                for (position, operand) in operands.iter().enumerate().rev() {
                    let input = if position == 0 { take(&mut input) } else { input.clone() };
                    values[position] = self.value(operand, input)?;
                }
                function(self.context, &mut values)
            }
            _ => unreachable!("the function has one operand"),
        })
    }

    fn object(&self, parts: &[Formula], input: Value, place: Place) -> Outcome {
        let mut object = Object::default();
        for pair in parts.chunks(2) {
            match (self.value(&pair[0], input.clone())?, self.value(&pair[1], input.clone())?) {
                (Value::String(key), value) => *object.entry(&key)? = value,
                (key, _) => {
                    return Err(self
                        .context
                        .locate(Signal::expected("a string as a key", &key), place));
                }
            }
        }
        Ok(object.into())
    }

    /// Calls `emit` with each output of any formula.
    fn for_each(
        &self,
        formula: &Formula,
        input: Value,
        emit: &mut dyn FnMut(Value) -> Outcome<()>,
    ) -> Outcome<()> {
        match formula {
            Formula::Each { is_optional, place } => {
                meter::tick(1)?;
                match input.iterate() {
                    Ok(mut members) => members.try_for_each(emit),
                    Err(_) if *is_optional => Ok(()),
                    Err(signal) => Err(self.context.locate(signal, *place)),
                }
            }
            Formula::Comma(parts) => {
                meter::tick(parts.len())?;
                parts.iter().try_for_each(|part| self.for_each(part, input.clone(), emit))
            }
            Formula::Pipe(parts) => {
                self.for_each(&parts[0], input, &mut |value| self.for_each(&parts[1], value, emit))
            }
            _ => match self.value(formula, input) {
                Err(Signal::Empty) => Ok(()),
                outcome => emit(outcome?),
            },
        }
    }

    /// Works like `value`, and also follows the path.
    pub fn trace(&self, formula: &Formula, input: Value, trail: Trail) -> Outcome<(Value, Trail)> {
        meter::tick(2)?;
        match formula {
            Formula::Input => Ok((input, trail)),
            Formula::Index { operands, is_optional, place } => {
                let key = self.value(&operands[1], input.clone())?;
                let (value, trail) = self.trace(&operands[0], input, trail)?;
                let trail = trail.follow(&value, std::slice::from_ref(&key))?;
                let found = path::index(&value, &key).map_err(|it| it.ignore_if(*is_optional));
                Ok((found.map_err(|signal| self.context.locate(signal, *place))?, trail))
            }
            Formula::GetPath(keys) => {
                let keys = path::keys(self.value(keys, input.clone())?)?;
                let found = path::get(&input, &keys)?;
                let trail = if trail.path_of(&input).is_ok() {
                    trail.follow(&input, &keys)?
                } else {
                    trail
                };
                Ok((found, trail))
            }
            Formula::Pipe(parts) => {
                let (value, trail) = self.trace(&parts[0], input, trail)?;
                self.trace(&parts[1], value, trail)
            }
            Formula::If(parts) => self.trace(self.branch(parts, &input)?, input, trail),
            Formula::Alternative(parts) => {
                match self.trace(&parts[0], input.clone(), trail.clone()) {
                    Ok((Value::Null | Value::Bool(false), _)) | Err(Signal::Empty) => {
                        self.trace(&parts[1], input, trail)
                    }
                    outcome => outcome,
                }
            }
            Formula::Try(parts) => match self.trace(&parts[0], input.clone(), trail.clone()) {
                Err(Signal::Error(error)) => self.trace(&parts[1], error, trail.leave(&input)),
                outcome => outcome,
            },
            _ => {
                let trail = trail.leave(&input);
                Ok((self.value(formula, input)?, trail))
            }
        }
    }
}
