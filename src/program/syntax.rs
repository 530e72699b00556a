//! Parses a program as jq does. jaq's parser gives some operators another precedence, and lacks a few
//! forms, so it gets other tokens in their place.

use std::mem::take;

use jaq_core::load::lex::{StrPart, Tok};
use jaq_core::load::parse::{self, BinaryOp, Pattern};
use jaq_core::load::{Lexer, Parser, lex};
use jaq_core::ops::Math;
use jaq_core::path::Part;

use super::error::{CompileError, offset_in};

pub type Term<'a> = parse::Term<&'a str>;
pub type Def<'a> = parse::Def<&'a str>;
type Token<'a> = lex::Token<&'a str>;

/// Programs are parsed and compiled by recursion, on the stack of nginx's master.
pub const MAX_NESTING: usize = 500;

const ASSIGNMENTS: [(&str, BinaryOp<&str>); 8] = [
    ("!=", BinaryOp::Assign),
    ("!|=", BinaryOp::Update),
    ("!//=", BinaryOp::UpdateAlt),
    ("!+=", BinaryOp::UpdateMath(Math::Add)),
    ("!-=", BinaryOp::UpdateMath(Math::Sub)),
    ("!*=", BinaryOp::UpdateMath(Math::Mul)),
    ("!/=", BinaryOp::UpdateMath(Math::Div)),
    ("!%=", BinaryOp::UpdateMath(Math::Rem)),
];

pub fn parse(source: &str) -> Result<Term<'_>, CompileError> {
    let error = |expected, at| CompileError::new(format!("expected {expected}"), source, at);
    let mut depth = 0usize;
    for (at, bracket) in source.match_indices(['(', '[', '{', ')', ']', '}']) {
        depth = if "([{".contains(bracket) { depth + 1 } else { depth.saturating_sub(1) };
        if depth > MAX_NESTING {
            return Err(error("fewer levels of brackets", &source[at..]));
        }
    }

    let lex = || Lexer::new(source).lex().map_err(|all| error(all[0].0.as_str(), all[0].1));
    let parse = |tokens: &[_]| {
        let term = Parser::new(tokens).parse(Parser::term);
        term.map_err(|all| (all[0].0.as_str(), Token::opt_as_str(all[0].1, source)))
    };
    let tokens = replace_tokens(source, lex()?).map_err(|(expected, at)| error(expected, at))?;
    match parse(&tokens) {
        Ok(mut term) => {
            restore_operators(&mut term);
            Ok(term)
        }
        Err((expected, at)) if offset_in(source, at).is_some() => Err(error(expected, at)),
        // A token that was put in has no place, so the program's own tokens show where the fault is.
        Err(fault) => {
            Err(parse(&lex()?).err().or(Some(fault)).map(|it| error(it.0, it.1)).expect("a fault"))
        }
    }
}

fn symbol(text: &str) -> Token<'_> {
    lex::Token(text, Tok::Sym)
}

/// Fails with what was expected, and where.
fn replace_tokens<'a>(
    source: &'a str,
    tokens: Vec<Token<'a>>,
) -> Result<Vec<Token<'a>>, (&'static str, &'a str)> {
    let mut out = Vec::<Token>::new();
    // For each open `reduce` or `foreach`, this has where its source begins. An open `if` has `None`.
    let (mut open, mut is_in_assignment) = (Vec::new(), false);
    let mut tokens = tokens.into_iter().peekable();

    while let Some(lex::Token(text, mut kind)) = tokens.next() {
        let previous = out.last().map_or("", |it| it.0);
        match &mut kind {
            Tok::Block(inner) if previous == "as" => {
                *inner = replace_tokens(source, split_bindings(take(inner)))?
            }
            Tok::Block(inner) => *inner = replace_tokens(source, take(inner))?,
            Tok::Str(parts) => {
                for part in parts {
                    if let StrPart::Term(lex::Token(_, Tok::Block(inner))) = part {
                        *inner = replace_tokens(source, take(inner))?;
                    }
                }
            }
            _ => {}
        }

        let is_key = tokens.peek().is_some_and(|it| it.0 == ":");
        let assignment = ASSIGNMENTS.iter().find(|it| it.0[1..] == *text);
        is_in_assignment &=
            !["|", ",", "//", ";", ":", "if", "then", "elif", "else"].contains(&text);
        match (text, assignment) {
            // In jq, `//` binds more loosely than an assignment. jaq has it the other way round, so the
            // two change places, and a name in between says which assignment it is.
            (_, Some(_)) if is_in_assignment => {
                return Err(("parentheses around one assignment", text));
            }
            (_, Some((name, _))) => {
                is_in_assignment = true;
                out.extend([symbol("//"), lex::Token(*name, Tok::Word), symbol("//")]);
            }
            ("//", _) => out.push(symbol("=")),
            // In jq, `%` binds no more tightly than `*`.
            ("%", _) => out.extend([symbol("*"), lex::Token("!%", Tok::Word), symbol("*")]),
            ("?", _) if previous == "?" => return Err(("parentheses before a second \"?\"", text)),
            _ => {
                let start = offset_in(source, text).unwrap_or(0);
                match text {
                    "if" | "reduce" | "foreach" if !is_key => {
                        open.push((text != "if").then_some(out.len() + 1))
                    }
                    "end" if !is_key && open.last() == Some(&None) => _ = open.pop(),
                    // jaq takes no operators in the source of a loop.
                    "as" if !is_key => {
                        if let Some(&Some(first)) = open.last().filter(|_| previous != ",") {
                            open.pop();
                            let inner = out.drain(first..).chain([symbol(")")]).collect();
                            out.push(lex::Token("(", Tok::Block(inner)));
                        }
                    }
                    // jq takes a number that begins with its dot.
                    _ if matches!(kind, Tok::Num)
                        && previous == "."
                        && source[..start].ends_with('.') =>
                    {
                        *out.last_mut().expect("the dot") =
                            lex::Token(&source[start - 1..start + text.len()], kind);
                        continue;
                    }
                    _ => {}
                }
                out.push(lex::Token(text, kind));
            }
        }
    }
    Ok(out)
}

/// In a pattern, turns `$name: pattern` into `$name, name: pattern`.
fn split_bindings(tokens: Vec<Token>) -> Vec<Token> {
    let mut out = Vec::<Token>::new();
    for lex::Token(text, mut kind) in tokens {
        match (out.last(), &mut kind) {
            (Some(&lex::Token(name, Tok::Var)), _) if text == ":" => {
                out.extend([symbol(","), lex::Token(&name[1..], Tok::Word)]);
            }
            (_, Tok::Block(inner)) if !text.starts_with('(') => {
                *inner = split_bindings(take(inner))
            }
            _ => {}
        }
        out.push(lex::Token(text, kind));
    }
    out
}

/// Undoes in the tree what `replace_tokens` has done to the operators.
fn restore_operators(root: &mut Term) {
    let mut rest = vec![root];
    while let Some(term) = rest.pop() {
        if let Term::BinOp(left, operator, _) = term {
            if let BinaryOp::Assign = operator {
                *operator = BinaryOp::Alt;
            } else if let Term::BinOp(own_left, _, name) = &mut **left {
                let named =
                    |name| ASSIGNMENTS.iter().find(|it| it.0 == name).map(|it| it.1.clone());
                let own = match **name {
                    Term::Call("!%", _) => Some(BinaryOp::Math(Math::Rem)),
                    Term::Call(name, _) => named(name),
                    _ => None,
                };
                if let Some(own) = own {
                    (*operator, *left) = (own, take(own_left));
                }
            }
        }
        rest.extend(children(term));
    }
}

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

/// Counts the calls of `name` that have no arguments.
pub fn count_calls(term: &mut Term, name: &str) -> usize {
    let (mut rest, mut count) = (vec![term], 0);
    while let Some(term) = rest.pop() {
        count += usize::from(
            matches!(term, Term::Call(own, arguments) if *own == name && arguments.is_empty()),
        );
        rest.extend(children(term));
    }
    count
}
