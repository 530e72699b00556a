//! The event loop that everything runs on: its clock and its sockets.
//!
//! In the module these are nginx's. The unit tests have a fake clock and sockets in memory.

#[cfg(not(any(test, fuzzing)))]
mod nginx;
mod types;

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, select};
#[cfg(not(any(test, fuzzing)))]
pub use nginx::*;
pub use types::{Capacity, ConnectError, Shutdown};

#[cfg(any(test, fuzzing))]
pub use crate::fixtures::runtime::*;

/// Returns the output of `future`, or `None` if it takes longer than `limit`.
pub fn within<F: Future + Unpin>(
    limit: Duration,
    future: F,
) -> impl Future<Output = Option<F::Output>> {
    select(future, sleep_until(now() + limit)).map(|first| match first {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    })
}
