//! A compiled program, and what jaq needs to run it on our values.

use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use jaq_core::box_iter::BoxIter;
use jaq_core::data::HasLut;
use jaq_core::path::Opt;
use jaq_core::val::Range;
use jaq_core::{DataT, Error, Exn, Filter, Lut, ValR, ValT, ValX};

use super::formula::Formula;
use super::function::{Context, Regexes};
use super::meter;
use super::value::{Outcome, Signal, Value, path};

pub struct Code {
    pub filter: Filter<Jaq>,
    /// This has at least as many terms as `filter`, and every one of them halts.
    pub halting: Filter<Jaq>,
    /// Each formula has the number of its variables.
    pub formulas: Vec<(Formula, usize)>,
    pub regexes: Regexes,
}

/// Tells jaq the type of values, and what native functions can see.
pub struct Jaq;

impl DataT for Jaq {
    type V<'a> = Value;
    type Data<'a> = Handle<'a>;
}

pub struct RunState<'a> {
    pub code: &'a Code,
    pub context: Context<'a>,
}

/// Each of jaq's iterators has one of these.
#[derive(Clone)]
pub struct Handle<'a>(pub &'a RunState<'a>);

/// jaq asks for its table before every term. That lets a run pause anywhere. A run that must stop gets
/// the halting table, which ends it at once: unwinding a deep recursion would take too long.
impl<'a> HasLut<'a, Jaq> for Handle<'a> {
    #[inline]
    fn lut(&self) -> &'a Lut<Jaq> {
        &if meter::tick(1).is_ok() { &self.0.code.filter } else { &self.0.code.halting }.lut
    }
}

/// A recursion can leave millions of iterators, so freeing them must pause too.
impl Drop for Handle<'_> {
    #[inline]
    fn drop(&mut self) {
        meter::spend(1);
    }
}

/// Converts an outcome to the output of a filter, if it has one.
#[inline]
pub fn output<'a, T>(outcome: Outcome<T>) -> Option<ValX<'a, T, Value>> {
    match outcome {
        Ok(value) => Some(Ok(value)),
        Err(Signal::Empty) => None,
        Err(Signal::Error(error)) => Some(Err(Error::new(error).into())),
        Err(Signal::Stop) => Some(Err(Exn::halt(0))),
    }
}

/// The reverse of `output`. Labels are errors here, so the only other exception is a halt.
#[inline]
pub fn outcome<T>(output: ValX<'_, T, Value>) -> Outcome<T> {
    output.map_err(|it| it.get_err().map_or(Signal::Stop, |error| Signal::Error(error.into_val())))
}

/// `lower` leaves jaq no operator, no literal and no path to work on.
fn lowered() -> ! {
    unreachable!("the program has been lowered")
}

/// jaq uses only `index`, for patterns, and `as_bool`.
impl ValT for Value {
    fn index(self, key: &Self) -> ValR<Self> {
        // If the run has been stopped, any error will do, since no handler can run.
        path::index(&self, key)
            .map_err(|it| Error::new(if let Signal::Error(it) = it { it } else { Self::Null }))
    }

    #[inline]
    fn as_bool(&self) -> bool {
        self.is_true()
    }

    fn from_num(_: &str) -> ValR<Self> {
        lowered()
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(_: I) -> ValR<Self> {
        lowered()
    }

    fn key_values(self) -> BoxIter<'static, ValR<(Self, Self), Self>> {
        lowered()
    }

    fn values(self) -> Box<dyn Iterator<Item = ValR<Self>>> {
        lowered()
    }

    fn range(self, _: Range<&Self>) -> ValR<Self> {
        lowered()
    }

    fn map_values<'a, I>(self, _: Opt, _: impl Fn(Self) -> I) -> ValX<'a, Self> {
        lowered()
    }

    fn map_index<'a, I>(self, _: &Self, _: Opt, _: impl Fn(Self) -> I) -> ValX<'a, Self> {
        lowered()
    }

    fn map_range<'a, I>(self, _: Range<&Self>, _: Opt, _: impl Fn(Self) -> I) -> ValX<'a, Self> {
        lowered()
    }

    fn into_string(self) -> Self {
        lowered()
    }
}

/// This makes the number of a formula, and the positions of an array pattern.
impl From<isize> for Value {
    fn from(integer: isize) -> Self {
        Self::Integer(integer as i64)
    }
}

/// Implements traits that `ValT` asks for, and that jaq never uses here.
macro_rules! unused {
    ($($name:path { $(type Output = $output:ty;)? fn $method:ident $parameters:tt -> $result:ty; })*) => {
        $(impl $name for Value {
            $(type Output = $output;)?

            fn $method $parameters -> $result {
                lowered()
            }
        })*
    };
}

unused! {
    Add { type Output = ValR<Self>; fn add(self, _: Self) -> ValR<Self>; }
    Sub { type Output = ValR<Self>; fn sub(self, _: Self) -> ValR<Self>; }
    Mul { type Output = ValR<Self>; fn mul(self, _: Self) -> ValR<Self>; }
    Div { type Output = ValR<Self>; fn div(self, _: Self) -> ValR<Self>; }
    Rem { type Output = ValR<Self>; fn rem(self, _: Self) -> ValR<Self>; }
    Neg { type Output = ValR<Self>; fn neg(self) -> ValR<Self>; }
    PartialEq { fn eq(&self, _: &Self) -> bool; }
    PartialOrd { fn partial_cmp(&self, _: &Self) -> Option<std::cmp::Ordering>; }
    From<String> { fn from(_: String) -> Self; }
    From<Range<Self>> { fn from(_: Range<Self>) -> Self; }
}

impl FromIterator<Self> for Value {
    fn from_iter<I: IntoIterator<Item = Self>>(_: I) -> Self {
        lowered()
    }
}
