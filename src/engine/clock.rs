//! Time, which the tests can fake.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{Either, select};

pub trait Clock {
    type Sleep: Future<Output = ()> + Unpin;

    fn now() -> Instant;

    fn sleep_until(deadline: Instant) -> Self::Sleep;

    /// The output of `future`, unless it takes longer than `limit`.
    fn within<F: Future + Unpin>(
        limit: Duration,
        future: F,
    ) -> impl Future<Output = Option<F::Output>> {
        select(future, Self::sleep_until(Self::now() + limit)).map(|first| match first {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        })
    }
}
