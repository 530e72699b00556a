//! The functions of C's mathematics library. jq calls the same ones, so the last digits agree.

use std::ffi::{c_int, c_long};

use crate::program::meter;
use crate::program::value::{Outcome, Signal, Value};

/// The time of a Bessel function grows with its order, and it cannot pause.
const MAX_ORDER: f64 = 10_000.0;

type Unary = fn(Value) -> Outcome;
type Binary = fn(Value, Value) -> Outcome;

macro_rules! functions {
    (unary: $($unary:ident)*; binary: $($binary:ident)*;) => {
        mod c {
            unsafe extern "C" {
                $(pub safe fn $unary(x: f64) -> f64;)*
                $(pub safe fn $binary(x: f64, y: f64) -> f64;)*
            }
        }

        pub const UNARY: &[(&str, Unary)] =
            &[$((stringify!($unary), |x| Ok(Value::Float(c::$unary(x.expect_float()?))))),*];

        pub const BINARY: &[(&str, Binary)] = &[
            $((stringify!($binary), |x, y| binary(x, y, |x, y| c::$binary(x, y))),)*
            ("ldexp", |x, y| binary(x, y, |x, y| ldexp(x, y as c_int))),
            ("scalbln", |x, y| binary(x, y, |x, y| scalbln(x, y as c_long))),
            ("jn", |order, x| bessel(order, x, jn)),
            ("yn", |order, x| bessel(order, x, yn)),
        ];
    };
}

functions! {
    unary: acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 fabs floor
        j0 j1 lgamma log log10 log1p log2 logb nearbyint rint round significand sin sinh sqrt tan tanh
        tgamma trunc y0 y1;
    binary: atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder scalb;
}

unsafe extern "C" {
    safe fn ldexp(x: f64, power: c_int) -> f64;
    safe fn scalbln(x: f64, power: c_long) -> f64;
    safe fn jn(order: c_int, x: f64) -> f64;
    safe fn yn(order: c_int, x: f64) -> f64;
    safe fn frexp(x: f64, power: &mut c_int) -> f64;
    safe fn lgamma_r(x: f64, sign: &mut c_int) -> f64;
    safe fn modf(x: f64, whole: &mut f64) -> f64;
}

fn binary(x: Value, y: Value, function: impl Fn(f64, f64) -> f64) -> Outcome {
    meter::tick(8)?;
    Ok(Value::Float(function(x.expect_float()?, y.expect_float()?)))
}

fn bessel(order: Value, x: Value, function: extern "C" fn(c_int, f64) -> f64) -> Outcome {
    let size = order.expect_float()?.abs();
    if size > MAX_ORDER {
        return Err(Signal::expected(&format!("an order of at most {MAX_ORDER}"), &order));
    }
    meter::tick(size as usize)?;
    binary(order, x, |order, x| function(order as c_int, x))
}

/// Calls a function that has a second result, and returns both.
fn pair<T: Default + Into<f64>>(x: Value, function: extern "C" fn(f64, &mut T) -> f64) -> Outcome {
    let mut second = T::default();
    let first = function(x.expect_float()?, &mut second);
    Ok([Value::Float(first), Value::Float(second.into())].into())
}

pub const PAIRS: [(&str, Unary); 3] = [
    ("frexp", |x| pair(x, frexp)),
    ("lgamma_r", |x| pair(x, lgamma_r)),
    ("modf", |x| pair(x, modf)),
];
