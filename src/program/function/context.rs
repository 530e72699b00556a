//! What the functions of one run share.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::program::regex::{PatternError, Regex, SyntaxOptions};
use crate::program::value::{Outcome, Shape, Signal, Value};

/// A run keeps this many of the regular expressions that it has compiled.
const RECENT: usize = 16;

/// A line of the log has about this many bytes of a value.
const LOGGED: usize = 1000;

/// Compiled regular expressions, each with its pattern and its options.
#[derive(Default)]
pub struct Regexes(Vec<(Box<[u8]>, SyntaxOptions, Rc<Regex>)>);

impl Regexes {
    fn find(&self, pattern: &[u8], options: SyntaxOptions) -> Option<Rc<Regex>> {
        self.0.iter().find(|it| *it.0 == *pattern && it.1 == options).map(|it| it.2.clone())
    }

    pub fn get_or_add(
        &mut self,
        pattern: &[u8],
        options: SyntaxOptions,
    ) -> Result<Rc<Regex>, PatternError> {
        if let Some(regex) = self.find(pattern, options) {
            return Ok(regex);
        }
        let regex = Rc::new(Regex::new(pattern, options)?);
        self.0.push((pattern.into(), options, regex.clone()));
        Ok(regex)
    }
}

pub struct Context<'a> {
    /// These were compiled with the program.
    written: &'a Regexes,
    recent: RefCell<Regexes>,
    /// Writes a line for `debug`, if the log shows those.
    debug: Option<&'a dyn Fn(String)>,
    labels: Cell<usize>,
    /// Why the program has ended its own run.
    pub failure: Cell<Option<String>>,
    /// The latest error that has a known place, with that offset in the program.
    pub last_error: Cell<Option<(Value, usize)>>,
}

impl<'a> Context<'a> {
    pub fn new(written: &'a Regexes, debug: Option<&'a dyn Fn(String)>) -> Self {
        let (recent, labels, failure, last_error) = Default::default();
        Self { written, recent, debug, labels, failure, last_error }
    }

    /// Ends the run in a way that `try` cannot catch.
    pub fn fail(&self, reason: impl ToString) -> Signal {
        self.failure.set(Some(reason.to_string()));
        Signal::Stop
    }

    /// Remembers the place of an error.
    #[cold]
    pub fn locate(&self, signal: Signal, place: usize) -> Signal {
        if let Signal::Error(error) = &signal {
            self.last_error.set(Some((error.clone(), place)));
        }
        signal
    }

    pub fn debug(&self, value: &Value) {
        self.debug.inspect(|write| write(format!("{value:.LOGGED$}")));
    }

    pub fn regex(&self, pattern: &[u8], options: SyntaxOptions) -> Result<Rc<Regex>, PatternError> {
        let mut recent = self.recent.borrow_mut();
        if recent.0.len() > RECENT {
            recent.0.remove(0);
        }
        self.written.find(pattern, options).map_or_else(|| recent.get_or_add(pattern, options), Ok)
    }
}

/// Makes the value of a `label`. It is the one that jq shows to a `try` that catches a `break`.
pub fn new_label(context: &Context, _: &mut [Value]) -> Outcome {
    Ok(Shape::of(&["__jq"])?.object([context.labels.replace(context.labels.get() + 1).into()]))
}
