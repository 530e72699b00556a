//! Finds which parts of a value a program can read, so that the others need not be parsed.

use jaq_core::load::parse::BinaryOp::{Assign, Pipe, Update, UpdateAlt, UpdateMath};
use jaq_core::path::{Part, Path};

use super::syntax::{Term, children, literal};

/// This may include parts that are never read, but it never misses one that is.
#[derive(Debug, Default)]
pub struct Reads {
    is_whole: bool,
    keys: Vec<String>,
}

impl Reads {
    pub fn anything(&self) -> bool {
        self.is_whole || !self.keys.is_empty()
    }

    pub fn key(&self, key: &str) -> bool {
        self.is_whole || self.keys.iter().any(|own| own == key)
    }

    /// Returns the keys that the program names. It may read others too.
    pub fn named_keys(&self) -> &[String] {
        &self.keys
    }

    pub(super) fn add_input(&mut self, term: &mut Term) {
        let same_input = match term {
            Term::Path(start, path) if matches!(**start, Term::Id) => {
                self.add(first_key(path));
                children(term).split_off(1)
            }
            Term::Call("null" | "true" | "false" | "empty", args) if args.is_empty() => Vec::new(),
            Term::BinOp(left, Pipe(None), _) | Term::TryCatch(left, _) => vec![&mut **left],
            Term::BinOp(left, Pipe(Some(_)), right) => vec![&mut **left, right],
            Term::Fold(_, source, _, steps) => {
                [&mut **source].into_iter().chain(steps.first_mut()).collect()
            }
            Term::Obj(members) => {
                for (key, _) in members.iter().filter(|(_, value)| value.is_none()) {
                    if !matches!(key, Term::Var(_)) {
                        self.add(literal(key));
                    }
                }
                children(term)
            }

            // These hand their input on, or to code that is not in the tree.
            Term::Id | Term::Recurse | Term::Call(..) | Term::BinOp(_, Update, _) => {
                return self.add(None);
            }
            Term::Def(_, rest) | Term::BinOp(_, Assign | UpdateAlt | UpdateMath(_), rest) => {
                self.add(None);
                vec![&mut **rest]
            }
            Term::IfThenElse(_, None) => {
                self.add(None);
                children(term)
            }
            _ => children(term),
        };
        same_input.into_iter().for_each(|child| self.add_input(child));
    }

    /// Adds what `term` reads of the variable `name`, which includes the `$`.
    pub(super) fn add_variable(&mut self, name: &str, term: &mut Term) {
        let is_it = |term: &Term| matches!(term, Term::Var(own) if *own == name);
        let rest = match term {
            Term::Path(start, path) if is_it(start) => {
                self.add(first_key(path));
                children(term).split_off(1)
            }
            _ if is_it(term) => return self.add(None),
            _ => children(term),
        };
        rest.into_iter().for_each(|child| self.add_variable(name, child));
    }

    /// Adds one key, or the whole value if `key` is `None`.
    fn add(&mut self, key: Option<&str>) {
        match key {
            Some(key) => self.keys.push(key.into()),
            None => self.is_whole = true,
        }
    }
}

fn first_key<'a>(path: &Path<Term<'a>>) -> Option<&'a str> {
    if let (Part::Index(key), _) = path.0.first()? { literal(key) } else { None }
}
