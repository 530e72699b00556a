//! Runs a program on the worker, in slices, within its limits of time, memory and stack.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use jaq_core::{Ctx, Vars};
use rustix::time::{ClockId, clock_gettime};

use super::code::{Handle, Jaq, RunState, outcome};
use super::compile::Program;
use super::document::Input;
use super::error::{Error, TextPosition};
use super::function::Context;
use super::meter::{self, Fiber, MAX_STACK, Progress, Report};
use super::output::ProgramOutput;
use super::value::{Signal, Unwritten, Value};
use crate::log::{Log, debug};
use crate::memory::{self, Charge, allocator};
use crate::{runtime, slices};

/// A run lets the worker serve others after this long.
const SLICE: Duration = Duration::from_micros(500);

/// The cost of starting a run, in bytes of work.
const START_COST: usize = 2048;

/// A run that has paused counts as at least this much memory. That covers the small blocks which it has
/// taken from the allocator's lists, and the top of its stack.
const LEAST_MEMORY: usize = 64 * 1024;

/// Once a run has taken this many bytes, it takes further blocks from slabs.
const MUCH_MEMORY: isize = 512 * 1024;

/// Once a run has freed this many bytes, its empty slabs go back to the system, since they no longer count.
const MUCH_FREED: isize = 8 << 20;

/// The error log has about this many bytes of a program's error.
const LOGGED: usize = 200;

thread_local! {
    /// The runs that have used up a slice, and have not ended.
    static LONG_RUNS: Cell<usize> = const { Cell::new(0) };
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// The most bytes that the result may have.
    pub output: usize,
    /// The most CPU time that the run may take.
    pub time: Duration,
}

impl Program {
    /// Returns the first output, or `null`. `variables` has a value for each of `self.variables`.
    pub async fn run<T: ProgramOutput>(
        self: &Rc<Self>,
        mut input: Input,
        mut variables: Vec<Input>,
        limits: Limits,
        log: &Log,
    ) -> Result<T, Error> {
        input.narrow(&self.reads);
        variables.iter_mut().zip(&self.variables).for_each(|(value, it)| value.narrow(&it.reads));
        for input in variables.iter().chain([&input]) {
            input.index().await?;
        }

        let (program, log) = (self.clone(), log.debugs.then(|| log.clone()));
        let fiber = Fiber::new(move || program.evaluate(&input, &variables, limits.output, log));
        let fiber = fiber
            .map_err(|it| Error::Overloaded(format!("cannot make a program's stack: {it}")))?;

        let mut run = Cancellable(Some(Run::new(fiber, limits.time)));
        let output = run.0.as_mut().expect("it has just been made").finish().await;
        output.map_err(Error::Failed)
    }

    fn evaluate<T: ProgramOutput>(
        &self,
        input: &Input,
        variables: &[Input],
        limit: usize,
        log: Option<Log>,
    ) -> Result<T, String> {
        let debug = log.map(|log| move |value: String| debug!(log, "program: {value}"));
        let context =
            Context::new(&self.code.regexes, debug.as_ref().map(|it| it as &dyn Fn(String)));
        let state = RunState { code: &self.code, context };

        let first = || {
            let variables = variables.iter().map(Input::value).collect::<Result<Vec<_>, _>>()?;
            let context = Ctx::<Jaq>::new(Handle(&state), Vars::new(variables));
            self.code
                .filter
                .id
                .run((context, input.value()?))
                .next()
                .map_or(Ok(Value::Null), outcome)
        };
        let value = match first() {
            Ok(value) => value,
            Err(Signal::Error(error)) => return Err(self.describe(&error, &state.context)),
            // With no failure, the program has called `halt`, or the run has its own reason.
            Err(_) => state.context.failure.take().map_or(Ok(Value::Null), Err)?,
        };
        T::new(&value, limit)
            .map_err(|_: Unwritten| format!("the value is longer than {limit} bytes"))
    }

    fn describe(&self, error: &Value, context: &Context) -> String {
        let text = match error.string() {
            Some(text) if text.len() <= LOGGED => String::from_utf8_lossy(&text).into_owned(),
            _ => format!("{error:.LOGGED$}"),
        };
        match context.last_error.take().filter(|(last, _)| last.is_same(error)) {
            Some((_, at)) => {
                format!("{text}, at {}", TextPosition::new(&self.source, &self.source[at..]))
            }
            None => text,
        }
    }
}

struct Run<T> {
    fiber: Fiber<Result<T, String>>,
    /// Why the run is being stopped.
    stop: Option<String>,
    /// The bytes that the fiber has taken from the system, and their charge.
    taken: isize,
    charge: Charge,
    uses_slabs: bool,
    time_limit: Duration,
    time_used: Duration,
    long_run: Option<LongRun>,
}

impl<T: 'static> Run<T> {
    fn new(fiber: Fiber<Result<T, String>>, time_limit: Duration) -> Self {
        let (stop, taken, charge, uses_slabs, time_used, long_run) = Default::default();
        Self { fiber, stop, taken, charge, uses_slabs, time_limit, time_used, long_run }
    }

    async fn finish(&mut self) -> Result<T, String> {
        // Many runs may start in one turn of the loop. So while there are long ones, a new run gets
        // only one portion of work in each of the two polls before it must take turns with them.
        let mut short_slices = if LONG_RUNS.get() > 0 { 2 } else { 0 };
        let mut most_taken = self.taken;
        loop {
            let cpu_before = self.long_run.is_some().then(cpu_time);
            if let Some((output, ticks)) =
                self.slice(if short_slices > 0 { Duration::ZERO } else { SLICE })
            {
                if self.uses_slabs {
                    allocator::release_slabs().await;
                    self.uses_slabs = false;
                }
                slices::spend(START_COST + ticks * meter::BYTES_PER_TICK).await;
                return self
                    .stop
                    .take()
                    .map_or(output.unwrap_or_else(|| Err("it panicked".into())), Err);
            }

            self.time_used += cpu_before.map_or(SLICE, |before| cpu_time() - before);
            if self.time_used > self.time_limit {
                let limit = self.time_limit;
                self.stop.get_or_insert_with(|| {
                    format!("it ran longer than fanout_program_timeout ({limit:?})")
                });
            }
            short_slices -= usize::from(short_slices > 0);
            self.long_run.get_or_insert_with(LongRun::new);
            slices::spend(slices::SLICE).await;

            most_taken = most_taken.max(self.taken);
            if most_taken - self.taken > MUCH_FREED {
                allocator::release_slabs().await;
                most_taken = self.taken;
            }
        }
    }

    /// Works for about this long. If the fiber ends, this returns its output and the ticks of this slice.
    fn slice(&mut self, length: Duration) -> Option<(Option<Result<T, String>>, usize)> {
        // The clock is first read after one portion, which is all that most runs need.
        let (mut start, mut portions) = (None, 0);
        loop {
            let before = allocator::taken();
            let mut resume = || self.fiber.resume(self.stop.is_some());
            let progress = if self.uses_slabs { allocator::in_slabs(resume) } else { resume() };
            self.taken += allocator::taken().wrapping_sub(before);
            self.uses_slabs |= self.taken > MUCH_MEMORY;

            match progress {
                Progress::Ended { output, ticks } => {
                    return Some((output, ticks + portions * meter::PORTION));
                }
                Progress::Paused(report) => self.check(report),
            }
            portions += 1;
            if start.get_or_insert_with(Instant::now).elapsed() >= length {
                return None;
            }
        }
    }

    fn check(&mut self, Report { stack, wanted }: Report) {
        let held = LEAST_MEMORY + self.taken.max(0) as usize + stack;
        if self.stop.is_none() && stack > MAX_STACK {
            self.stop = Some(format!("it needs more than {MAX_STACK} bytes of stack"));
        } else if self.stop.is_none() {
            let resized = memory::resize(&mut self.charge, held.saturating_add(wanted));
            self.stop = resized.err().map(|full| format!("it has no room for its values: {full}"));
        }
        if self.stop.is_some() {
            self.charge.set(held);
        }
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Counts a run in `LONG_RUNS`.
struct LongRun;

impl LongRun {
    fn new() -> Self {
        LONG_RUNS.set(LONG_RUNS.get() + 1);
        Self
    }
}

impl Drop for LongRun {
    fn drop(&mut self) {
        LONG_RUNS.set(LONG_RUNS.get() - 1);
    }
}

/// A run that is dropped early is stopped. It frees its values in a task of its own, in slices too.
struct Cancellable<T: 'static>(Option<Run<T>>);

impl<T> Drop for Cancellable<T> {
    fn drop(&mut self) {
        if let Some(mut run) = self.0.take_if(|run| !run.fiber.has_ended()) {
            run.stop = Some(String::new());
            runtime::spawn(async move { _ = run.finish().await });
        } else if self.0.as_ref().is_some_and(|run| run.uses_slabs) {
            runtime::spawn(allocator::release_slabs());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Document, Json};
    use super::*;
    use crate::fixtures::{count_polls, jq};

    /// Stops the run after so many portions. Returns how many more it needed, unless it had ended before.
    fn stop_after(program: &Rc<Program>, input: &Input, portions: usize) -> Option<usize> {
        let (own, input) = (program.clone(), input.clone());
        let mut fiber =
            Fiber::new(move || own.evaluate::<Json>(&input, &[], 1 << 20, None)).unwrap();
        let mut count = 0;
        loop {
            if let Progress::Ended { output, .. } = fiber.resume(count >= portions) {
                assert!(output.is_some(), "{} has panicked", program.source);
                return count.checked_sub(portions);
            }
            count += 1;
        }
    }

    #[test]
    fn every_function_can_be_stopped_at_any_point() {
        let link = |number| format!(r#""http:\/\/é\/{}""#, number * 37 % 200);
        let links = Vec::from_iter((0..200).map(link)).join(",");
        let long = r"é\/".repeat(2000);
        let input = Input::Document(Document::new(format!(r#"[[{links}], "{long}"]"#).into()));
        count_polls(input.index()).0.unwrap();

        let mut stops = 0;
        for function in serde_json::from_str::<Vec<String>>(&jq("builtins", "").unwrap()).unwrap() {
            let (name, arity) = function.split_once('/').unwrap();
            for argument in [".", r#""/""#] {
                let arguments = vec![argument; arity.parse().unwrap()].join(";");
                let call = format!("{name}({arguments})").replace("()", "");
                let source = format!("[(.[], .[0][:30][]) | limit(3; {call})?]");
                // A few functions refuse these arguments, as flags of a regular expression.
                let Ok(program) = Program::compile(&source).map(Rc::new) else { continue };
                for portions in 1..12 {
                    let Some(more) = stop_after(&program, &input, portions) else { break };
                    assert!(more < 30, "{source} went on for {more} portions");
                    stops += 1;
                }
            }
        }
        assert!(stops > 500, "{stops}");
    }
}
