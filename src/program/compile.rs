//! Compiles the text of a program.

use foldhash::HashSet;
use indexmap::IndexSet;
use jaq_core::Compiler;
use jaq_core::compile::Undefined;
use jaq_core::load::lex::Token;
use jaq_core::load::{Arena, File, Lexer, Loader, Parser};
use jaq_json::Val;

use super::builtins::{self, Code};
use super::error::{CompileError, TextPosition};
use super::reads::Reads;
use super::syntax::{self, Def, Function, Term};
use crate::json::Pointer;

/// jaq accepts a syntax tree only as a definition, so the program is defined under this name.
const MAIN: &str = "__program__";

pub struct Program {
    pub(super) code: Code,
    /// The parts of its input that the program can read.
    pub reads: Reads,
    pub variables: Vec<ProgramVariable>,
}

/// A variable that the program uses but does not bind itself.
pub struct ProgramVariable {
    /// The name has no leading `$`.
    pub name: String,
    /// Where the program first uses the variable.
    pub place: TextPosition,
    pub reads: Reads,
}

impl Program {
    pub fn compile(source: &str) -> Result<Self, CompileError> {
        let mut term = parse(source)?;
        let main = Function { name: MAIN, arity: 0, is_open: true };
        if let Some(name) = syntax::find_recursion(&mut term, &mut vec![main]) {
            return Err(CompileError::new(format!("recursive call of \"{name}\""), source, name));
        }

        // The caller must supply the variables that a first attempt finds undefined.
        let (mut free, arena) = (IndexSet::new(), Arena::default());
        let code = link(term.clone(), &free, &arena).or_else(|missed| {
            free.extend(missed.iter().filter(|it| matches!(it.1, Undefined::Var)).map(|it| it.0));
            link(term.clone(), &free, &arena)
        });
        let code = code.map_err(|missed| {
            let problem = match &missed[0] {
                (name, Undefined::Filter(arity)) => format!("unknown function \"{name}/{arity}\""),
                (name, kind) => format!("unknown {} \"{name}\"", kind.as_str()),
            };
            CompileError::new(problem, source, missed[0].0)
        })?;

        let mut reads = Reads::default();
        reads.add_input(&mut term);
        let variables = free.into_iter().map(|name| {
            let (mut reads, place) = (Reads::default(), TextPosition::new(source, name));
            reads.add_variable(name, &mut term);
            ProgramVariable { name: name[1..].into(), place, reads }
        });
        Ok(Self { code, reads, variables: variables.collect() })
    }

    /// Makes a program that finds the same value in an object as `pointer` does.
    pub fn following(pointer: &Pointer) -> Self {
        let steps = pointer.steps().enumerate().map(|(depth, step)| {
            let key = format!(".[{}]?", serde_json::Value::from(step));
            let index = step.parse::<u32>().ok().filter(|it| depth > 0 && it.to_string() == step);
            let Some(index) = index else { return key };
            format!("if isarray then .[{index}] else {key} end")
        });
        let source = steps.reduce(|all, step| format!("{all} | {step}"));
        Self::compile(source.as_deref().unwrap_or(".")).expect("a string of JSON is one of jq")
    }
}

fn parse(source: &str) -> Result<Term<'_>, CompileError> {
    let error = |expected, at| CompileError::new(format!("expected {expected}"), source, at);
    let tokens = Lexer::new(source).lex().map_err(|all| error(all[0].0.as_str(), all[0].1))?;
    let term = Parser::new(&tokens).parse(Parser::term);
    term.map_err(|all| error(all[0].0.as_str(), Token::opt_as_str(all[0].1, source)))
}

/// Compiles `body` with the definitions that it needs, or lists the names that nothing defines.
fn link<'a>(
    mut body: Term<'a>,
    variables: &IndexSet<&'a str>,
    arena: &'a Arena,
) -> Result<Code, Vec<(&'a str, Undefined)>> {
    let mut paths = Vec::new();
    syntax::rewrite(&mut body, &mut paths, arena);
    let path = |keys: Vec<&str>| keys.into_iter().map(|it| Val::utf8_str(it.to_owned())).collect();

    let mut defs: Vec<Def> = builtins::defs();
    defs.push(Def { name: MAIN, args: Vec::new(), body });

    let (mut needed, mut kept) = (HashSet::from_iter([MAIN]), Vec::new());
    for mut def in defs.into_iter().rev() {
        if needed.contains(def.name) {
            syntax::calls(&mut def.body, &mut needed);
            kept.push(def);
        }
    }

    let modules = Loader::new(kept.into_iter().rev()).load(arena, File { code: MAIN, path: () });
    let natives: Vec<(&'a str, _, _)> = builtins::natives();
    let compiler = Compiler::default().with_funs(natives);
    (compiler.with_global_vars(variables.iter().copied()))
        .compile(modules.expect("a name is a program"))
        .map(|filter| Code { filter, paths: paths.into_iter().map(path).collect() })
        .map_err(|files| files.into_iter().flat_map(|(_, missed)| missed).collect())
}
