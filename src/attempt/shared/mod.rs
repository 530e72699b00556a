//! The attempts of tasks that have a `Fetching`. Such an attempt sends nothing itself. It gets its
//! response from the cache, or waits for a `SharedAttempt`, which belongs to the worker.

mod attempt;
mod fetch;
mod fetcher;
mod hit;
mod items;
mod need;
mod one;
mod page;
mod rules;
mod run;
mod split;

pub use fetcher::{Fetcher, SharedState};
pub use run::run;
