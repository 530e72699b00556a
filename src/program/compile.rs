//! Compiles the text of a program.

use jaq_core::load::{Arena, File, Loader};
use jaq_core::native::{Fun, v};
use jaq_core::{Compiler, Exn, Filter, Native};

use super::code::{Code, Jaq};
use super::error::{CompileError, TextPosition};
use super::lower::Lowerer;
use super::lowered::count_returns;
use super::natives;
use super::reads::Reads;
use super::syntax::{self, Def, Term};
use crate::json::Pointer;

/// jaq accepts a syntax tree only as a definition, so the program is defined under this name.
const MAIN: &str = "main";

pub struct Program {
    pub source: Box<str>,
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
        let (mut term, arena) = (syntax::parse(source)?, Arena::default());
        let mut lowerer = Lowerer::new(source, &arena);
        let lowered = lowerer.lower(term.clone())?;
        let mut body = lowerer.builder.term(lowered);
        count_returns(&mut body, true);
        let Lowerer { builder, free, regexes, .. } = lowerer;

        let natives = natives::all(builder.formulas.iter().map(|it| it.1).max().unwrap_or(0));
        let count = natives.len();
        let filter = link(vec![body], natives, free.values().map(|it| it.1), &arena);
        let code =
            Code { halting: halting(&filter, count), filter, formulas: builder.formulas, regexes };

        let mut reads = Reads::default();
        reads.add_input(&mut term);
        let variables = free.into_keys().map(|name| {
            let (mut reads, place) = (Reads::default(), TextPosition::new(source, name));
            reads.add_variable(name, &mut term);
            ProgramVariable { name: name[1..].into(), place, reads }
        });
        Ok(Self { source: source.into(), code, reads, variables: variables.collect() })
    }

    /// Makes a program that finds the same value in an object as `pointer` does.
    pub fn following(pointer: &Pointer) -> Result<Self, CompileError> {
        let steps = pointer.steps().enumerate().map(|(depth, step)| {
            let key = format!(".[{}]?", serde_json::Value::from(step));
            let index = step.parse::<u32>().ok().filter(|it| depth > 0 && it.to_string() == step);
            let Some(index) = index else { return key };
            format!(r#"if type == "array" then .[{index}] else {key} end"#)
        });
        Self::compile(steps.reduce(|all, step| format!("{all} | {step}")).as_deref().unwrap_or("."))
    }
}

/// Compiles each of the `bodies`. The last one is the program.
fn link<'a>(
    bodies: Vec<Term<'a>>,
    natives: Vec<Fun<Jaq>>,
    variables: impl Iterator<Item = &'a str>,
    arena: &'a Arena,
) -> Filter<Jaq> {
    let definitions = bodies.into_iter().map(|body| Def { name: MAIN, args: Vec::new(), body });
    let modules = Loader::new(definitions).load(arena, File { code: MAIN, path: () });
    let natives: Vec<(&'a str, _, _)> = natives;
    let compiler = Compiler::default().with_funs(natives).with_global_vars(variables);
    compiler.compile(modules.expect("a name is a program")).expect("lowering has found every name")
}

/// Makes a program that has a term for each of those in `filter`, and as many `natives`. All of them halt.
fn halting(filter: &Filter<Jaq>, natives: usize) -> Filter<Jaq> {
    let halt = || {
        let native = Native::<Jaq>::new(|_| Box::new(std::iter::once(Err(Exn::halt(0)))));
        ("!halt", v(0), native.with_paths(|_| Box::new(std::iter::once(Err(Exn::halt(0))))))
    };
    let arena = Arena::default();
    let sized = |power: u32| {
        let bodies = vec![Term::Call("!halt", Vec::new()); 1 << power];
        link(
            bodies,
            std::iter::repeat_with(halt).take(natives).collect(),
            std::iter::empty(),
            &arena,
        )
    };
    // A program's entry is its last term.
    (0..).map(sized).find(|it| it.id > filter.id).expect("the sizes have no end")
}
