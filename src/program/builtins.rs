//! The functions that a program can call. Most are jaq's. Those that reach outside the program are
//! left out, and those that a body could crash are replaced.

use jaq_core::box_iter::box_once;
use jaq_core::data::HasLut;
use jaq_core::native::{Fun, bome, unary, v};
use jaq_core::{Bind, Ctx, DataT, Filter, Lut, Native, ValT as _, ValXs, load};
use jaq_json::{Error, Num, Val, ValR, ValX};
use jaq_std::ValT as _;

use super::output::{Json, ProgramOutput};
use super::syntax::Def;
use super::{budget, parse, paths};

/// A program in the form that jaq runs.
pub struct Code {
    pub filter: Filter<JaqData>,
    /// The paths that the program spells out, such as `.user.id`.
    pub paths: Vec<Vec<Val>>,
}

/// Tells jaq the type of values, and that native functions can see the `Code`.
pub struct JaqData;

impl DataT for JaqData {
    type V<'a> = Val;
    type Data<'a> = &'a Code;
}

impl<'a> HasLut<'a, JaqData> for &'a Code {
    fn lut(&self) -> &'a Lut<JaqData> {
        &self.filter.lut
    }
}

/// What a native function gets: a stack of scope arguments, and scope input.
type NativeInput<'a> = (Ctx<'a, JaqData>, Val);

/// These read the environment or the system's time zone.
const WITHHELD: [&str; 3] = ["env", "localtime", "strflocaltime"];

/// The longest text that `tojson` makes.
const MAX_TEXT: usize = 256 << 20;

/// A separator longer than this counts against the budget for repeats.
const SHORT_SEPARATOR: usize = 16;

pub fn defs() -> Vec<Def<'static>> {
    let own = load::parse(include_str!("prelude.jq"), |parser| parser.defs());
    let all = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    all.chain(own.expect("the prelude parses")).collect()
}

pub fn natives() -> Vec<Fun<JaqData>> {
    let native = Native::<JaqData>::new;
    let follow = native(|(mut context, input)| {
        bome(literal_path(&mut context).iter().try_fold(input, Val::index))
    });
    let follow = follow.with_paths(|(mut context, (input, path))| {
        let keys = literal_path(&mut context);
        let path = keys.iter().fold(path, |path, key| path.cons(key.clone()));
        let found = keys.iter().try_fold(input, Val::index);
        box_once(found.map(|it| (it, path)).map_err(Into::into))
    });
    let step = native(step).with_paths(|(mut context, input)| {
        let (filter, scope) = context.pop_fun();
        filter.paths((scope, input))
    });

    let filters = |count| vec![Bind::Fun(()); count].into();
    let own: [Fun<JaqData>; 14] = [
        ("fromjson", v(0), native(|cv| bome(from_json(&cv.1)))),
        ("tojson", v(0), native(|cv| bome(to_json(&cv.1)))),
        ("_text", v(0), native(|cv| bome(to_text(cv.1)))),
        ("_tonumber", v(0), native(|cv| bome(to_number(cv.1)))),
        ("_join", v(1), native(|cv| unary(cv, join))),
        ("_pad", v(1), native(|cv| unary(cv, pad))),
        ("_path", v(0), native(|cv| bome(paths::keys(&cv.1).map(|_| cv.1.clone())))),
        ("_delpaths", v(1), native(|cv| unary(cv, paths::delete))),
        ("_setpath", v(2), native(set_path)),
        ("!follow", v(1), follow),
        ("!multiply", v(2), native(multiply)),
        ("!update", filters(2), native(update)),
        ("!eager", filters(1), native(|cv| Box::new(eager(cv).into_iter()))),
        ("!step", filters(1), step),
    ];

    // If two functions have the same name, the first is called.
    let jaq = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    own.into_iter().chain(jaq).filter(|(name, ..)| !WITHHELD.contains(name)).collect()
}

/// Returns the entry of `Code::paths` whose number is the argument.
fn literal_path<'a>(context: &mut Ctx<'a, JaqData>) -> &'a [Val] {
    let number = context.pop_var().as_isize().expect("the number of a path");
    &context.data().paths[number.unsigned_abs()]
}

/// Collects a filter's outputs, up to an error. A lazy filter would hold its input, and a loop
/// would have to copy scope state to change it.
fn eager((mut context, input): NativeInput<'_>) -> Vec<ValX<'_>> {
    let ((filter, scope), mut failed) = (context.pop_fun(), false);
    let outputs = filter.run((scope, input));
    outputs.take_while(|output| !std::mem::replace(&mut failed, output.is_err())).collect()
}

fn step(cv: NativeInput<'_>) -> ValXs<'_, Val> {
    let check = |state: Val| Ok(budget::step(&state).map(|()| state)?);
    Box::new(eager(cv).into_iter().map(move |state| state.and_then(check)))
}

fn update((mut context, input): NativeInput<'_>) -> ValXs<'_, Val> {
    let ((change, scope), (targets, target_scope)) = (context.pop_fun(), context.pop_fun());
    let targets = targets.paths((target_scope, (input.clone(), Default::default()))).map(|found| {
        let mut path = Vec::from_iter(found?.1.iter().cloned());
        path.reverse();
        Ok(path)
    });
    let targets: Result<Vec<_>, _> = targets.collect();
    let change = |old| change.run((scope.clone(), old)).next();
    box_once(targets.and_then(|targets| paths::update(input, targets, change)))
}

fn set_path((mut context, input): NativeInput<'_>) -> ValXs<'_, Val> {
    let (value, path) = (context.pop_var(), context.pop_var());
    box_once(paths::set(input, &path, value))
}

fn multiply((mut context, _): NativeInput<'_>) -> ValXs<'_, Val> {
    let (right, left) = (context.pop_var(), context.pop_var());
    let repeated = |text: &Val, times: &Val| Some(text.as_bytes()?.len() as f64 * times.as_f64()?);
    let bytes = repeated(&left, &right).or(repeated(&right, &left)).unwrap_or(0.0);
    bome(budget::fill(bytes as usize).and_then(|()| left * right))
}

/// Charges the budget for a number of `nulls` that are about to be made.
fn pad(input: Val, nulls: Val) -> ValR {
    let count = nulls.as_f64().unwrap_or(0.0) as usize;
    budget::fill(count.saturating_mul(size_of::<Val>())).map(|()| input)
}

/// Replaces jaq's `tojson`, which can write text that is not JSON.
fn to_json(value: &Val) -> ValR {
    Json::new(value, MAX_TEXT).map(|Json(text)| Val::utf8_str(text)).map_err(Error::str)
}

fn to_text(value: Val) -> ValR {
    if value.as_bytes().is_some() { Ok(value.into_string()) } else { to_json(&value) }
}

/// Replaces jaq's `fromjson`, which recurses without a limit and accepts more than JSON.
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
