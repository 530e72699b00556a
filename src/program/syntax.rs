//! Checks and rewrites the syntax tree of a program before jaq compiles it.

use std::mem::take;

use foldhash::HashSet;
use jaq_core::load::Arena;
use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{self, BinaryOp, Pattern};
use jaq_core::ops::Math;
use jaq_core::path::{Opt, Part, Path};

pub type Term<'a> = parse::Term<&'a str>;
pub type Def<'a> = parse::Def<&'a str>;

pub fn children<'t, 'a>(term: &'t mut Term<'a>) -> Vec<&'t mut Term<'a>> {
    match term {
        Term::Id | Term::Recurse | Term::Num(_) | Term::Var(_) | Term::Break(_) => Vec::new(),
        Term::Arr(inner) => Vec::from_iter(inner.as_deref_mut()),
        Term::Neg(inner) | Term::Label(_, inner) => vec![inner],
        Term::Call(_, arguments) => arguments.iter_mut().collect(),
        Term::Str(_, parts) => (parts.iter_mut())
            .filter_map(|part| if let StrPart::Term(term) = part { Some(term) } else { None })
            .collect(),
        Term::Obj(members) => {
            members.iter_mut().flat_map(|(key, value)| [key].into_iter().chain(value)).collect()
        }
        Term::BinOp(left, BinaryOp::Pipe(Some(pattern)), right) => {
            keys(pattern).into_iter().chain([&mut **left, right]).collect()
        }
        Term::BinOp(left, _, right) => vec![left, right],
        Term::Fold(_, items, pattern, steps) => {
            keys(pattern).into_iter().chain([&mut **items]).chain(steps).collect()
        }
        Term::TryCatch(body, handler) => {
            [&mut **body].into_iter().chain(handler.as_deref_mut()).collect()
        }
        Term::IfThenElse(branches, other) => (branches.iter_mut())
            .flat_map(|(condition, branch)| [condition, branch])
            .chain(other.as_deref_mut())
            .collect(),
        Term::Def(defs, body) => {
            defs.iter_mut().map(|def| &mut def.body).chain([&mut **body]).collect()
        }
        Term::Path(start, path) => [&mut **start]
            .into_iter()
            .chain(path.0.iter_mut().flat_map(|it| indices(&mut it.0)))
            .collect(),
    }
}

/// Returns the terms that compute the keys of a pattern.
fn keys<'t, 'a>(pattern: &'t mut Pattern<&'a str>) -> Vec<&'t mut Term<'a>> {
    match pattern {
        Pattern::Var(_) => Vec::new(),
        Pattern::Arr(elements) => elements.iter_mut().flat_map(keys).collect(),
        Pattern::Obj(members) => {
            members.iter_mut().flat_map(|(key, it)| keys(it).into_iter().chain([key])).collect()
        }
    }
}

/// Returns the text of a string literal that has no format and no interpolation.
pub fn literal<'a>(term: &Term<'a>) -> Option<&'a str> {
    let Term::Str(None, parts) = term else { return None };
    if let [StrPart::Str(text)] = parts[..] { Some(text) } else { None }
}

fn indices<T>(part: &mut Part<T>) -> impl Iterator<Item = &mut T> {
    let (from, to) = match part {
        Part::Index(index) => (Some(index), None),
        Part::Range(from, to) => (from.as_mut(), to.as_mut()),
    };
    from.into_iter().chain(to)
}

/// A function that a term can call.
pub struct Function<'a> {
    pub name: &'a str,
    pub arity: usize,
    /// Whether the term lies inside this function's own definition.
    pub is_open: bool,
}

/// Finds a recursive call. Such calls are refused because they could overflow the stack.
pub fn find_recursion<'a>(term: &mut Term<'a>, scope: &mut Vec<Function<'a>>) -> Option<&'a str> {
    match term {
        Term::Def(defs, body) => {
            let outer = scope.len();
            for Def { name, args, body } in defs {
                let (own, arity) = (scope.len(), args.len());
                scope.extend(args.iter().map(|name| Function { name, arity: 0, is_open: false }));
                scope.push(Function { name, arity, is_open: true });
                if let Some(call) = find_recursion(body, scope) {
                    return Some(call);
                }
                scope.truncate(own);
                scope.push(Function { name, arity, is_open: false });
            }
            let call = find_recursion(body, scope);
            scope.truncate(outer);
            return call;
        }
        Term::Call(name, arguments) if is_open(scope, name, arguments.len()) => return Some(name),
        Term::Str(Some(format), _) if is_open(scope, format, 0) => return Some(format),
        _ => {}
    }
    children(term).into_iter().find_map(|child| find_recursion(child, scope))
}

fn is_open(scope: &[Function], name: &str, arity: usize) -> bool {
    scope.iter().rfind(|it| it.name == name && it.arity == arity).is_some_and(|it| it.is_open)
}

/// Adds the names that `term` calls.
pub fn calls<'a>(term: &mut Term<'a>, names: &mut HashSet<&'a str>) {
    if let Term::Call(name, _) | Term::Str(Some(name), _) = term {
        names.insert(name);
    }
    children(term).into_iter().for_each(|child| calls(child, names));
}

/// Replaces the operators that a body could crash, or that jaq reads otherwise than jq does, with
/// the module's own. No program can spell a name that has a `!`.
///
/// A path of plain keys goes to `paths`, since jaq would build each key anew at every use.
pub fn rewrite<'a>(term: &mut Term<'a>, paths: &mut Vec<Vec<&'a str>>, arena: &'a Arena) {
    match term {
        Term::Path(start, Path(parts)) if matches!(**start, Term::Id) => {
            let key = |part: &_| {
                if let (Part::Index(key), Opt::Essential) = part { literal(key) } else { None }
            };
            if let Some(keys) = parts.iter().map(key).collect() {
                let number = Term::Num(arena.alloc(paths.len().to_string()));
                *term = Term::Call("!follow", vec![number]);
                paths.push(keys);
            }
        }
        Term::BinOp(left, operator, right) => {
            let (left, right) = (take(&mut **left), take(&mut **right));
            *term = binary(left, operator.clone(), right);
        }
        Term::Fold(.., steps) => {
            if let Some(step) = steps.get_mut(1) {
                *step = Term::Call("!step", vec![take(step)]);
            }
        }
        Term::Str(format @ None, _) => *format = Some("_text"),
        _ => {}
    }
    children(term).into_iter().for_each(|child| rewrite(child, paths, arena));

    if let Term::Path(start, Path(parts)) = term {
        if parts.iter().any(|(part, _)| is_slice(part)) {
            *term = keeping_null(take(start), take(parts));
        }
    }
}

fn binary<'a>(left: Term<'a>, operator: BinaryOp<&'a str>, right: Term<'a>) -> Term<'a> {
    let operand = || Term::Var("$!operand");
    let with = |operator| Term::BinOp(Term::Id.into(), operator, operand().into());

    let change = match operator {
        BinaryOp::Math(Math::Mul) => return Term::Call("!multiply", vec![left, right]),
        BinaryOp::Update => return Term::Call("!update", vec![left, right]),
        BinaryOp::Assign => operand(),
        BinaryOp::UpdateAlt => with(BinaryOp::Alt),
        BinaryOp::UpdateMath(math) => with(BinaryOp::Math(math)),
        _ => return Term::BinOp(left.into(), operator, right.into()),
    };
    let update = Term::Call("!update", vec![left, change]);
    pipe(Term::Call("!eager", vec![right]), Some("$!operand"), update)
}

/// Rewrites a path so that a slice of `null` is `null`, as in jq.
fn keeping_null<'a>(start: Term<'a>, parts: Vec<(Part<Term<'a>>, Opt)>) -> Term<'a> {
    let path = parts.into_iter().fold(start, |so_far, (mut part, optional)| {
        // Each index is computed from the input of the whole path, not from the step before it.
        indices(&mut part).for_each(|it| *it = pipe(Term::Var("$!input"), None, take(it)));

        let keeps = is_slice(&part);
        let step = Term::Path(Term::Id.into(), Path(vec![(part, optional)]));
        pipe(so_far, None, if keeps { Term::Call("_unless_null", vec![step]) } else { step })
    });
    pipe(Term::Id, Some("$!input"), path)
}

fn is_slice<T>(part: &Part<T>) -> bool {
    matches!(part, Part::Range(Some(_), _) | Part::Range(_, Some(_)))
}

fn pipe<'a>(left: Term<'a>, variable: Option<&'a str>, right: Term<'a>) -> Term<'a> {
    Term::BinOp(left.into(), BinaryOp::Pipe(variable.map(Pattern::Var)), right.into())
}
