//! Runs work that cannot pause and would block the worker for too long.

use super::error::Error;

pub trait Threads {
    /// Calls `work` once. The work is queued immediately, and goes on if the future is dropped.
    ///
    /// Its captures and its result are dropped on the worker, because they may count as held there.
    fn run<T: Send + 'static>(
        &self,
        work: impl FnMut() -> T + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>>;
}
