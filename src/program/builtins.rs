//! The functions that a program can call: jaq's, less those that reach outside or that a body could
//! crash, and the module's own in their place.

use jaq_core::box_iter::box_once;
use jaq_core::native::{Fun, bome, unary, v};
use jaq_core::{Bind, Ctx, Native, ValT as _, ValXs, load};
use jaq_json::{Error, Num, Val, ValR, ValX};
use jaq_std::ValT as _;

use super::code::Data;
use super::output::{Json, ProgramOutput};
use super::syntax::Def;
use super::{budget, parse, paths};

/// A function's arguments, last first, and its input.
type Builtin<'a> = (Ctx<'a, Data>, Val);

/// These read the environment or the system's time zone.
const WITHHELD: [&str; 3] = ["env", "localtime", "strflocaltime"];

/// The longest text that `tojson` makes.
const MAX_TEXT: usize = 256 << 20;

/// A longer separator counts as filler.
const SHORT_SEPARATOR: usize = 16;

pub fn defs() -> Vec<Def<'static>> {
    let own = load::parse(include_str!("prelude.jq"), |parser| parser.defs());
    let all = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    all.chain(own.expect("the prelude parses")).collect()
}

pub fn natives() -> Vec<Fun<Data>> {
    let native = Native::<Data>::new;
    let filters = |count| vec![Bind::Fun(()); count].into();
    let own: [Fun<Data>; 14] = [
        ("fromjson", v(0), native(|cv| bome(from_json(&cv.1)))),
        ("tojson", v(0), native(|cv| bome(to_json(&cv.1)))),
        ("_text", v(0), native(|cv| bome(to_text(cv.1)))),
        ("_tonumber", v(0), native(|cv| bome(to_number(cv.1)))),
        ("_join", v(1), native(|cv| unary(cv, join))),
        ("_pad", v(1), native(|cv| unary(cv, pad))),
        ("_path", v(0), native(|cv| bome(paths::keys(&cv.1).map(|_| cv.1.clone())))),
        ("_delpaths", v(1), native(|cv| unary(cv, paths::delete))),
        ("_setpath", v(2), native(set_path)),
        (
            "!follow",
            v(1),
            native(|(mut context, input)| {
                bome(spelled(&mut context).iter().try_fold(input, Val::index))
            })
            .with_paths(|(mut context, (input, path))| {
                let keys = spelled(&mut context);
                let path = keys.iter().fold(path, |path, key| path.cons(key.clone()));
                box_once(
                    keys.iter().try_fold(input, Val::index).map(|it| (it, path)).map_err(<_>::into),
                )
            }),
        ),
        ("!multiply", v(2), native(multiply)),
        ("!update", filters(2), native(update)),
        ("!eager", filters(1), native(|cv| Box::new(eager(cv).into_iter()))),
        (
            "!step",
            filters(1),
            native(step).with_paths(|(mut context, input)| {
                let (filter, its) = context.pop_fun();
                filter.paths((its, input))
            }),
        ),
    ];

    // Of two with one name, the first is called.
    let all =
        own.into_iter().chain(jaq_core::funs()).chain(jaq_std::funs()).chain(jaq_json::funs());
    all.filter(|(name, ..)| !WITHHELD.contains(name)).collect()
}

/// The path whose number is the argument.
fn spelled<'a>(context: &mut Ctx<'a, Data>) -> &'a [Val] {
    let number = context.pop_var().as_isize().expect("the number of a path");
    &context.data().paths[number.unsigned_abs()]
}

/// All that a filter gives, up to an error. Left to go on, it would hold its input, and a loop
/// would have to copy its state to change it.
fn eager((mut context, input): Builtin<'_>) -> Vec<ValX<'_>> {
    let ((filter, its), mut failed) = (context.pop_fun(), false);
    let outputs = filter.run((its, input));
    outputs.take_while(|output| !std::mem::replace(&mut failed, output.is_err())).collect()
}

fn step(cv: Builtin<'_>) -> ValXs<'_, Val> {
    let check = |state: Val| Ok(budget::step(&state).map(|()| state)?);
    Box::new(eager(cv).into_iter().map(move |state| state.and_then(check)))
}

fn update((mut context, input): Builtin<'_>) -> ValXs<'_, Val> {
    let ((change, its), (targets, theirs)) = (context.pop_fun(), context.pop_fun());
    let targets = targets.paths((theirs, (input.clone(), Default::default()))).map(|found| {
        let mut path = Vec::from_iter(found?.1.iter().cloned());
        path.reverse();
        Ok(path)
    });
    let targets: Result<Vec<_>, _> = targets.collect();
    let change = |old| change.run((its.clone(), old)).next();
    box_once(targets.and_then(|targets| paths::update(input, targets, change)))
}

fn set_path((mut context, input): Builtin<'_>) -> ValXs<'_, Val> {
    let (value, path) = (context.pop_var(), context.pop_var());
    box_once(paths::set(input, &path, value))
}

fn multiply((mut context, _): Builtin<'_>) -> ValXs<'_, Val> {
    let (right, left) = (context.pop_var(), context.pop_var());
    let repeated = |text: &Val, times: &Val| Some(text.as_bytes()?.len() as f64 * times.as_f64()?);
    let bytes = repeated(&left, &right).or(repeated(&right, &left)).unwrap_or(0.0);
    bome(budget::fill(bytes as usize).and_then(|()| left * right))
}

/// Counts `nulls` that are about to be made.
fn pad(input: Val, nulls: Val) -> ValR {
    budget::fill((nulls.as_f64().unwrap_or(0.0) as usize).saturating_mul(size_of::<Val>()))
        .map(|()| input)
}

/// jaq's own writes more than JSON.
fn to_json(value: &Val) -> ValR {
    Json::new(value, MAX_TEXT).map(|Json(text)| Val::utf8_str(text)).map_err(Error::str)
}

fn to_text(value: Val) -> ValR {
    if value.as_bytes().is_some() { Ok(value.into_string()) } else { to_json(&value) }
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
    let between = between.try_as_bytes_owned()?;
    budget::fill(between.len().saturating_sub(SHORT_SEPARATOR).saturating_mul(texts.len()))?;
    Ok(Val::utf8_str(texts.join(&between[..])))
}
