//! The functions, by their names. A name that begins with `_` is for the prelude.

use super::context::Context;
use super::{collection, format, from_json, math, regex, string, time};
use crate::program::value::{Outcome, Signal, Text, Value, operators, path};

/// The operands of a function are its input, and then its arguments.
#[derive(Clone, Copy)]
pub enum Function {
    One(fn(Value) -> Outcome),
    Two(fn(Value, Value) -> Outcome),
    /// This one has two arguments, and ignores its input.
    OfArguments(fn(Value, Value) -> Outcome),
    /// This one has the given number of operands, and can use the run's context.
    Many(usize, fn(&Context, &mut [Value]) -> Outcome),
}

use Function::{Many, OfArguments, One, Two};

impl Function {
    /// The number of its arguments.
    pub fn arity(self) -> usize {
        match self {
            One(_) => 0,
            Two(_) => 1,
            OfArguments(_) => 2,
            Many(operands, _) => operands - 1,
        }
    }
}

const OWN: &[(&str, Function)] = &[
    ("type", One(|it| Ok(Value::String(Text::Static(it.kind().name()))))),
    ("not", One(|it| Ok((!it.is_true()).into()))),
    ("error", One(|it| Err(Signal::Error(it)))),
    ("infinite", One(|_| Ok(Value::Float(f64::INFINITY)))),
    ("nan", One(|_| Ok(Value::Float(f64::NAN)))),
    ("isinfinite", One(|it| Ok(it.float().is_some_and(f64::is_infinite).into()))),
    ("isnan", One(|it| Ok(it.float().is_some_and(f64::is_nan).into()))),
    ("isnormal", One(|it| Ok(it.float().is_some_and(f64::is_normal).into()))),
    ("fma", Many(4, fused_multiply_add)),
    // These are for arrays and objects.
    ("length", One(collection::length)),
    ("keys", One(collection::keys)),
    ("keys_unsorted", One(collection::keys_unsorted)),
    ("to_entries", One(collection::to_entries)),
    ("from_entries", One(collection::from_entries)),
    ("add", One(collection::add)),
    ("reverse", One(collection::reverse)),
    ("_flatten", Two(collection::flatten)),
    ("_sort_by", Two(collection::sort_by)),
    ("_group_by", Two(collection::group_by)),
    ("_unique_by", Two(collection::unique_by)),
    ("_min_by", Two(|array, keys| collection::extreme_by(array, keys, true))),
    ("_max_by", Two(|array, keys| collection::extreme_by(array, keys, false))),
    ("bsearch", Two(collection::bsearch)),
    ("contains", Two(collection::contains)),
    ("inside", Two(|part, whole| collection::contains(whole, part))),
    ("indices", Two(collection::indices)),
    ("has", Two(path::has)),
    ("in", Two(|key, value| path::has(value, key))),
    ("setpath", Many(3, set_path)),
    ("delpaths", Two(path::delete)),
    // These are for strings.
    ("tostring", One(string::to_string)),
    ("tojson", One(string::to_json)),
    ("fromjson", One(from_json::from_json)),
    ("tonumber", One(string::to_number)),
    ("toboolean", One(string::to_boolean)),
    ("utf8bytelength", One(|it| Ok(it.expect_string()?.len().into()))),
    ("startswith", Two(string::starts_with)),
    ("endswith", Two(string::ends_with)),
    ("ltrimstr", Two(string::without_start)),
    ("rtrimstr", Two(string::without_end)),
    ("ltrim", One(string::trim_start)),
    ("rtrim", One(string::trim_end)),
    ("ascii_downcase", One(|it| string::change_case(it, u8::to_ascii_lowercase))),
    ("ascii_upcase", One(|it| string::change_case(it, u8::to_ascii_uppercase))),
    ("explode", One(string::explode)),
    ("implode", One(string::implode)),
    ("split", Two(operators::split)),
    ("join", Two(string::join)),
    ("format", Two(format::by_name)),
    ("test", Many(3, regex::test)),
    ("_matches", Many(3, regex::matches)),
    ("_captures", Many(3, regex::captures)),
    ("_scan", Many(3, regex::scan)),
    ("_split", Many(3, regex::split)),
    ("_split_with_captures", Many(3, regex::split_with_captures)),
    // These are for times.
    ("now", One(|_| Ok(time::now()))),
    ("mktime", One(time::mktime)),
    ("gmtime", One(time::gmtime)),
    ("strftime", Two(time::strftime)),
    ("strptime", Two(time::strptime)),
    // These act on the run.
    ("debug", Many(1, debug)),
    ("halt", One(|_| Err(Signal::Stop))),
    ("halt_error", Many(2, halt_error)),
];

pub fn all() -> impl Iterator<Item = (&'static str, Function)> {
    let unary = math::UNARY.iter().chain(&math::PAIRS).chain(&format::FORMATS);
    let binary = math::BINARY.iter().map(|&(name, function)| (name, OfArguments(function)));
    OWN.iter().copied().chain(unary.map(|&(name, function)| (name, One(function)))).chain(binary)
}

pub fn find(name: &str, arity: usize) -> Option<Function> {
    all().find(|&(own, function)| own == name && function.arity() == arity).map(|it| it.1)
}

fn fused_multiply_add(_: &Context, operands: &mut [Value]) -> Outcome {
    let float = |position: usize| operands[position].expect_float();
    Ok(Value::Float(float(1)?.mul_add(float(2)?, float(3)?)))
}

fn set_path(_: &Context, operands: &mut [Value]) -> Outcome {
    let [mut value, keys, new] = [0, 1, 2].map(|position| std::mem::take(&mut operands[position]));
    path::set(&mut value, &path::keys(keys)?, new).map(|()| value)
}

fn debug(context: &Context, operands: &mut [Value]) -> Outcome {
    context.debug(&operands[0]);
    Ok(std::mem::take(&mut operands[0]))
}

fn halt_error(context: &Context, operands: &mut [Value]) -> Outcome {
    operands[1].expect_float()?;
    Err(context.fail(format_args!("it halted with {:.200}", operands[0])))
}
