//! What a job asks of its tasks, wherever they come from.

use std::task::{Context, Poll};

use bytes::Bytes;

use super::refusal::Refusal;
use super::relay::Relay;
use crate::engine::{Plan, Results, TaskId, Work};
use crate::program;
use crate::request::Label;
use crate::upstream::Tries;

pub trait Workload: Work {
    fn plan(&self) -> Result<Plan<'_, Self::Input>, Refusal>;

    /// Whether any task may change something.
    fn writes(&self) -> bool;

    fn tries(&self) -> &Tries<'_>;

    /// A task's request, for the log; or if it can have none, its target as it was written.
    fn describe(&self, group: usize, input: Option<&Self::Input>) -> Result<Label, String>;

    /// The answer, if the format is a program.
    async fn shape(&self, _ledger: &Results) -> Option<Result<Bytes, program::Error>> {
        None
    }

    /// The rest of a response that is `Arrival::Held`.
    fn take_relay(&self, _task: TaskId) -> Option<Relay<'_>> {
        None
    }

    /// Reads the responses that have outlived their attempts. Ready if none is being dropped.
    fn poll_relays(&self, _cx: &mut Context) -> Poll<()> {
        Poll::Ready(())
    }

    /// Hears that nothing more is needed for the answer.
    fn answered(&self) {}
}
