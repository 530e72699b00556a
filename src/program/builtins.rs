//! The functions that a program can call: jaq's, less those that reach outside or that a body could
//! crash, and the module's own in their place.

use std::cell::Cell;

use jaq_core::box_iter::box_once;
use jaq_core::data::JustLut;
use jaq_core::native::{Fun, bome, unary, v};
use jaq_core::{Bind, Native, ValT as _, load};
use jaq_json::{Error, Num, Val, ValR};
use jaq_std::ValT as _;

use super::syntax::Def;
use super::{output, parse, paths};

pub type Data = JustLut<Val>;

/// These read the environment or the system's time zone.
const WITHHELD: [&str; 3] = ["env", "localtime", "strflocaltime"];

/// A loop's state is checked once in so many steps: far fewer than would overflow the stack, and a
/// prime, so that an inner loop does not take every check.
const STEPS: usize = 4093;

thread_local! {
    static TO_NEXT_CHECK: Cell<usize> = const { Cell::new(0) };
}

pub fn defs() -> Vec<Def<'static>> {
    let own = load::parse(include_str!("prelude.jq"), |parser| parser.defs());
    let all = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    all.chain(own.expect("the prelude parses")).collect()
}

pub fn natives() -> Vec<Fun<Data>> {
    let own: [Fun<Data>; 9] = [
        ("fromjson", v(0), Native::new(|cv| bome(from_json(&cv.1)))),
        ("_tonumber", v(0), Native::new(|cv| bome(to_number(cv.1)))),
        ("_join", v(1), Native::new(|cv| unary(cv, join))),
        ("_path", v(0), Native::new(|cv| bome(paths::keys(&cv.1).map(|_| cv.1.clone())))),
        ("_delpaths", v(1), Native::new(|cv| unary(cv, paths::delete))),
        (
            "_setpath",
            v(2),
            Native::new(|(mut context, input)| {
                let (value, path) = (context.pop_var(), context.pop_var());
                box_once(paths::set(input, &path, value))
            }),
        ),
        (
            "!update",
            [Bind::Fun(()), Bind::Fun(())].into(),
            Native::new(|(mut context, input)| {
                let ((change, its), (targets, theirs)) = (context.pop_fun(), context.pop_fun());
                let targets = targets.paths((theirs, (input.clone(), Default::default())));
                let targets = targets.map(|found| {
                    let mut path = Vec::from_iter(found?.1.iter().cloned());
                    path.reverse();
                    Ok(path)
                });
                let targets: Result<Vec<_>, _> = targets.collect();
                let change = |old| change.run((its.clone(), old)).next();
                box_once(targets.and_then(|targets| paths::update(input, targets, change)))
            }),
        ),
        (
            "!multiply",
            v(2),
            Native::new(|(mut context, _)| {
                let (right, left) = (context.pop_var(), context.pop_var());
                bome(multiply(left, right))
            }),
        ),
        (
            "!step",
            v(0),
            Native::new(|cv| bome(step(&cv.1).map(|()| cv.1))).with_paths(|cv| box_once(Ok(cv.1))),
        ),
    ];

    // Of two with one name, the first is called.
    let all =
        own.into_iter().chain(jaq_core::funs()).chain(jaq_std::funs()).chain(jaq_json::funs());
    all.filter(|(name, ..)| !WITHHELD.contains(name)).collect()
}

/// Before each run, so that none depends on the one before it.
pub fn reset() {
    TO_NEXT_CHECK.set(STEPS);
    paths::reset_filler();
}

/// `reduce` and `foreach` can nest their state once more for each element of a body.
fn step(state: &Val) -> Result<(), Error> {
    let left = TO_NEXT_CHECK.get().checked_sub(1);
    TO_NEXT_CHECK.set(left.unwrap_or(STEPS - 1));
    if left.is_none() { output::check_depth(state).map_err(Error::str) } else { Ok(()) }
}

fn multiply(left: Val, right: Val) -> ValR {
    for (text, times) in [(&left, &right), (&right, &left)] {
        if let Some((text, times)) = text.as_bytes().zip(times.as_f64()) {
            paths::spend_filler((text.len() as f64 * times) as usize)?;
        }
    }
    left * right
}

/// jaq's own recurses without a limit, and takes more than JSON.
fn from_json(text: &Val) -> ValR {
    let value = parse::checked(&text.try_as_utf8_bytes_owned()?);
    value.ok_or_else(|| Error::typ(text.clone(), "JSON"))
}

fn to_number(value: Val) -> ValR {
    let Some(text) = value.as_bytes().map(<[u8]>::trim_ascii) else {
        return if let Val::Num(_) = value { Ok(value) } else { Err(Error::typ(value, "number")) };
    };
    let text = String::from_utf8_lossy(text);
    let number = match text.parse::<f64>() {
        Ok(_) if crate::json::is_valid(text.as_bytes()) => Some(parse::number(&text)),
        Ok(float) if float.is_finite() => Some(text.parse().map_or(Num::Float(float), Num::Int)),
        _ => None,
    };
    number.map(Val::Num).ok_or_else(|| Error::typ(value.clone(), "number"))
}

fn join(texts: Val, between: Val) -> ValR {
    let texts = texts.values().map(|text| text?.try_as_bytes_owned());
    let texts = texts.collect::<Result<Vec<_>, _>>()?;
    Ok(Val::utf8_str(texts.join(&between.try_as_bytes_owned()?[..])))
}
