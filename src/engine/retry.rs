//! Whether a task gets another attempt, and after how long.

use std::time::Duration;

use super::failure::{Failure, Replay};
use super::outcome::Reply;

/// The backoff stops doubling at this many times its base.
const MAX_GROWTH: u32 = 64;

/// With none, attempts that fail at once would never let the worker do anything else.
const MIN_BACKOFF: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub struct Retries {
    pub count: usize,
    pub backoff: Duration,
    pub non_idempotent: bool,
}

impl Default for Retries {
    fn default() -> Self {
        Self { count: 0, backoff: Duration::from_millis(50), non_idempotent: false }
    }
}

impl Retries {
    /// The pause before the next attempt, after `retried` retries ended in `result`.
    pub(super) fn pause(
        &self,
        retried: usize,
        result: &Result<Box<Reply>, Failure>,
        idempotent: impl FnOnce() -> bool,
    ) -> Option<Duration> {
        let (replay, asked) = match result {
            _ if retried >= self.count => return None,
            Ok(reply) if !reply.ok && matches!(reply.head.status.as_u16(), 429 | 502..=504) => {
                (Replay::Idempotent, reply.retry_after)
            }
            Ok(_) => return None,
            Err(failure) => (failure.replay, None),
        };

        let allowed = match replay {
            Replay::Never => false,
            Replay::Idempotent => self.non_idempotent || idempotent(),
            Replay::Any => true,
        };

        // From the full backoff to half as much again, so that tasks which failed together part.
        let growth = 1 << retried.min(MAX_GROWTH.ilog2() as usize);
        let backoff = self.backoff.max(MIN_BACKOFF).saturating_mul(growth);
        let jitter = (backoff / 2).mul_f32(fastrand::f32());
        allowed.then(|| backoff.saturating_add(jitter).max(asked.unwrap_or_default()))
    }
}
