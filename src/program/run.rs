//! Runs a program: on the worker if its input is small, and otherwise on a thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use jaq_core::{Ctx, Vars};
use jaq_json::Val;
use tokio::sync::Semaphore;

use super::budget;
use super::code::Data;
use super::compile::Program;
use super::document::Input;
use super::error::Error;
use super::output::ProgramOutput;
use super::threads::Threads;
use crate::slices;

/// The most input, with that of the variables, that the worker takes itself.
const ON_WORKER: usize = 256 * 1024;

/// The programs of one worker that may be on threads. The rest wait where they can be cancelled, and
/// with their input unparsed.
const ON_THREADS: usize = 4;

/// How many times longer than checking its input a program is taken to need, and the bytes that its
/// start is worth.
const COST: usize = 16;
const START: usize = 4096;

thread_local! {
    static PERMITS: Arc<Semaphore> = Arc::new(Semaphore::new(ON_THREADS));
}

impl Program {
    /// Its first output, or `null` if it has none. `variables` has a value for each of its own.
    pub async fn run<T: ProgramOutput>(
        self: &Arc<Self>,
        mut input: Input,
        mut variables: Vec<Input>,
        limit: usize,
        threads: &impl Threads,
    ) -> Result<T, Error> {
        input.narrow(&self.reads);
        variables.iter_mut().zip(&self.variables).for_each(|(value, it)| value.narrow(&it.reads));

        let size: usize = variables.iter().chain([&input]).map(Input::size).sum();
        let permit = match size > ON_WORKER {
            true => PERMITS.with(Arc::clone).acquire_owned().await.ok(),
            false => None,
        };
        for input in variables.iter().chain([&input]) {
            input.admit().await?;
        }

        if permit.is_none() {
            let output = self.evaluate(&input, &variables, limit);
            slices::spend(START + COST * size).await;
            return output;
        }
        let program = self.clone();
        let work = move || {
            let _held_until_then = &permit;
            program.evaluate(&input, &variables, limit)
        };
        threads.run(work).await?
    }

    fn evaluate<T: ProgramOutput>(
        &self,
        input: &Input,
        variables: &[Input],
        limit: usize,
    ) -> Result<T, Error> {
        let evaluate = || {
            budget::reset();
            let variables = Vars::new(variables.iter().map(Input::value));
            let context = Ctx::<Data>::new(&self.code, variables);

            let first = self.code.filter.id.run((context, input.value())).next();
            match first.unwrap_or(Ok(Val::Null)).map_err(|exception| exception.get_err()) {
                Ok(value) => T::new(&value, limit).map_err(Error::failed),
                Err(Ok(error)) => Err(Error::failed(error)),
                Err(Err(_)) => Err(Error::failed("it halted")),
            }
        };
        catch_unwind(AssertUnwindSafe(evaluate))
            .unwrap_or_else(|_| Err(Error::failed("it panicked")))
    }
}
