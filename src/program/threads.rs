//! Where work goes that is too long for the worker and cannot pause.

use super::error::Error;

pub trait Threads {
    /// Calls `work` once. It is queued at once, and goes on if the future is dropped.
    ///
    /// What it holds and what it returns are dropped on the worker, whose counts of memory they may
    /// be part of.
    fn run<T: Send + 'static>(
        &self,
        work: impl FnMut() -> T + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>>;
}
