//! Time, which the tests can fake.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};

pub trait Clock {
    type Sleep: Future<Output = ()> + Unpin;

    fn now() -> Instant;

    fn sleep_until(deadline: Instant) -> Self::Sleep;

    /// The output of `future`, unless it takes longer than `limit`.
    fn within<F: Future>(limit: Duration, future: F) -> impl Future<Output = Option<F::Output>> {
        async move {
            match select(pin!(future), Self::sleep_until(Self::now() + limit)).await {
                Either::Left((output, _)) => Some(output),
                Either::Right(_) => None,
            }
        }
    }
}
