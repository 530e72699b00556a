//! Runs a program: on the worker if its input is small, and otherwise on a thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use jaq_core::{Ctx, Vars};
use jaq_json::Val;
use tokio::sync::Semaphore;

use super::budget;
use super::builtins::JaqData;
use super::compile::Program;
use super::document::Input;
use super::error::Error;
use super::output::ProgramOutput;
use super::threads::Threads;
use crate::slices;

/// The largest input, variables included, that the worker processes itself.
const ON_WORKER: usize = 256 * 1024;

/// How many programs of one worker may be on threads. The rest wait where they can be cancelled,
/// with their input unparsed.
const ON_THREADS: usize = 4;

/// A program is assumed to take this many times as long as checking its input.
const BYTE_COST: usize = 16;
/// The cost of starting a program, in bytes.
const START_COST: usize = 4096;

thread_local! {
    static PERMITS: Arc<Semaphore> = Arc::new(Semaphore::new(ON_THREADS));
}

impl Program {
    /// Returns the first output, or `null`. `variables` has a value for each of `self.variables`.
    pub async fn run<T: ProgramOutput>(
        self: &Arc<Self>,
        mut input: Input,
        mut variables: Vec<Input>,
        limit: usize,
        threads: &impl Threads,
    ) -> Result<T, Error> {
        input.narrow(&self.reads);
        variables.iter_mut().zip(&self.variables).for_each(|(value, it)| value.narrow(&it.reads));

        let size: usize = variables.iter().chain([&input]).map(Input::text_size).sum();
        let permit = match size > ON_WORKER {
            true => PERMITS.with(Arc::clone).acquire_owned().await.ok(),
            false => None,
        };
        for input in variables.iter().chain([&input]) {
            input.admit().await?;
        }

        if permit.is_none() {
            let output = self.evaluate(&input, &variables, limit);
            slices::spend(START_COST + BYTE_COST * size).await;
            return output;
        }
        let program = self.clone();
        let work = move || {
            let _held_until_done = &permit;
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
            let context = Ctx::<JaqData>::new(&self.code, variables);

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
