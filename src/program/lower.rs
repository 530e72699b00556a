//! Rewrites a parsed program into one that jaq runs as jq would.
//!
//! What is left for jaq is pipes, commas, `if`, variables and definitions. Each variable and each
//! definition gets a name of its own, so a function of the prelude can be copied in where it is called.

use std::mem::{replace, take};
use std::rc::Rc;

use foldhash::HashSet;
use indexmap::IndexMap;
use jaq_core::load::Arena;
use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern};
use jaq_core::path::{Opt, Part};

use super::error::{CompileError, offset_in};
use super::formula::{Formula, Place};
use super::function::regex::{Flags, WITH_PATTERN};
use super::function::{self, Function, Regexes};
use super::lowered::Lowered::{Many, One};
use super::lowered::{Builder, Lowered, constants};
use super::natives;
use super::syntax::{self, Def, MAX_NESTING, Term};
use super::value::{List, Number, Shape, Signal, Text, Value, operators};

type Lowering<'a, T = Lowered<'a>> = Result<T, CompileError>;

/// What a name stands for.
#[derive(Clone)]
enum Meaning<'a> {
    /// This is a variable, a label, or an argument of a function of the prelude.
    Part(Lowered<'a>),
    /// A call must not replace its caller on the stack if `keeps_caller` is set.
    Definition { name: &'a str, keeps_caller: bool },
}

pub struct Lowerer<'a> {
    source: &'a str,
    prelude: Vec<Def<'a>>,
    pub builder: Builder<'a>,
    /// Each name has its number of arguments. A label has `LABEL` in place of that.
    scope: Vec<(&'a str, usize, Meaning<'a>)>,
    /// The variables that the program does not bind, each with its formula and its new name.
    pub free: IndexMap<&'a str, (Formula, &'a str)>,
    pub regexes: Regexes,
    /// This is the place of the latest name or literal.
    place: Place,
    depth: usize,
}

const LABEL: usize = usize::MAX;

impl<'a> Lowerer<'a> {
    pub fn new(source: &'a str, arena: &'a Arena) -> Self {
        let Ok(Term::Def(prelude, _)) = syntax::parse(concat!(include_str!("prelude.jq"), "."))
        else {
            unreachable!("the prelude parses")
        };
        let (scope, free, regexes) = Default::default();
        Self {
            source,
            prelude,
            builder: Builder::new(arena),
            scope,
            free,
            regexes,
            place: 0,
            depth: 0,
        }
    }

    fn note(&mut self, text: &str) -> Place {
        self.place = offset_in(self.source, text).unwrap_or(self.place);
        self.place
    }

    fn error(&self, problem: impl ToString, place: Place) -> CompileError {
        CompileError::new(problem.to_string(), self.source, &self.source[place..])
    }

    fn unknown(&self, function: &str, arity: usize, place: Place) -> CompileError {
        self.error(format!("unknown function \"{function}/{arity}\""), place)
    }

    /// Lowers a term. The names that it adds to the scope end with it.
    pub fn lower(&mut self, term: Term<'a>) -> Lowering<'a> {
        if self.depth == 2 * MAX_NESTING {
            return Err(self.error("too many levels of expressions", self.place));
        }
        let outer = self.scope.len();
        self.depth += 1;
        let lowered = self.lower_term(term)?;
        self.depth -= 1;
        self.scope.truncate(outer);
        Ok(lowered)
    }

    fn lower_or(&mut self, term: Option<Term<'a>>, otherwise: Formula) -> Lowering<'a> {
        term.map_or(Ok(One(otherwise)), |term| self.lower(term))
    }

    fn lower_term(&mut self, term: Term<'a>) -> Lowering<'a> {
        Ok(match term {
            Term::Id => Lowered::INPUT,
            Term::Recurse => self.call("recurse", Vec::new())?,
            Term::Num(text) => {
                self.note(text);
                Lowered::constant(
                    Number::parse(text.as_bytes()).expect("jaq has read it as a number"),
                )
            }
            Term::Str(format, parts) => self.string(format, parts)?,
            Term::Arr(None) => Lowered::constant([]),
            Term::Arr(Some(elements)) => self.lower(*elements).map(|it| self.builder.array(it))?,
            Term::Obj(members) => self.object(members)?,
            Term::Neg(operand) => {
                let operand = self.lower(*operand)?;
                match operand.as_constant().map(|it| operators::negate(it.clone())) {
                    Some(Ok(negated)) => Lowered::constant(negated),
                    _ => self.apply(Function::One(operators::negate), vec![operand], self.place),
                }
            }
            Term::BinOp(left, operator, right) => self.binary(*left, operator, *right)?,
            Term::Label(name, body) => self.label(name, *body)?,
            Term::Break(name) => {
                let place = self.note(name);
                let label = self
                    .part(name, LABEL)
                    .ok_or_else(|| self.error(format!("unknown label \"{name}\""), place))?;
                self.apply(RAISE, vec![label], place)
            }
            Term::Fold(name, source, pattern, steps) => self.fold(name, *source, pattern, steps)?,
            Term::TryCatch(body, handler) => {
                let (body, handler) =
                    (self.lower(*body)?, self.lower_or(handler.map(|it| *it), Formula::Empty)?);
                self.builder.attempt(body, handler)
            }
            Term::IfThenElse(mut branches, otherwise) => {
                let (condition, then) = branches.remove(0);
                let rest = if branches.is_empty() {
                    otherwise.map(|it| *it)
                } else {
                    Some(Term::IfThenElse(branches, otherwise))
                };
                let parts = [
                    self.lower(condition)?,
                    self.lower(then)?,
                    self.lower_or(rest, Formula::Input)?,
                ];
                self.builder.branch(parts)
            }
            Term::Def(definitions, body) => {
                let definitions =
                    definitions.into_iter().map(|it| self.define(it)).collect::<Result<_, _>>()?;
                let body = self.lower(*body)?;
                Lowered::Term(Term::Def(definitions, self.builder.term(body).into()))
            }
            Term::Call(name, arguments) => self.call(name, arguments)?,
            Term::Var(name) => self.variable(name),
            Term::Path(start, path) => {
                let start = self.lower(*start)?;
                if path.0.len() > MAX_NESTING {
                    return Err(self.error("too many keys in a path", self.place));
                }
                path.0
                    .into_iter()
                    .try_fold(start, |value, (part, optional)| self.step(value, part, optional))?
            }
        })
    }

    fn find(&self, name: &str, arity: usize) -> Option<&Meaning<'a>> {
        self.scope.iter().rfind(|it| it.0 == name && it.1 == arity).map(|it| &it.2)
    }

    fn part(&self, name: &str, arity: usize) -> Option<Lowered<'a>> {
        if let Meaning::Part(part) = self.find(name, arity)? { Some(part.clone()) } else { None }
    }

    /// Adds a variable or a label to the scope, and returns its new name.
    fn declare(&mut self, name: &'a str, arity: usize) -> &'a str {
        let (variable, new_name) = self.builder.new_variable();
        self.scope.push((name, arity, Meaning::Part(One(variable))));
        new_name
    }

    fn variable(&mut self, name: &'a str) -> Lowered<'a> {
        let place = self.note(name);
        if name == "$__loc__" {
            let line = self.source[..place].matches('\n').count() + 1;
            return Lowered::constant(
                shape(&["file", "line"]).object(["<top-level>".into(), line.into()]),
            );
        }
        self.part(name, 0).unwrap_or_else(|| {
            One(self.free.entry(name).or_insert_with(|| self.builder.new_variable()).0.clone())
        })
    }

    fn apply(
        &mut self,
        function: Function,
        operands: Vec<Lowered<'a>>,
        place: Place,
    ) -> Lowered<'a> {
        self.builder
            .apply_backwards(operands, |operands| Formula::Call(function, operands.into(), place))
    }

    fn string(
        &mut self,
        format: Option<&'a str>,
        parts: Vec<StrPart<&'a str, Term<'a>>>,
    ) -> Lowering<'a> {
        let (mut operands, mut text) = (Vec::new(), String::new());
        for part in parts {
            match part {
                StrPart::Str(more) => {
                    self.note(more);
                    text.push_str(more);
                }
                StrPart::Char(character) => text.push(character),
                StrPart::Term(term) => {
                    let (value, format) =
                        (self.lower(term)?, self.call(format.unwrap_or("@text"), Vec::new())?);
                    operands.extend([
                        Lowered::constant(&*take(&mut text)),
                        self.builder.pipe(value, format),
                    ]);
                }
            }
        }
        operands.push(Lowered::constant(&*text));
        let count = operands.len();
        Ok(if count == 1 {
            operands.remove(0)
        } else {
            self.apply(Function::Many(count, function::concatenate), operands, self.place)
        })
    }

    fn object(&mut self, members: Vec<(Term<'a>, Option<Term<'a>>)>) -> Lowering<'a> {
        let mut operands = Vec::new();
        for member in members {
            operands.extend(match member {
                (Term::Var(name), None) => [Lowered::constant(&name[1..]), self.variable(name)],
                (key, None) => {
                    let key = self.lower(key)?;
                    if !matches!(key, One(_)) {
                        return Err(self.error(
                            "expected a value after a key that is a generator",
                            self.place,
                        ));
                    }
                    [key.clone(), self.builder.index(Lowered::INPUT, key, false, self.place)]
                }
                (key, Some(value)) => [self.key(key)?, self.lower(value)?],
            });
        }
        Ok(self.record(operands))
    }

    fn key(&mut self, key: Term<'a>) -> Lowering<'a> {
        let (is_variable, key) = (matches!(key, Term::Var(_)), self.lower(key)?);
        let is_wrong = !is_variable && key.as_constant().is_some_and(|it| it.string().is_none());
        if is_wrong { Err(self.error("expected a string as a key", self.place)) } else { Ok(key) }
    }

    /// Makes an object of keys and values, which take turns.
    fn record(&mut self, operands: Vec<Lowered<'a>>) -> Lowered<'a> {
        let name = |key: &Lowered| {
            if let Value::String(name) = key.as_constant()? { Some(name.clone()) } else { None }
        };
        let names = operands.iter().step_by(2).map(name).collect::<Option<Vec<_>>>();
        let differ = |names: &Vec<Text>| {
            HashSet::from_iter(names.iter().map(|it| it.bytes().to_vec())).len() == names.len()
        };
        let Some(names) = names.filter(differ) else {
            let place = self.place;
            return self.builder.apply(operands, |parts| Formula::Object(parts.into(), place));
        };
        let shape = Shape::new(names).expect("nothing stops a compilation");
        self.builder.apply(operands.into_iter().skip(1).step_by(2).collect(), |values| {
            match constants(&values) {
                Some(values) => Formula::Constant(shape.object(values)),
                None => Formula::Record(Rc::new(shape), values.into()),
            }
        })
    }

    fn step(&mut self, value: Lowered<'a>, part: Part<Term<'a>>, optional: Opt) -> Lowering<'a> {
        let is_optional = matches!(optional, Opt::Optional);
        let key = match part {
            Part::Index(key) => self.lower(key)?,
            Part::Range(None, None) => {
                return Ok(self
                    .builder
                    .pipe(value, Many(Formula::Each { is_optional, place: self.place })));
            }
            Part::Range(start, end) => {
                let null = || Formula::Constant(Value::Null);
                let (start, end) = (self.lower_or(start, null())?, self.lower_or(end, null())?);
                self.record(vec![Lowered::constant("start"), start, Lowered::constant("end"), end])
            }
        };
        Ok(self.builder.index(value, key, is_optional, self.place))
    }

    fn binary(
        &mut self,
        mut left: Term<'a>,
        operator: BinaryOp<&'a str>,
        right: Term<'a>,
    ) -> Lowering<'a> {
        if let BinaryOp::Comma = operator {
            let mut parts = vec![right];
            while let Term::BinOp(before, BinaryOp::Comma, last) = left {
                parts.push(*last);
                left = *before;
            }
            let parts =
                [left].into_iter().chain(parts.into_iter().rev()).map(|part| self.lower(part));
            return parts.collect::<Result<_, _>>().map(|parts| self.builder.comma(parts));
        }

        let (left, place) = (self.lower(left)?, self.place);
        if let BinaryOp::Pipe(Some(pattern)) = operator {
            let (pattern, body) = (self.pattern(pattern)?, self.lower(right)?);
            return Ok(self.builder.bind(left, pattern, body));
        }

        let (right, builder) = (self.lower(right)?, &mut self.builder);
        let pair = |parts: Vec<Formula>| Box::try_from(parts).ok().expect("there are two operands");
        let (yes, no) = (|| Lowered::constant(true), || Lowered::constant(false));
        Ok(match operator {
            BinaryOp::Pipe(_) | BinaryOp::Comma => builder.pipe(left, right),
            BinaryOp::Alt => builder.alternative(left, right),
            BinaryOp::Or | BinaryOp::And => {
                let right = builder.branch([right, yes(), no()]);
                builder.branch(if let BinaryOp::Or = operator {
                    [left, yes(), right]
                } else {
                    [left, right, no()]
                })
            }
            BinaryOp::Math(math) => builder
                .apply_backwards(vec![left, right], |it| Formula::Math(math, pair(it), place)),
            BinaryOp::Cmp(cmp) => {
                builder.apply_backwards(vec![left, right], |it| Formula::Compare(cmp, pair(it)))
            }
            BinaryOp::Update => builder.native("update", [left, right]),
            BinaryOp::Assign | BinaryOp::UpdateAlt | BinaryOp::UpdateMath(_) => {
                builder.with_leaf(right, |builder, value| {
                    let change = match operator {
                        BinaryOp::UpdateMath(math) => {
                            Formula::Math(math, [Formula::Input, value].into(), place)
                        }
                        BinaryOp::UpdateAlt => Formula::Alternative([Formula::Input, value].into()),
                        _ => value,
                    };
                    builder.native("update", [left, One(change)])
                })
            }
        })
    }

    /// Lowers a pattern, and adds its variables to the scope.
    fn pattern(&mut self, pattern: Pattern<&'a str>) -> Lowering<'a, Pattern<&'a str>> {
        let mut variables = Vec::new();
        let pattern = self.pattern_part(pattern, &mut variables)?;
        self.scope.extend(variables);
        Ok(pattern)
    }

    fn pattern_part(
        &mut self,
        pattern: Pattern<&'a str>,
        variables: &mut Vec<(&'a str, usize, Meaning<'a>)>,
    ) -> Lowering<'a, Pattern<&'a str>> {
        Ok(match pattern {
            Pattern::Var(name) => {
                let place = self.note(name);
                if name != "$_" && variables.iter().any(|it| it.0 == name) {
                    return Err(self.error(format!("a pattern has \"{name}\" twice"), place));
                }
                let new_name = self.declare(name, 0);
                variables.extend(self.scope.pop());
                Pattern::Var(new_name)
            }
            Pattern::Arr(parts) => Pattern::Arr(
                parts
                    .into_iter()
                    .map(|it| self.pattern_part(it, variables))
                    .collect::<Result<_, _>>()?,
            ),
            Pattern::Obj(members) => {
                let member = |(key, part)| {
                    let key = self.key(key)?;
                    Ok((self.builder.value_term(key), self.pattern_part(part, variables)?))
                };
                Pattern::Obj(members.into_iter().map(member).collect::<Result<_, _>>()?)
            }
        })
    }

    /// As in jq, `break` raises its label as an error, so a `try` on the way catches it.
    fn label(&mut self, name: &'a str, body: Term<'a>) -> Lowering<'a> {
        let (place, new_name) = (self.note(name), self.declare(name, LABEL));
        let Some(One(label)) = self.part(name, LABEL) else {
            unreachable!("it has just been declared")
        };
        let is_it = Formula::Compare(jaq_core::ops::Cmp::Eq, [Formula::Input, label].into());
        let handler = Formula::If(
            [is_it, Formula::Empty, Formula::Call(RAISE, [Formula::Input].into(), place)].into(),
        );

        let new_label =
            self.apply(Function::Many(1, function::new_label), vec![Lowered::INPUT], place);
        let body = self.lower(body).map(|body| self.builder.attempt(body, One(handler)))?;
        Ok(self.builder.bind(new_label, Pattern::Var(new_name), body))
    }

    fn fold(
        &mut self,
        name: &'a str,
        source: Term<'a>,
        pattern: Pattern<&'a str>,
        steps: Vec<Term<'a>>,
    ) -> Lowering<'a> {
        let (place, most) = (self.note(name), if name == "reduce" { 2 } else { 3 });
        if !(2..=most).contains(&steps.len()) {
            return Err(
                self.error(format!("\"{name}\" cannot have {} arguments", steps.len()), place)
            );
        }
        let (source, mut steps) = (self.lower(source)?, steps.into_iter());
        let (start, pattern) =
            (self.lower_or(steps.next(), Formula::Input)?, self.pattern(pattern)?);
        let (update, extract) = (
            self.lower_or(steps.next(), Formula::Input)?,
            self.lower_or(steps.next(), Formula::Input)?,
        );

        let ((_, state), builder) = (self.builder.new_variable(), &mut self.builder);
        let step = builder.native("step", [Lowered::Term(Term::Var(state)), update]);
        let step = builder.pipe(step, extract);
        let step = builder.bind(Lowered::INPUT, pattern, step);
        let mut steps = builder.pipe(source, step);
        if name == "reduce" {
            steps = builder.native("finish", [Lowered::Term(Term::Var(state)), steps]);
        }
        let start = builder.native("state", [start]);
        Ok(builder.bind(start, Pattern::Var(state), steps))
    }

    /// Lowers a definition, and adds it to the scope.
    fn define(&mut self, Def { name, mut args, mut body }: Def<'a>) -> Lowering<'a, Def<'a>> {
        // In jq, the parameter `$name` is also the filter `name`.
        if args
            .iter()
            .filter_map(|it| it.strip_prefix('$'))
            .any(|it| syntax::count_calls(&mut body, it) > 0)
        {
            for parameter in args.iter_mut().rev().filter(|it| it.starts_with('$')) {
                let variable =
                    BinaryOp::Pipe(Some(Pattern::Var(replace(parameter, &parameter[1..]))));
                body =
                    Term::BinOp(Term::Call(*parameter, Vec::new()).into(), variable, body.into());
            }
        }

        // A filter that is passed on holds the one before it. A loop of tail calls would make a chain of
        // them that nothing bounds, and jaq frees such a chain by recursion.
        let (new_name, own) = (self.builder.new_function_name(), self.scope.len());
        let keeps_caller = args.iter().any(|it| !it.starts_with('$'));
        self.scope.push((name, args.len(), Meaning::Definition { name: new_name, keeps_caller }));

        for parameter in &mut args {
            *parameter = match parameter.starts_with('$') {
                true => self.declare(parameter, 0),
                false => {
                    let name = self.builder.new_function_name();
                    self.scope.push((
                        parameter,
                        0,
                        Meaning::Definition { name, keeps_caller: false },
                    ));
                    name
                }
            };
        }
        let body = self.lower(body)?;
        self.scope.truncate(own + 1);
        Ok(Def { name: new_name, args, body: self.builder.term(body) })
    }

    fn call(&mut self, name: &'a str, arguments: Vec<Term<'a>>) -> Lowering<'a> {
        let (place, arity) = (self.note(name), arguments.len());
        let mut arguments =
            arguments.into_iter().map(|it| self.lower(it)).collect::<Result<Vec<_>, _>>()?;

        Ok(match (name, arity, self.find(name, arity).cloned()) {
            ("null", 0, _) => Lowered::constant(Value::Null),
            ("true" | "false", 0, _) => Lowered::constant(name == "true"),
            (_, _, Some(Meaning::Part(argument))) => argument,
            (_, _, Some(Meaning::Definition { name, keeps_caller })) => {
                let call = Term::Call(
                    name,
                    arguments.into_iter().map(|it| self.builder.term(it)).collect(),
                );
                Lowered::Term(if keeps_caller {
                    Term::BinOp(call.into(), BinaryOp::Pipe(None), Term::Id.into())
                } else {
                    call
                })
            }
            // The prelude's helpers trust their arguments.
            _ if name.starts_with('_') && offset_in(self.source, name).is_some() => {
                return Err(self.unknown(name, arity, place));
            }
            ("empty", 0, _) => One(Formula::Empty),
            ("builtins", 0, _) => Lowered::constant(self.builtins()),
            ("getpath", 1, _) => match arguments.remove(0) {
                One(path) => One(Formula::GetPath(path.into())),
                paths => {
                    self.builder.with_leaf(paths, |_, path| One(Formula::GetPath(path.into())))
                }
            },
            ("_keys", 1, _) => self.sort_keys(arguments.remove(0)),
            _ if natives::NAMED.contains(&(name, arity)) => self.builder.native(name, arguments),
            _ => {
                self.compile_pattern(name, &arguments, place)?;
                let Some(function) = function::find(name, arity) else {
                    return self.expand(name, arguments, place);
                };
                if !matches!(function, Function::OfArguments(_)) {
                    arguments.insert(0, Lowered::INPUT);
                }
                self.apply(function, arguments, place)
            }
        })
    }

    /// jq sorts by the array of a key's outputs. If there is always one, the array can be left out.
    fn sort_keys(&mut self, mut key: Lowered<'a>) -> Lowered<'a> {
        let is_always_one =
            if let One(formula) = &mut key { !formula.may_be_empty() } else { false };
        if !is_always_one {
            key = self.builder.array(key);
        }
        let keys =
            self.builder.pipe(Many(Formula::Each { is_optional: false, place: self.place }), key);
        self.builder.array(keys)
    }

    /// Compiles a regular expression that the program spells out, so that a wrong one is refused now.
    fn compile_pattern(
        &mut self,
        name: &str,
        arguments: &[Lowered],
        place: Place,
    ) -> Lowering<'a, ()> {
        let flags =
            WITH_PATTERN.iter().find(|it| it.0 == name && (name, arguments.len()) != ("split", 1));
        let pattern = arguments.first().and_then(Lowered::as_constant).and_then(Value::string);
        let flags = flags
            .and_then(|it| arguments.get(it.1).map_or(Some(&Value::Null), Lowered::as_constant));
        let Some((pattern, flags)) = pattern.zip(flags) else { return Ok(()) };

        let flags = Flags::parse(flags).map_err(|_| {
            self.error(format!("{flags} are not flags of a regular expression"), place)
        })?;
        self.regexes
            .get_or_add(&pattern, flags.syntax)
            .map(drop)
            .map_err(|error| self.error(error, place))
    }

    /// Lowers the body of a function of the prelude, in a scope that has only its parameters.
    fn expand(&mut self, name: &str, arguments: Vec<Lowered<'a>>, place: Place) -> Lowering<'a> {
        let found =
            self.prelude.iter().find(|it| it.name == name && it.args.len() == arguments.len());
        let unknown = || self.unknown(name, arguments.len(), place);
        let Def { args: parameters, mut body, .. } = found.cloned().ok_or_else(unknown)?;

        let (outer, after) = (take(&mut self.scope), replace(&mut self.place, place));
        let (mut bindings, mut definitions) = (Vec::new(), Vec::new());
        for (parameter, argument) in parameters.into_iter().zip(arguments) {
            if parameter.starts_with('$') && !argument.is_leaf() {
                bindings.push((argument, self.declare(parameter, 0)));
            } else if !argument.is_leaf() && syntax::count_calls(&mut body, parameter) > 1 {
                let name = self.builder.new_function_name();
                definitions.push(Def { name, args: Vec::new(), body: self.builder.term(argument) });
                self.scope.push((parameter, 0, Meaning::Definition { name, keeps_caller: false }));
            } else {
                self.scope.push((parameter, 0, Meaning::Part(argument)));
            }
        }

        let mut body = self.lower(body)?;
        (self.scope, self.place) = (outer, after);
        if !definitions.is_empty() {
            body = Lowered::Term(Term::Def(definitions, self.builder.term(body).into()));
        }
        Ok(bindings.into_iter().rfold(body, |body, (source, name)| {
            self.builder.bind(source, Pattern::Var(name), body)
        }))
    }

    fn builtins(&self) -> Value {
        let functions = function::all().map(|(name, function)| (name, function.arity()));
        let prelude = self.prelude.iter().map(|it| (it.name, it.args.len()));
        let all = functions.chain(prelude).chain(natives::NAMED).chain([
            ("empty", 0),
            ("builtins", 0),
            ("getpath", 1),
        ]);
        let names = all
            .filter(|it| !it.0.starts_with(['_', '@']))
            .map(|(name, arity)| format!("{name}/{arity}"));
        List::from(Vec::from_iter(names.map(|name| Value::from(&*name)))).into()
    }
}

const RAISE: Function = Function::One(|error| Err(Signal::Error(error)));

fn shape(names: &[&str]) -> Shape {
    Shape::of(names).expect("nothing stops a compilation")
}
