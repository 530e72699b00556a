//! The parts of a lowered program, and how they are put together. A part stays a formula for as long
//! as it can, and becomes a term for jaq only where a generator or a definition needs that.

use std::mem::take;

use jaq_core::load::Arena;
use jaq_core::load::parse::{BinaryOp, Pattern};

use super::formula::{Formula, Place};
use super::syntax::{self, Term};
use super::value::{List, Value};

/// The name of each definition begins with this.
const DEFINED: &str = "!!";

#[derive(Clone)]
pub enum Lowered<'a> {
    /// This has one output or none.
    One(Formula),
    /// This can be computed only within a `Formula::Array`.
    Many(Formula),
    Term(Term<'a>),
}

use Lowered::{Many, One};

impl Lowered<'_> {
    pub const INPUT: Self = One(Formula::Input);

    pub fn constant(value: impl Into<Value>) -> Self {
        One(Formula::Constant(value.into()))
    }

    pub fn as_constant(&self) -> Option<&Value> {
        if let One(Formula::Constant(value)) = self { Some(value) } else { None }
    }

    /// Whether it does not depend on its input, and takes no work.
    pub fn is_leaf(&self) -> bool {
        matches!(self, One(Formula::Constant(_) | Formula::Variable(_)))
    }
}

pub struct Builder<'a> {
    arena: &'a Arena,
    /// Until a formula is added to `formulas`, its variables are positions in this list.
    variables: Vec<&'a str>,
    functions: usize,
    pub formulas: Vec<(Formula, usize)>,
}

impl<'a> Builder<'a> {
    pub fn new(arena: &'a Arena) -> Self {
        Self { arena, variables: Vec::new(), functions: 0, formulas: Vec::new() }
    }

    /// Returns a variable that no other has the name of, and that name.
    pub fn new_variable(&mut self) -> (Formula, &'a str) {
        let name = self.arena.alloc(format!("$!{}", self.variables.len()));
        self.variables.push(name);
        (Formula::Variable(self.variables.len() - 1), name)
    }

    pub fn new_function_name(&mut self) -> &'a str {
        self.functions += 1;
        self.arena.alloc(format!("{DEFINED}{}", self.functions))
    }

    fn number(&self, number: usize) -> Term<'a> {
        Term::Num(self.arena.alloc(number.to_string()))
    }

    pub fn term(&mut self, lowered: Lowered<'a>) -> Term<'a> {
        match lowered {
            Lowered::Term(term) => term,
            One(formula) => self.call_formula(formula),
            Many(Formula::Each { is_optional, place }) => {
                Term::Call("!each", vec![self.number(place), self.number(is_optional.into())])
            }
            Many(Formula::Pipe(parts)) => {
                let [left, right] = parts.map(|part| self.term(classify(part)));
                Term::BinOp(left.into(), BinaryOp::Pipe(None), right.into())
            }
            Many(Formula::Comma(parts)) => {
                comma(parts.into_iter().map(|it| self.term(classify(it))).collect())
            }
            Many(_) => unreachable!("no other formula has many outputs"),
        }
    }

    /// Works like `term`, for a part whose path is never asked for.
    pub fn value_term(&mut self, lowered: Lowered<'a>) -> Term<'a> {
        match lowered {
            One(Formula::Variable(number)) => Term::Var(self.variables[number]),
            _ => self.term(lowered),
        }
    }

    fn call_formula(&mut self, mut formula: Formula) -> Term<'a> {
        if let Formula::Input = formula {
            return Term::Id;
        }
        let (mut used, mut rest) = (Vec::new(), vec![&mut formula]);
        while let Some(part) = rest.pop() {
            if let Formula::Variable(number) = part {
                if !used.contains(number) {
                    used.push(*number);
                }
                *number = used.iter().position(|it| it == number).expect("it has been added");
            }
            rest.extend(part.parts());
        }

        let variables = used.iter().rev().map(|&number| Term::Var(self.variables[number]));
        let arguments = variables.chain([self.number(self.formulas.len())]).collect();
        self.formulas.push((formula, used.len()));
        Term::Call("!formula", arguments)
    }

    pub fn native(
        &mut self,
        name: &str,
        arguments: impl IntoIterator<Item = Lowered<'a>>,
    ) -> Lowered<'a> {
        let arguments = arguments.into_iter().map(|it| self.term(it)).collect();
        Lowered::Term(Term::Call(self.arena.alloc(format!("!{name}")), arguments))
    }

    pub fn pipe(&mut self, left: Lowered<'a>, right: Lowered<'a>) -> Lowered<'a> {
        match (left, right) {
            (One(Formula::Input), other) | (other, One(Formula::Input)) => other,
            (One(left), One(right)) => One(Formula::Pipe([left, right].into())),
            (One(left) | Many(left), One(right) | Many(right)) => {
                Many(Formula::Pipe([left, right].into()))
            }
            (left, right) => Lowered::Term(Term::BinOp(
                self.term(left).into(),
                BinaryOp::Pipe(None),
                self.term(right).into(),
            )),
        }
    }

    pub fn comma(&mut self, parts: Vec<Lowered<'a>>) -> Lowered<'a> {
        if parts.iter().any(|part| matches!(part, Lowered::Term(_))) {
            return Lowered::Term(comma(parts.into_iter().map(|part| self.term(part)).collect()));
        }
        Many(Formula::Comma(parts.into_iter().map(formula).collect()))
    }

    /// Makes `source as pattern | body`.
    pub fn bind(
        &mut self,
        source: Lowered<'a>,
        pattern: Pattern<&'a str>,
        body: Lowered<'a>,
    ) -> Lowered<'a> {
        let (source, body) = (self.value_term(source), self.term(body));
        Lowered::Term(Term::BinOp(source.into(), BinaryOp::Pipe(Some(pattern)), body.into()))
    }

    pub fn array(&mut self, elements: Lowered<'a>) -> Lowered<'a> {
        let (One(mut elements) | Many(mut elements)) = elements else {
            return self.native("collect", [elements]);
        };
        let constants = match &mut elements {
            Formula::Comma(parts) => constants(parts),
            one => constants(std::slice::from_ref(one)),
        };
        constants
            .map_or(One(Formula::Array(elements.into())), |it| Lowered::constant(List::from(it)))
    }

    pub fn branch(&mut self, parts: [Lowered<'a>; 3]) -> Lowered<'a> {
        match parts {
            [One(Formula::Constant(condition)), then, otherwise] => {
                if condition.is_true() {
                    then
                } else {
                    otherwise
                }
            }
            [One(condition), One(then), One(otherwise)] => {
                One(Formula::If([condition, then, otherwise].into()))
            }
            [condition, then, otherwise] => {
                let branch = (self.value_term(condition), self.term(then));
                Lowered::Term(Term::IfThenElse(vec![branch], Some(self.term(otherwise).into())))
            }
        }
    }

    pub fn alternative(&mut self, left: Lowered<'a>, right: Lowered<'a>) -> Lowered<'a> {
        match [left, right] {
            [One(left), One(right)] => One(Formula::Alternative([left, right].into())),
            both => self.native("alternative", both),
        }
    }

    pub fn attempt(&mut self, body: Lowered<'a>, handler: Lowered<'a>) -> Lowered<'a> {
        match [body, handler] {
            [One(body), One(handler)] => One(Formula::Try([body, handler].into())),
            both => self.native("try", both),
        }
    }

    pub fn index(
        &mut self,
        value: Lowered<'a>,
        key: Lowered<'a>,
        is_optional: bool,
        place: Place,
    ) -> Lowered<'a> {
        let index =
            |value, key| One(Formula::Index { operands: [value, key].into(), is_optional, place });
        match (value, key) {
            (One(value), One(key)) => index(value, key),
            (value, key) => {
                self.with_leaf(key, |this, key| this.pipe(value, index(Formula::Input, key)))
            }
        }
    }

    /// Makes a body that gets each output of `source` as a constant or a variable.
    pub fn with_leaf(
        &mut self,
        source: Lowered<'a>,
        body: impl FnOnce(&mut Self, Formula) -> Lowered<'a>,
    ) -> Lowered<'a> {
        if source.is_leaf() {
            return body(self, formula(source));
        }
        let (variable, name) = self.new_variable();
        let body = body(self, variable);
        self.bind(source, Pattern::Var(name), body)
    }

    /// Makes a formula of `operands`, which are given in the order in which jq computes them. If some
    /// are generators, the formula is computed for each combination of their outputs.
    pub fn apply(
        &mut self,
        mut operands: Vec<Lowered<'a>>,
        make: impl FnOnce(Vec<Formula>) -> Formula,
    ) -> Lowered<'a> {
        let Some(last) = operands.iter().rposition(|it| !matches!(it, One(_))) else {
            return One(make(operands.into_iter().map(formula).collect()));
        };

        // A variable would share the operand, so the last one is piped in and can be changed in place.
        let mut source = Lowered::INPUT;
        if last + 1 == operands.len() {
            source = std::mem::replace(&mut operands[last], Lowered::INPUT);
            source = self.native("computed", [source]);
        }
        let mut bound = Vec::new();
        for operand in operands[..=last]
            .iter_mut()
            .take(last + usize::from(!matches!(source, Lowered::Term(_))))
        {
            if !operand.is_leaf() {
                let (variable, name) = self.new_variable();
                bound.push((std::mem::replace(operand, One(variable)), name));
            }
        }

        let body = self.pipe(source, One(make(operands.into_iter().map(formula).collect())));
        bound
            .into_iter()
            .rfold(body, |body, (source, name)| self.bind(source, Pattern::Var(name), body))
    }

    /// Works like `apply`, for operands that jq computes from the last to the first.
    pub fn apply_backwards(
        &mut self,
        mut operands: Vec<Lowered<'a>>,
        make: impl FnOnce(Vec<Formula>) -> Formula,
    ) -> Lowered<'a> {
        operands.reverse();
        self.apply(operands, |operands| make(operands.into_iter().rev().collect()))
    }
}

/// Puts `!nested` around each call of a definition that is not a tail call. jaq counts no work when a
/// call returns, so a run could otherwise not pause on its way out of a deep recursion.
pub fn count_returns(term: &mut Term, is_tail: bool) {
    match term {
        Term::Def(definitions, rest) => {
            definitions.iter_mut().for_each(|it| count_returns(&mut it.body, true));
            count_returns(rest, is_tail);
        }
        Term::BinOp(left, _, right) => {
            count_returns(left, false);
            count_returns(right, is_tail);
        }
        Term::IfThenElse(branches, otherwise) => {
            for (condition, then) in branches {
                count_returns(condition, false);
                count_returns(then, is_tail);
            }
            otherwise.iter_mut().for_each(|it| count_returns(it, is_tail));
        }
        _ => syntax::children(term).into_iter().for_each(|it| count_returns(it, false)),
    }
    if !is_tail && matches!(term, Term::Call(name, _) if name.starts_with(DEFINED)) {
        *term = Term::Call("!nested", vec![take(term)]);
    }
}

fn formula(lowered: Lowered) -> Formula {
    let (One(formula) | Many(formula)) = lowered else { unreachable!("it is not a term") };
    formula
}

fn classify<'a>(mut formula: Formula) -> Lowered<'a> {
    fn has_many(formula: &mut Formula) -> bool {
        match formula {
            Formula::Pipe(parts) => parts.iter_mut().any(has_many),
            _ => matches!(formula, Formula::Each { .. } | Formula::Comma(_)),
        }
    }
    if has_many(&mut formula) { Many(formula) } else { One(formula) }
}

/// Returns the values of `parts`, if all of them are constants.
pub fn constants(parts: &[Formula]) -> Option<Vec<Value>> {
    parts
        .iter()
        .map(|it| if let Formula::Constant(value) = it { Some(value.clone()) } else { None })
        .collect()
}

/// Joins terms in a balanced tree, so that no output passes through many levels.
fn comma(mut terms: Vec<Term>) -> Term {
    if let [only] = &mut terms[..] {
        return take(only);
    }
    let second = terms.split_off(terms.len() / 2);
    Term::BinOp(comma(terms).into(), BinaryOp::Comma, comma(second).into())
}
