//! The filters that jaq calls: the one that computes a formula, and those that take a filter or have
//! many outputs.
//!
//! jaq runs each filter in one of two ways: for its values, or for its values with their paths.

use std::cell::Cell;
use std::iter::{from_fn, once};
use std::rc::Rc;

use jaq_core::box_iter::BoxIter;
use jaq_core::native::{Fun, v};
use jaq_core::{Bind, Ctx, Cv, Native, ValX, ValXs};
use smallvec::SmallVec;

use super::code::{Jaq, outcome, output};
use super::descent::{descend, events};
use super::formula::{Evaluator, Formula};
use super::function::regex;
use super::meter;
use super::trail::Trail;
use super::value::{Kind, List, Outcome, Signal, Value, operators, path};

/// An assignment finds this many paths ahead. If that is all, nothing else has its input any more, and
/// it can change that without a copy.
const PATHS_AHEAD: usize = 64;

// jaq's list for a path has no name that can be written here, so these two are macros. The list holds
// the parts of a `Trail`.
macro_rules! pack {
    ($empty:expr, $trail:expr) => {{
        let Trail { keys, left_at } = $trail;
        left_at.into_iter().chain([keys]).fold($empty.clone(), |list, part| list.cons(part))
    }};
}

macro_rules! unpack {
    ($list:expr) => {
        $list.head().map_or_else(Trail::root, |keys| Trail {
            keys: keys.clone(),
            left_at: $list.get(1).cloned(),
        })
    };
}

/// Makes a filter that has its own way to follow a `Trail`.
macro_rules! traced {
    ($run:expr, $trace:expr) => {
        Native::<Jaq>::new($run).with_paths(|(context, (input, list))| {
            let (trail, empty) = (unpack!(list), list.skip(2).clone());
            Box::new($trace((context, input), trail).map(move |output| {
                output.map(|(value, trail): (Value, Trail)| (value, pack!(empty, trail)))
            }))
        })
    };
}

/// Makes a filter whose outputs are computed, and so lie at no path.
macro_rules! computed {
    ($run:expr) => {
        traced!($run, |cv, trail| leave(cv, trail, $run))
    };
}

/// Makes a filter that passes on some outputs of its arguments, with or without their paths.
macro_rules! choosing {
    ($choose:ident) => {
        Native::<Jaq>::new(|(context, input)| {
            $choose(context, input, |id, cv| id.run(cv), Value::is_true)
        })
        .with_paths(|(context, input)| {
            $choose(context, input, |id, cv| id.paths(cv), |it| it.0.is_true())
        })
    };
}

/// The natives that a program can call by their names, which lack the `!`.
pub const NAMED: [(&str, usize); 9] = [
    ("recurse", 0),
    ("tostream", 0),
    ("path", 1),
    ("first", 1),
    ("last", 1),
    ("range", 2),
    ("_limit", 2),
    ("_skip", 2),
    ("_substitute", 1),
];

/// Lists the natives for a program whose formulas have up to `variables` variables. No program can spell
/// a name that has a `!`.
pub fn all(variables: usize) -> Vec<Fun<Jaq>> {
    let filters = |count| vec![Bind::Fun(()); count].into();
    let value_and_filter = || [Bind::Var(()), Bind::Fun(())].into();
    let mut all: Vec<Fun<Jaq>> = vec![
        ("!each", v(2), traced!(each, each_traced)),
        ("!recurse", v(0), traced!(recurse, recurse_traced)),
        ("!alternative", filters(2), choosing!(alternative)),
        ("!try", filters(2), attempt()),
        ("!nested", filters(1), choosing!(nested)),
        ("!first", filters(1), choosing!(first)),
        ("!_limit", value_and_filter(), choosing!(limit)),
        ("!_skip", value_and_filter(), choosing!(skip)),
        ("!computed", filters(1), computed!(argument)),
        ("!collect", filters(1), computed!(|cv| single(collect(argument(cv)).map(Value::from)))),
        ("!tostream", v(0), computed!(|(_, input)| stream(events(input)))),
        ("!last", filters(1), computed!(last)),
        ("!range", v(2), computed!(range)),
        ("!path", filters(1), computed!(|cv| stream(paths(cv)))),
        ("!update", filters(2), computed!(|cv| single(update(cv)))),
        ("!state", v(1), computed!(state)),
        ("!step", value_and_filter(), computed!(step)),
        ("!finish", value_and_filter(), computed!(finish)),
        ("!_substitute", filters(1), computed!(substitute)),
    ];
    all.extend(
        (1..=variables + 1).map(|count| ("!formula", v(count), traced!(formula, formula_traced))),
    );
    all
}

type Outputs<'a, T = Value> = ValXs<'a, T, Value>;

/// The size of this iterator tells jaq that it need not keep the input for a further output.
#[inline]
fn single<'a, T: 'a>(outcome: Outcome<T>) -> Outputs<'a, T> {
    Box::new(output(outcome).into_iter())
}

fn stream<'a, T: 'a>(outcomes: impl Iterator<Item = Outcome<T>> + 'a) -> Outputs<'a, T> {
    Box::new(
        outcomes.map(|it| {
            output(meter::tick(1).map_err(Signal::from).and(it)).expect("it is not empty")
        }),
    )
}

fn leave<'a>(
    cv: Cv<'a, Jaq>,
    trail: Trail,
    run: impl Fn(Cv<'a, Jaq>) -> Outputs<'a>,
) -> Outputs<'a, (Value, Trail)> {
    let trail = trail.leave(&cv.1);
    Box::new(run(cv).map(move |output| Ok((output?, trail.clone()))))
}

/// Runs the last argument.
fn argument((mut context, input): Cv<'_, Jaq>) -> Outputs<'_> {
    let (filter, scope) = context.pop_fun();
    filter.run((scope, input))
}

fn collect(outputs: Outputs<'_>) -> Outcome<List<Value>> {
    List::try_collect(outputs.map(outcome))
}

/// The last argument is the formula's number, and the others are its variables, from the last on.
#[inline]
fn with_formula<T>(
    mut context: Ctx<'_, Jaq>,
    compute: impl FnOnce(&Evaluator, &Formula) -> T,
) -> T {
    let Value::Integer(number) = context.pop_var() else { unreachable!("a formula has a number") };
    let run = context.data().0;
    let (formula, count) = &run.code.formulas[number as usize];
    let variables = SmallVec::<[Value; 4]>::from_iter((0..*count).map(|_| context.pop_var()));
    compute(&Evaluator { context: &run.context, variables: &variables }, formula)
}

fn formula((context, input): Cv<'_, Jaq>) -> Outputs<'_> {
    single(with_formula(context, |evaluator, formula| evaluator.value(formula, input)))
}

fn formula_traced((context, input): Cv<'_, Jaq>, trail: Trail) -> Outputs<'_, (Value, Trail)> {
    single(with_formula(context, |evaluator, formula| evaluator.trace(formula, input, trail)))
}

/// The arguments of `.[]` are its place, and 1 if it has a `?`.
fn not_iterable<'a, T: 'a>(mut context: Ctx<'a, Jaq>, signal: Signal) -> Outputs<'a, T> {
    let [is_optional, place] =
        [(); 2].map(|()| context.pop_var().float().unwrap_or_default() as usize);
    single(Err(context.data().0.context.locate(signal.ignore_if(is_optional == 1), place)))
}

fn each((context, input): Cv<'_, Jaq>) -> Outputs<'_> {
    input
        .iterate()
        .map_or_else(|signal| not_iterable(context, signal), |members| stream(members.map(Ok)))
}

fn each_traced((context, input): Cv<'_, Jaq>, trail: Trail) -> Outputs<'_, (Value, Trail)> {
    match (trail.follow(&input, &[]), input.kind() >= Kind::Array) {
        (Ok(trail), true) => stream(members_traced(&input, trail)),
        (Ok(_), false) => not_iterable(context, Signal::expected("an array or an object", &input)),
        (Err(signal), _) => single(Err(signal)),
    }
}

/// Lists the members of any value, which must lie at the end of `trail`.
fn members_traced(value: &Value, trail: Trail) -> BoxIter<'static, Outcome<(Value, Trail)>> {
    let follow = move |(key, member)| Ok((member, trail.follow(&Value::Null, &[key])?));
    match (value.kind() >= Kind::Array).then(|| value.keyed_members()) {
        Some(Ok(members)) => Box::new(members.map(follow)),
        _ => Box::new(std::iter::empty()),
    }
}

fn recurse((_, input): Cv<'_, Jaq>) -> Outputs<'_> {
    stream(descend(input, |value| {
        Ok((value.kind() >= Kind::Array).then(|| value.members().map(Ok)))
    }))
}

fn recurse_traced((_, input): Cv<'_, Jaq>, trail: Trail) -> Outputs<'_, (Value, Trail)> {
    stream(descend((input, trail), |(value, trail)| {
        let trail = Trail { keys: trail.path_of(value)?.clone(), left_at: None };
        Ok((value.kind() >= Kind::Array).then(|| members_traced(value, trail)))
    }))
}

/// Runs a filter, for values or for values with paths.
type Run<'a, T> = fn(&jaq_core::compile::TermId, (Ctx<'a, Jaq>, T)) -> Outputs<'a, T>;

fn alternative<'a, T: Clone + 'a>(
    mut context: Ctx<'a, Jaq>,
    input: T,
    run: Run<'a, T>,
    is_true: fn(&T) -> bool,
) -> Outputs<'a, T> {
    let ((right, right_scope), (left, scope)) = (context.pop_fun(), context.pop_fun());
    let mut chosen =
        run(&left, (scope, input.clone())).filter(move |it| it.as_ref().map_or(true, is_true));
    match chosen.next() {
        Some(first) => Box::new(once(first).chain(chosen)),
        None => {
            drop(chosen);
            run(&right, (right_scope, input))
        }
    }
}

/// Passes on `outputs` up to the first error, and then the outputs of `handle`.
fn catch<'a, T: 'a>(
    mut outputs: Outputs<'a, T>,
    handle: impl FnOnce(Value) -> Outputs<'a, T> + 'a,
) -> Outputs<'a, T> {
    let mut handle = Some(handle);
    Box::new(from_fn(move || match outcome(outputs.next()?) {
        Err(Signal::Error(error)) if handle.is_some() => {
            outputs = handle.take()?(error);
            outputs.next()
        }
        outcome => output(outcome),
    }))
}

fn attempt() -> Native<Jaq> {
    let native = Native::<Jaq>::new(|(mut context, input)| {
        let (handler, scope) = context.pop_fun();
        catch(argument((context, input)), move |error| handler.run((scope, error)))
    });
    native.with_paths(|(mut context, (input, list))| {
        let ((handler, handler_scope), (body, scope)) = (context.pop_fun(), context.pop_fun());
        let left = pack!(list.skip(2), unpack!(list).leave(&input));
        catch(body.paths((scope, (input, list))), move |error| {
            handler.paths((handler_scope, (error, left)))
        })
    })
}

/// Counts the work of returning from a call.
fn nested<'a, T: 'a>(
    mut context: Ctx<'a, Jaq>,
    input: T,
    run: Run<'a, T>,
    _: fn(&T) -> bool,
) -> Outputs<'a, T> {
    let (filter, scope) = context.pop_fun();
    let outputs = run(&filter, (scope, input));
    meter::spend(1);
    Box::new(outputs.inspect(|_| meter::spend(1)))
}

fn first<'a, T: 'a>(
    mut context: Ctx<'a, Jaq>,
    input: T,
    run: Run<'a, T>,
    _: fn(&T) -> bool,
) -> Outputs<'a, T> {
    let (filter, scope) = context.pop_fun();
    Box::new(run(&filter, (scope, input)).next().into_iter())
}

fn limit<'a, T: 'a>(
    mut context: Ctx<'a, Jaq>,
    input: T,
    run: Run<'a, T>,
    _: fn(&T) -> bool,
) -> Outputs<'a, T> {
    let ((filter, scope), count) = (context.pop_fun(), context.pop_var());
    match count.expect_float() {
        Ok(count) => Box::new(run(&filter, (scope, input)).take(count.ceil() as usize)),
        Err(signal) => {
            Box::new(run(&filter, (scope, input)).next().and(output(Err(signal))).into_iter())
        }
    }
}

fn skip<'a, T: 'a>(
    mut context: Ctx<'a, Jaq>,
    input: T,
    run: Run<'a, T>,
    _: fn(&T) -> bool,
) -> Outputs<'a, T> {
    let ((filter, scope), count) = (context.pop_fun(), context.pop_var());
    let mut outputs = run(&filter, (scope, input));
    match count.expect_float() {
        Ok(count) => Box::new(
            outputs
                .enumerate()
                .filter(move |it| it.0 >= count as usize || it.1.is_err())
                .map(|it| it.1),
        ),
        Err(signal) => Box::new(outputs.next().and(output(Err(signal))).into_iter()),
    }
}

fn last(cv: Cv<'_, Jaq>) -> Outputs<'_> {
    Box::new(argument(cv).try_fold(None, |_, output| output.map(Some)).transpose().into_iter())
}

fn range((mut context, _): Cv<'_, Jaq>) -> Outputs<'_> {
    let (end, start) = (context.pop_var(), context.pop_var());
    match start.expect_float().and(end.expect_float()) {
        Ok(end) => {
            let numbers = std::iter::successors(Some(start), |it| {
                operators::add(it.clone(), Value::Integer(1)).ok()
            });
            stream(numbers.take_while(move |it| !it.float().is_some_and(|it| it >= end)).map(Ok))
        }
        Err(signal) => single(Err(signal)),
    }
}

/// Lists the paths of the last argument's outputs.
fn paths((mut context, input): Cv<'_, Jaq>) -> impl Iterator<Item = Outcome> {
    let (filter, scope) = context.pop_fun();
    filter.paths((scope, (input, Default::default()))).map(|found| {
        let (value, list) = outcome(found)?;
        unpack!(list).path_of(&value).cloned()
    })
}

/// Changes what lies at each path, and at the end deletes what the change has no output for.
fn update((mut context, mut value): Cv<'_, Jaq>) -> Outcome {
    let (change, scope) = context.pop_fun();
    let (mut rest, mut emptied) = (Some(paths((context, value.clone()))), List::<Value>::new());

    while let Some(paths) = &mut rest {
        let mut ahead = SmallVec::<[Outcome; 2]>::new();
        while ahead.len() < PATHS_AHEAD && !matches!(ahead.last(), Some(Err(_))) {
            let Some(path) = paths.next() else {
                rest = None;
                break;
            };
            ahead.push(path);
        }

        let last = rest.is_none().then(|| ahead.len().saturating_sub(1));
        for (number, path) in ahead.into_iter().enumerate() {
            let keys = path::keys(path?)?;
            // A later path may lead into a value that is deleted, so only the last one can be taken out.
            let old = if last == Some(number) {
                path::take_out(&mut value, &keys)
            } else {
                path::get(&value, &keys)
            };
            let new = change.run((scope.clone(), old?)).next();
            match new {
                Some(new) => path::set(&mut value, &keys, outcome(new)?)?,
                None => emptied.push(keys.into())?,
            }
        }
    }
    if emptied.is_empty() { Ok(value) } else { path::delete(value, emptied.into()) }
}

fn state((mut context, _): Cv<'_, Jaq>) -> Outputs<'_> {
    single(Ok(Value::State(Rc::new(Cell::new(context.pop_var())))))
}

fn pop_state(context: &mut Ctx<'_, Jaq>) -> Rc<Cell<Value>> {
    let Value::State(state) = context.pop_var() else { unreachable!("a loop has a state") };
    state
}

/// Runs one step of `reduce` or `foreach`. As in jq, the state is `null` after a step with no output.
fn step((mut context, _): Cv<'_, Jaq>) -> Outputs<'_> {
    let ((filter, scope), state) = (context.pop_fun(), pop_state(&mut context));
    Box::new(filter.run((scope, state.take())).inspect(move |output| {
        output.iter().for_each(|value| state.set(value.clone()));
    }))
}

/// Runs all steps of a `reduce`, and returns its state.
fn finish((mut context, input): Cv<'_, Jaq>) -> Outputs<'_> {
    let ((steps, scope), state) = (context.pop_fun(), pop_state(&mut context));
    let failure: Option<ValX<Value>> = steps.run((scope, input)).find(Result::is_err);
    Box::new(once(failure.unwrap_or_else(|| Ok(state.take()))))
}

fn substitute((mut context, parts): Cv<'_, Jaq>) -> Outputs<'_> {
    let (replacement, scope) = context.pop_fun();
    single(
        regex::substitute(parts, |captures| collect(replacement.run((scope.clone(), captures))))
            .map(Value::from),
    )
}
