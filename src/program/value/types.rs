//! The values of a program. A part of a body stays in the body's text until a program changes it,
//! and then only its own level is built.

use std::cell::Cell;
use std::mem::{replace, take};
use std::ops::Range;
use std::rc::Rc;

use smallvec::SmallVec;

use super::list::List;
use super::number::{Literal, Number};
use super::source::{Characters, Cursor, Source};
use super::text::{Keys, Text};
use crate::json::Token;
use crate::program::meter::{self, Stopped};

/// A shorter slice of an array is copied, so that it does not keep the whole array.
const SHORT_SLICE: usize = 32;

#[derive(Clone, Default)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    // These three are the variants of `Number`. Nesting that type would make every value larger.
    Integer(i64),
    Float(f64),
    Literal(Rc<Literal>),
    String(Text),
    Array(Rc<Array>),
    LazyArray(Rc<Source>, Token),
    Slice(Rc<Slice>),
    Object(Rc<Object>),
    LazyObject(Rc<Source>, Token),
    /// The state of a `reduce` or a `foreach`. No program can get hold of this value.
    State(Rc<Cell<Value>>),
}

/// The types of jq, in the order in which it sorts them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    pub fn name(self) -> &'static &'static str {
        &["null", "boolean", "number", "string", "array", "object"][self as usize]
    }
}

#[derive(Default)]
pub struct Array(pub List<Value>);

/// A long part of an `Array` or a `LazyArray`.
pub struct Slice {
    whole: Value,
    range: Range<usize>,
}

/// Objects that one expression makes share their keys.
#[derive(Default)]
pub struct Object {
    keys: Rc<Keys>,
    /// There is one value for each slot of `keys`.
    values: Array,
}

impl Value {
    #[inline(always)]
    pub fn at(source: &Rc<Source>, token: Token) -> Self {
        match source.index.text_from(token)[0] {
            b'"' => Self::String(Text::Lazy(source.clone(), token)),
            b'{' => Self::LazyObject(source.clone(), token),
            b'[' => Self::LazyArray(source.clone(), token),
            b'n' => Self::Null,
            b't' => Self::Bool(true),
            b'f' => Self::Bool(false),
            _ => Number::from_json(source.scalar(token)).into(),
        }
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        match self {
            Self::Null | Self::State(_) => Kind::Null,
            Self::Bool(_) => Kind::Boolean,
            Self::Integer(_) | Self::Float(_) | Self::Literal(_) => Kind::Number,
            Self::String(_) => Kind::String,
            Self::Array(_) | Self::LazyArray(..) | Self::Slice(_) => Kind::Array,
            Self::Object(_) | Self::LazyObject(..) => Kind::Object,
        }
    }

    #[inline]
    pub fn is_true(&self) -> bool {
        !matches!(self, Self::Null | Self::Bool(false))
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    #[inline]
    pub fn number(&self) -> Option<Number> {
        match self {
            Self::Integer(integer) => Some(Number::Integer(*integer)),
            Self::Float(float) => Some(Number::Float(*float)),
            Self::Literal(literal) => Some(Number::Literal(literal.clone())),
            _ => None,
        }
    }

    #[inline]
    pub fn float(&self) -> Option<f64> {
        self.number().map(|number| number.to_float())
    }

    #[inline]
    pub fn string(&self) -> Option<Characters<'_>> {
        if let Self::String(text) = self { Some(text.bytes()) } else { None }
    }

    pub fn copy_string(text: &[u8]) -> Result<Self, Stopped> {
        List::copy_of(text).map(Self::from)
    }

    /// Whether both are the same value in memory, and not only equal. For small values, which have
    /// no place of their own, being equal is enough.
    pub fn is_same(&self, other: &Self) -> bool {
        use Value::*;
        match (self, other) {
            (Null, Null) => true,
            (Bool(one), Bool(other)) => one == other,
            (Integer(_) | Float(_), Integer(_) | Float(_)) => {
                self.float().map(f64::to_bits) == other.float().map(f64::to_bits)
                    && !matches!((self, other), (Integer(one), Integer(other)) if one != other)
            }
            (Literal(one), Literal(other)) => Rc::ptr_eq(one, other),
            (String(Text::Built(one)), String(Text::Built(other))) => Rc::ptr_eq(one, other),
            (Array(one), Array(other)) => Rc::ptr_eq(one, other),
            (Slice(one), Slice(other)) => Rc::ptr_eq(one, other),
            (Object(one), Object(other)) => Rc::ptr_eq(one, other),
            (String(Text::Lazy(source, one)), String(Text::Lazy(other_source, other)))
            | (LazyArray(source, one), LazyArray(other_source, other))
            | (LazyObject(source, one), LazyObject(other_source, other)) => {
                one == other && Rc::ptr_eq(&source.index, &other_source.index)
            }
            _ => false,
        }
    }

    /// Counts the members of an array or an object. Any other value has none.
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Array(array) => array.0.len(),
            Self::LazyArray(source, token) => source.index.count(*token),
            Self::Slice(slice) => slice.range.len(),
            Self::Object(object) => object.keys.len(),
            Self::LazyObject(source, token) => source.keys(*token).1,
            _ => 0,
        }
    }

    pub fn element(&self, position: usize) -> Option<Self> {
        match self {
            _ if position >= self.len() => None,
            Self::Array(array) => Some(array.0[position].clone()),
            Self::LazyArray(source, token) => {
                Some(Self::at(source, source.elements_from(*token, position).next(source)?))
            }
            Self::Slice(slice) => slice.whole.element(slice.range.start + position),
            _ => None,
        }
    }

    #[inline]
    pub fn member(&self, name: &[u8]) -> Option<Self> {
        match self {
            Self::Object(object) => Some(object.values.0[object.keys.position(name)?].clone()),
            Self::LazyObject(source, token) => Some(Self::at(source, source.member(*token, name)?)),
            _ => None,
        }
    }

    /// Lists the elements of an array, or the values of an object. Any other value has none.
    #[inline]
    pub fn members(&self) -> Members {
        let (walk, left) = match self {
            Self::Object(object) => (Walk::Object(object.clone(), 0), object.keys.len()),
            Self::LazyObject(source, token) => {
                let (keys, count) = source.keys(*token);
                (Walk::LazyObject(source.clone(), keys), count)
            }
            _ => return self.elements(0..self.len()),
        };
        Members { walk, left }
    }

    /// Lists the elements of an array that have these positions.
    pub fn elements(&self, range: Range<usize>) -> Members {
        let walk = match self {
            Self::Array(array) => Walk::Array(array.clone(), range.start),
            Self::LazyArray(source, token) => {
                Walk::LazyArray(source.clone(), source.elements_from(*token, range.start))
            }
            Self::Slice(slice) => return slice.whole.elements(slice.shift(range)),
            _ => return Members { walk: Walk::Nothing, left: 0 },
        };
        Members { walk, left: range.len() }
    }

    /// Lists the keys and values of an object.
    #[inline]
    pub fn entries(&self) -> impl Iterator<Item = (Text, Self)> + use<> {
        let mut members = self.members();
        std::iter::from_fn(move || members.next_entry())
    }

    pub fn slice(&self, range: Range<usize>) -> Result<Self, Stopped> {
        match self {
            _ if range.len() <= SHORT_SLICE => List::collect(self.elements(range)).map(Self::from),
            Self::Slice(slice) => slice.whole.slice(slice.shift(range)),
            _ => Ok(Self::Slice(Rc::new(Slice { whole: self.clone(), range }))),
        }
    }

    /// Returns the elements of an array, to be changed. They are copied if anything else has them.
    pub fn array_mut(&mut self) -> Result<&mut List<Self>, Stopped> {
        if let Self::Slice(slice) = self {
            // The start of an array that nothing else has can stay where it is.
            if let Some(Slice { whole, range: Range { start: 0, end } }) = Rc::get_mut(slice) {
                if let Some(elements) = whole.unshared_members() {
                    elements.truncate(*end);
                    *self = take(whole);
                }
            }
        }
        if !matches!(self, Self::Array(array) if Rc::strong_count(array) == 1) {
            *self = List::collect(self.members())?.into();
        }
        Ok(self.unshared_members().expect("the array has just been made"))
    }

    pub fn into_elements(mut self) -> Result<List<Self>, Stopped> {
        self.array_mut().map(take)
    }

    /// Returns an object, to be changed. It is copied if anything else has it.
    pub fn object_mut(&mut self) -> Result<&mut Object, Stopped> {
        self.object_with_room(1)
    }

    /// Works like `object_mut`. An object that is made from a body gets room for `more` members.
    pub fn object_with_room(&mut self, more: usize) -> Result<&mut Object, Stopped> {
        match self {
            Self::Object(object) if Rc::strong_count(object) == 1 => {}
            Self::Object(object) => {
                let values = Array(List::copy_of(&object.values.0)?);
                *object = Rc::new(Object { keys: object.keys.clone(), values });
            }
            _ => *self = Object::copy_of(self, more)?.into(),
        }
        let Self::Object(object) = self else { unreachable!("the object has just been made") };
        Ok(Rc::get_mut(object).expect("nothing else has the object"))
    }

    /// Returns the members of a container that was built, if nothing else has it.
    #[inline]
    pub fn unshared_members(&mut self) -> Option<&mut List<Self>> {
        match self {
            Self::Array(array) => Some(&mut Rc::get_mut(array)?.0),
            Self::Object(object) => Some(&mut Rc::get_mut(object)?.values.0),
            _ => None,
        }
    }
}

impl Slice {
    fn shift(&self, part: Range<usize>) -> Range<usize> {
        self.range.start + part.start..self.range.start + part.end
    }
}

impl Object {
    pub fn with_capacity(capacity: usize) -> Result<Self, Stopped> {
        Ok(Self::new(Keys::with_capacity(capacity)?.into(), List::with_capacity(capacity)?))
    }

    /// `values` has one value for each of the `keys`.
    fn new(keys: Rc<Keys>, values: List<Value>) -> Self {
        Self { keys, values: Array(values) }
    }

    fn copy_of(object: &Value, more: usize) -> Result<Self, Stopped> {
        let mut members = object.members();
        let capacity = members.left + more;
        let (mut keys, mut values) =
            (Keys::with_capacity(capacity)?, List::with_capacity(capacity)?);
        while let Some((key, value)) = members.next_entry() {
            keys.push(key)?;
            values.push(value)?;
        }
        Ok(Self::new(keys.into(), values))
    }

    fn keys_mut(&mut self) -> Result<&mut Keys, Stopped> {
        if Rc::strong_count(&self.keys) > 1 {
            self.keys = self.keys.try_clone()?.into();
        }
        Ok(Rc::get_mut(&mut self.keys).expect("nothing else has the keys"))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Value)> {
        let slots = self.keys.slots.iter().zip(self.values.0.iter());
        slots.filter_map(|(key, value)| {
            key.as_ref().map(|key| (key, value)).or_else(|| {
                meter::spend(1);
                None
            })
        })
    }

    pub fn get_mut(&mut self, name: &[u8]) -> Option<&mut Value> {
        Some(&mut self.values.0[self.keys.position(name)?])
    }

    /// Returns the value of `key`, which is added with `null` if it is missing.
    pub fn entry(&mut self, key: &Text) -> Result<&mut Value, Stopped> {
        let position = match self.keys.position(&key.bytes()) {
            Some(position) => position,
            None => {
                self.values.0.push(Value::Null)?;
                self.keys_mut()?.push(key.clone())?;
                self.keys.slots.len() - 1
            }
        };
        Ok(&mut self.values.0[position])
    }

    pub fn remove(&mut self, name: &[u8]) -> Result<(), Stopped> {
        let Some(position) = self.keys.position(name) else { return Ok(()) };
        self.keys_mut()?.remove(position);
        self.values.0[position] = Value::Null;
        if self.keys.is_mostly_gaps() {
            *self = Self::copy_of(&take(self).into(), 0)?;
        }
        Ok(())
    }
}

/// Frees nested values in a loop, since recursion could overflow the stack.
impl Drop for Array {
    fn drop(&mut self) {
        let mut outer = SmallVec::<[List<Value>; 4]>::new();
        let mut count = 0;
        loop {
            let Some(mut value) = self.0.pop() else {
                let Some(rest) = outer.pop() else { break };
                self.0 = rest;
                continue;
            };
            if let Value::Slice(slice) = &mut value {
                value = Rc::get_mut(slice).map(|it| take(&mut it.whole)).unwrap_or_default();
            }
            if let Some(inner) = value.unshared_members().filter(|it| !it.is_empty()) {
                outer.extend(Some(replace(&mut self.0, take(inner))).filter(|it| !it.is_empty()));
            }
            count += 1;
            if count % 32 == 0 {
                meter::spend(32);
            }
        }
    }
}

/// An iterator over the members of a container. It counts its work.
pub struct Members {
    walk: Walk,
    left: usize,
}

enum Walk {
    Nothing,
    Array(Rc<Array>, usize),
    Object(Rc<Object>, usize),
    LazyArray(Rc<Source>, Cursor),
    LazyObject(Rc<Source>, Cursor),
}

impl Members {
    #[inline]
    fn advance(&mut self) -> Option<()> {
        self.left = self.left.checked_sub(1)?;
        if self.left % 16 == 15 {
            meter::spend(16);
        }
        Some(())
    }

    #[inline(always)]
    pub(super) fn next_entry(&mut self) -> Option<(Text, Value)> {
        self.advance()?;
        match &mut self.walk {
            Walk::Object(object, next) => loop {
                *next += 1;
                match object.keys.slots.get(*next - 1)? {
                    Some(key) => {
                        return Some((key.clone(), object.values.0.get(*next - 1)?.clone()));
                    }
                    None => meter::spend(1),
                }
            },
            Walk::LazyObject(source, keys) => {
                let key = keys.next(source)?;
                Some((Text::Lazy(source.clone(), key), Value::at(source, key + 1)))
            }
            _ => None,
        }
    }
}

impl Iterator for Members {
    type Item = Value;

    #[inline]
    fn next(&mut self) -> Option<Value> {
        if let Walk::Object(..) | Walk::LazyObject(..) = self.walk {
            return self.next_entry().map(|(_, value)| value);
        }
        self.advance()?;
        match &mut self.walk {
            Walk::Array(array, next) => array.0.get(replace(next, *next + 1)).cloned(),
            Walk::LazyArray(source, elements) => Some(Value::at(source, elements.next(source)?)),
            _ => None,
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl From<Number> for Value {
    #[inline]
    fn from(number: Number) -> Self {
        match number {
            Number::Integer(integer) => Self::Integer(integer),
            Number::Float(float) => Self::Float(float),
            Number::Literal(literal) => Self::Literal(literal),
        }
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Number::computed(count as i64).into()
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::Bool(truth)
    }
}

impl From<&str> for Value {
    fn from(short: &str) -> Self {
        Self::String(short.into())
    }
}

/// The bytes must be UTF-8.
impl From<List<u8>> for Value {
    fn from(text: List<u8>) -> Self {
        Self::String(text.into())
    }
}

impl From<List<Value>> for Value {
    #[inline]
    fn from(elements: List<Value>) -> Self {
        Self::Array(Rc::new(Array(elements)))
    }
}

impl<const N: usize> From<[Value; N]> for Value {
    fn from(elements: [Value; N]) -> Self {
        List::from(Vec::from(elements)).into()
    }
}

impl From<Object> for Value {
    #[inline]
    fn from(object: Object) -> Self {
        Self::Object(Rc::new(object))
    }
}

/// Makes objects that have the same few keys.
pub struct Shape(Rc<Keys>);

impl Shape {
    /// The names must differ from each other.
    pub fn new(names: impl IntoIterator<Item = Text>) -> Result<Self, Stopped> {
        let mut keys = Keys::default();
        names.into_iter().try_for_each(|name| keys.push(name)).map(|()| Self(keys.into()))
    }

    pub fn of(names: &[&str]) -> Result<Self, Stopped> {
        Self::new(names.iter().map(|&name| name.into()))
    }

    pub fn object(&self, values: impl Into<Vec<Value>>) -> Value {
        Object::new(self.0.clone(), values.into().into()).into()
    }
}
