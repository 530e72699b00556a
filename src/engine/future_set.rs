//! Futures that run side by side.

use std::task::{Context, Poll};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

/// A `FuturesUnordered` that is made only for a second future. Most sets never get one.
pub struct FutureSet<F> {
    only: Option<F>,
    many: Option<FuturesUnordered<F>>,
    len: usize,
}

impl<F: Future + Unpin> FutureSet<F> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, future: F) {
        self.len += 1;
        match &self.many {
            Some(many) => many.push(future),
            None if self.only.is_none() => self.only = Some(future),
            None => self.many = Some(self.only.take().into_iter().chain([future]).collect()),
        }
    }

    /// Returns the output of a future that has ended, if any has.
    #[inline]
    pub fn next(&mut self, cx: &mut Context) -> Option<F::Output> {
        let polled = match (&mut self.only, &mut self.many) {
            (Some(only), _) => only.poll_unpin(cx).map(Some),
            (_, Some(many)) if self.len > 0 => many.poll_next_unpin(cx),
            _ => return None,
        };
        let Poll::Ready(output) = polled else { return None };
        (self.only, self.len) = (None, self.len - 1);
        output
    }

    /// Drops the futures that `keep` refuses. If any is dropped, the rest are polled again.
    pub fn retain(&mut self, keep: impl Fn(&F) -> bool) {
        if self.len > 0 && !self.only.iter().chain(self.many.iter().flatten()).all(&keep) {
            self.drain().filter(keep).for_each(|future| self.push(future));
        }
    }

    pub fn drain(&mut self) -> impl Iterator<Item = F> + use<F> {
        let Self { only, many, .. } = std::mem::take(self);
        only.into_iter().chain(many.into_iter().flatten())
    }
}

impl<F> Default for FutureSet<F> {
    fn default() -> Self {
        Self { only: None, many: None, len: 0 }
    }
}
