//! Cuts long work into slices, between which the worker serves others.

use std::future::poll_fn;
use std::task::Poll;

/// The bytes that are read, parsed or written in one go.
pub const SLICE: usize = 256 * 1024;

/// Counts the work done since the last pause.
#[derive(Debug, Default)]
pub struct Slices(usize);

impl Slices {
    /// Adds work that is worth `bytes`, and pauses if that completes a slice.
    pub fn spend(&mut self, bytes: usize) -> impl Future<Output = ()> + use<> {
        self.0 += bytes;
        let mut due = self.0 >= SLICE;
        if due {
            self.0 = 0;
        }

        poll_fn(move |cx| {
            if !std::mem::take(&mut due) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
    }
}
