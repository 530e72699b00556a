//! Programs and pointers, as a location uses them.

use std::rc::Rc;

use crate::json::Picks;
use crate::program::Program;
use crate::request::Slot;

/// A program, and where the values of its variables come from.
#[derive(Clone)]
pub struct Call {
    /// The name of the program in the error log.
    pub name: String,
    pub program: Rc<Program>,
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Argument {
    Slot(Slot),
    /// `$result`, or `$results` in the program of an answer.
    Result,
}

/// The `fanout_set` directives of one source, each with the number of its variable.
#[derive(Default)]
pub struct Setters {
    pub picks: Picks,
    /// The programs run after the pointers, in the order of their directives.
    pub calls: Vec<(usize, Call)>,
}

impl Call {
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        (self.arguments.iter())
            .filter_map(|it| if let Argument::Slot(slot) = it { Some(*slot) } else { None })
    }

    pub fn named_arguments(&self) -> impl Iterator<Item = (&str, Argument)> {
        self.program.variables.iter().map(|it| &*it.name).zip(self.arguments.iter().copied())
    }

    pub fn reads_result(&self) -> bool {
        self.arguments.contains(&Argument::Result)
    }

    /// Whether a program that runs on a task's response looks at its body.
    pub fn reads_body(&self) -> bool {
        let mut variables = self.arguments.iter().zip(&self.program.variables);
        self.program.reads.anything()
            || variables.any(|(argument, it)| *argument == Argument::Result && it.reads.key("body"))
    }
}

impl Setters {
    pub fn is_empty(&self) -> bool {
        self.picks.is_empty() && self.calls.is_empty()
    }
}
